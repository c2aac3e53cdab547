"""Stands in for bench/real_work_loads.py on the simulator. TEST_FAULT names a way to go wrong."""

import ctypes
import os
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[3] / "bench"))
from real_work_loads import Load, serve

KERNEL_MICROSECONDS = 2000
cuda = ctypes.CDLL("libcuda.so.1")
context = ctypes.c_void_p()
fault = os.environ.get("TEST_FAULT") if sys.argv[1] == "training" else None
sliced = "GPUSLICE_SLICE" in os.environ


class Block:
    def __init__(self, size):
        self.address = ctypes.c_uint64()
        if cuda.cuMemAlloc_v2(ctypes.byref(self.address), ctypes.c_size_t(size)):
            raise MemoryError

    def __del__(self):
        cuda.cuMemFree_v2(self.address)


def compute(item):
    if sliced and fault == "crash":
        sys.exit(3)
    duration = KERNEL_MICROSECONDS * (20 if sliced and fault == "slow-and-wrong" else 1)
    assert cuda.cuLaunchKernel(context, 1, 1, 1, 1, 1, 1, duration, None, None, None) == 0
    assert cuda.cuCtxSynchronize() == 0
    if fault == "random":
        return os.urandom(8)
    return bytes([item + (sliced and fault == "slow-and-wrong" and item == 1)])


assert cuda.cuInit(0) == cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
assert cuda.cuCtxSetCurrent(context) == 0
weights = Block(4 << 30)
serve(Load(3, compute, Block))
