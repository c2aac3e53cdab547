"""Each rank asks CUDA for the size of its GPU, and an allreduce adds the sizes up."""

import ctypes
import socket

from mpi4py import MPI

cuda = ctypes.CDLL("libcuda.so.1")


def call(name: str, *arguments: object) -> None:
    if code := getattr(cuda, name)(*arguments):
        print(f"{socket.gethostname()}: {name} failed with CUDA error {code}", flush=True)
        MPI.COMM_WORLD.Abort(1)


def main() -> None:
    context, free, total = ctypes.c_void_p(), ctypes.c_size_t(), ctypes.c_size_t()
    call("cuInit", 0)
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
    call("cuCtxSetCurrent", context)
    call("cuMemGetInfo_v2", ctypes.byref(free), ctypes.byref(total))

    world = MPI.COMM_WORLD
    mine = total.value >> 20
    together = world.allreduce(mine)
    for line in world.gather(f"rank {world.rank} on {socket.gethostname()}: {mine} of {together} MiB") or ():
        print(line)


if __name__ == "__main__":
    main()
