/* Turns the fuzzer's bytes into what an HTTP/2 peer sends. Most steps make well-formed frames, so that the
 * fuzzer's time goes to gRPC's framing and not to nghttp2's first check. */
#pragma once
#include "fuzz.h"

#include <sys/socket.h>

enum { FRAME_DATA = 0, FRAME_HEADERS = 1, FRAME_SETTINGS = 4, END_STREAM = 1, END_HEADERS = 4 };
enum { MOST_PAYLOAD = 2048 };

struct payload {
    uint8_t bytes[MOST_PAYLOAD];
    size_t size;
};

static inline void payload_add(struct payload *payload, const void *bytes, size_t size)
{
    memcpy(payload->bytes + payload->size, bytes, size);
    payload->size += size;
}

static inline void payload_add_input(struct payload *payload, struct input *input, size_t size)
{
    while (size--)
        payload->bytes[payload->size++] = (uint8_t)input_take(input, 1);
}

/* An HPACK literal. Both texts are shorter than 127 bytes. */
static inline void payload_add_header(struct payload *payload, const char *name, const char *value)
{
    payload_add(payload, (uint8_t[]){0, (uint8_t)strlen(name)}, 2);
    payload_add(payload, name, strlen(name));
    payload_add(payload, (uint8_t[]){(uint8_t)strlen(value)}, 1);
    payload_add(payload, value, strlen(value));
}

static inline void send_raw(int fd, const void *bytes, size_t size)
{
    send(fd, bytes, size, MSG_NOSIGNAL | MSG_DONTWAIT);
}

static inline void send_frame(int fd, uint8_t type, uint8_t flags, uint8_t stream,
                              const struct payload *payload)
{
    uint8_t head[9] = {0,     (uint8_t)(payload->size >> 8), (uint8_t)payload->size, type, flags, 0, 0, 0,
                       stream};
    send_raw(fd, head, sizeof head);
    send_raw(fd, payload->bytes, payload->size);
}

/* One of: a message with a true prefix, a piece of a body, any frame at all, or bytes outside any frame. */
static inline void send_fuzzed(int fd, uint8_t stream, struct input *input)
{
    struct payload payload = {0};
    uint8_t choice = (uint8_t)input_take(input, 1);
    uint8_t size = (uint8_t)input_take(input, 1);
    uint8_t type = FRAME_DATA;
    uint8_t flags = choice >> 7 ? END_STREAM : 0;
    if (choice % 8 < 3)
        payload_add(&payload, (uint8_t[]){0, 0, 0, 0, size}, 5);
    if (choice % 8 == 6) {
        type = (uint8_t)(input_take(input, 1) % 12);
        flags = (uint8_t)input_take(input, 1);
        stream = choice & 8 ? 0 : stream;
    }
    payload_add_input(&payload, input, size);
    if (choice % 8 == 7)
        send_raw(fd, payload.bytes, payload.size);
    else
        send_frame(fd, type, flags, stream, &payload);
}

static inline void discard_what_arrived(int fd)
{
    static char bytes[1 << 16];
    while (recv(fd, bytes, sizeof bytes, MSG_DONTWAIT) > 0) {
    }
}
