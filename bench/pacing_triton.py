"""The Triton kernel that pacing_loads.py checks. Triton needs its imports at the top of a module."""

import triton
import triton.language as tl


@triton.jit
def add_one(pointer):  # type: ignore[no-untyped-def]
    offsets = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    tl.store(pointer + offsets, tl.load(pointer + offsets) + 1)
