"""Protocol buffers by field number, so that the tests share no definition with the plugin."""

from collections import defaultdict


def varint(number):
    number &= 2**64 - 1
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, *values):
    """A value is an integer, a text, or the bytes of a message."""
    packed = b""
    for value in values:
        if isinstance(value, int):
            packed += varint(number << 3) + varint(value)
        else:
            data = value.encode() if isinstance(value, str) else value
            packed += varint(number << 3 | 2) + varint(len(data)) + data
    return packed


def take_varint(data, place):
    number = shift = 0
    while True:
        number |= (data[place] & 127) << shift
        place, shift = place + 1, shift + 7
        if data[place - 1] < 128:
            return number, place


def fields(data):
    """Each field's values, as integers or bytes."""
    found, place = defaultdict(list), 0
    while place < len(data):
        tag, place = take_varint(data, place)
        value, place = take_varint(data, place)
        assert tag & 7 in (0, 2), "the API has no fixed-size field"
        if tag & 7 == 2:
            value, place = data[place : place + value], place + value
        found[tag >> 3].append(value)
    return found


def text(message, number):
    return fields(message)[number][0].decode()
