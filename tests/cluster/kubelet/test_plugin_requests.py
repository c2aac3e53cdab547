"""Malformed, oversized and stalled requests get a gRPC error, and the plugin serves on."""

import random
import socket
import struct

from harness import PATIENCE
from peer import PluginCase, grpc, main
from wire import field

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"


def frame(kind, flags, stream, payload=b""):
    return len(payload).to_bytes(3, "big") + struct.pack(">BBI", kind, flags, stream) + payload


def headers(method):
    pairs = {
        ":method": "POST",
        ":path": f"/v1beta1.DevicePlugin/{method}",
        "content-type": "application/grpc",
    }
    block = "".join(f"\0{chr(len(name))}{name}{chr(len(value))}{value}" for name, value in pairs.items())
    return frame(1, 4, 1, block.encode())


class Requests(PluginCase):
    def setUp(self):
        super().setUp()
        self.resource = self.start()
        self.ids = self.resource.ids(0)

    def tearDown(self):
        self.assertEqual(self.slices(), {})
        self.assertTrue(self.resource.watch.is_active())
        self.resource.allocate(self.ids[:1])

    def connect(self):
        peer = self.keep(socket.socket(socket.AF_UNIX))
        peer.settimeout(PATIENCE)
        peer.connect(str(self.resource.socket))
        return peer

    def test_wrong_devices(self):
        forged = self.ids[0].replace("10240m", "81920m")
        for ids, reason in (
            ([], "no device"),
            (["../../\x1b[2J%é"], r"no device '\.\./\.\./\\x1b\[2J%é'"),
            ([self.ids[0], "x" * 9999], "no device 'x{80}'"),
            ([self.ids[0], self.ids[0]], "named twice"),
            ([forged], "no device"),
        ):
            with self.subTest(reason):
                self.assert_status("INVALID_ARGUMENT", reason, self.resource.allocate, ids)
                if ids != [forged]:
                    self.assert_status("INVALID_ARGUMENT", "device", self.resource.prestart, ids)
        one = field(1, field(1, self.ids[0]))
        self.assert_status("INVALID_ARGUMENT", "named twice", self.resource.call, "Allocate", one * 2)

    def test_impossible_choices(self):
        for size, required in ((9, []), (-1, []), (2**31 - 1, []), (1, self.ids[:2])):
            self.assert_status(
                "INVALID_ARGUMENT", "cannot choose", self.resource.prefer, self.ids, size, required
            )
        self.assert_status("INVALID_ARGUMENT", "no device", self.resource.prefer, ["other"], 1)

    def test_malformed_and_oversized_messages(self):
        call = self.resource.call
        self.assert_status("UNIMPLEMENTED", "no such method", call, "Release")
        self.assert_status(
            "UNIMPLEMENTED", "compressed", call, "Allocate", b"a" * 9999, compression=grpc.Compression.Gzip
        )
        for method in ("Allocate", "GetPreferredAllocation"):
            self.assert_status("INTERNAL", "not a valid", call, method, b"\x0a\xff\xff\xff\xff\x0f")
            self.assert_status(
                "RESOURCE_EXHAUSTED", "over the limit of 1048576", call, method, bytes(2**20 + 1)
            )
            self.assert_status("RESOURCE_EXHAUSTED", "over the limit", call, method, bytes(2**26))
            self.assert_status(
                "INVALID_ARGUMENT", "at most 64 containers", call, method, field(1, b"") * 2**19
            )
        stream = self.resource.channel.stream_unary("/v1beta1.DevicePlugin/Allocate")
        self.assert_status("INTERNAL", "missing or cut short", stream, iter([]), PATIENCE)
        self.assert_status("INTERNAL", "more than one message", stream, iter([b"", b""]), PATIENCE)

    def test_what_is_not_grpc_ends_its_own_connection(self):
        noise = random.Random(1).randbytes(4096)
        for data in (
            b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n",
            noise,
            PREFACE + frame(4, 0, 0) + frame(1, 4, 1, noise),
        ):
            peer = self.connect()
            peer.sendall(data)
            while peer.recv(4096):
                pass

    def test_stalled_peers_keep_nobody_out(self):
        half_a_call = PREFACE + frame(4, 0, 0) + headers("Allocate") + frame(0, 0, 1, b"\0\0\x0f\0\0")
        for _ in range(50):
            self.connect().sendall(half_a_call)
        newcomer = self.keep(type(self.resource)(self.resource.socket).channel)
        self.assertTrue(newcomer.unary_unary("/v1beta1.DevicePlugin/GetDevicePluginOptions")(b"", PATIENCE))


if __name__ == "__main__":
    main()
