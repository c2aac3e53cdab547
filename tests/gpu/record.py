"""record.py SCENARIO: run on a real card with recorder.c preloaded and $TRACE set.

Between steps it appends NVML's figure for the process to the trace, for the replay test to match.
"""

import multiprocessing
import os
import sys

import pynvml
from cuda.bindings import driver as cu

MIB = 1 << 20


def must(result):
    assert result[0] == 0, result[0]
    return result[1] if len(result) == 2 else result[1:]


def mark(label, managed=0):
    """NVML leaves managed memory out of a process's figure, so the scenario states it."""
    card = pynvml.nvmlDeviceGetHandleByIndex(0)
    processes = pynvml.nvmlDeviceGetComputeRunningProcesses(card)
    used = sum(p.usedGpuMemory for p in processes if p.pid == os.getpid())
    with open(os.environ["TRACE"], "a") as trace:
        trace.write(f"nvml {os.getpid()} {used} {managed} {label}\n")


def start():
    pynvml.nvmlInit()
    must(cu.cuInit(0))
    must(cu.cuCtxSetCurrent(must(cu.cuDevicePrimaryCtxRetain(0))))
    mark("context")


def routes():
    start()
    pointer = must(cu.cuMemAlloc(64 * MIB + 1))
    mark("plain")
    must(cu.cuMemFree(pointer))
    mark("freed")
    pointer = must(cu.cuMemAllocAsync(100 * MIB, 0))
    mark("async")
    must(cu.cuMemFreeAsync(pointer, 0))
    must(cu.cuStreamSynchronize(0))
    mark("async-freed")
    must(cu.cuCtxSetLimit(cu.CUlimit.CU_LIMIT_STACK_SIZE, 4096))
    mark("stack")
    must(cu.cuMemFreeHost(must(cu.cuMemAllocHost(64 * MIB))))
    mark("host")
    assert cu.cuMemAlloc(1 << 40)[0] == cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY
    mark("refused-by-driver")
    for size in (128 * MIB, 256 * MIB):
        pointer = must(cu.cuMemAllocManaged(size, 1))
        mark("managed", size)
        must(cu.cuMemFree(pointer))
        mark("managed-freed")
    second = must(cu.cuCtxCreate(None, 0, 0))
    mark("second-context")
    must(cu.cuCtxDestroy(second))
    mark("second-destroyed")
    must(cu.cuDevicePrimaryCtxReset(0))
    mark("reset")


def importer(pipe):
    start()
    handle = cu.CUipcMemHandle()
    handle.reserved = pipe.recv()
    pointer = must(cu.cuIpcOpenMemHandle(handle, 1))
    mark("ipc-opened")
    pipe.send(None)
    pipe.recv()
    mark("owner-freed")
    must(cu.cuIpcCloseMemHandle(pointer))
    mark("ipc-closed")


def sharing():
    start()
    kind = cu.CUmemAllocationHandleType.CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR
    properties = cu.CUmemAllocationProp()
    properties.type = cu.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    properties.location.type = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
    properties.requestedHandleTypes = kind
    handle = must(cu.cuMemCreate(64 * MIB, properties, 0))
    fd = must(cu.cuMemExportToShareableHandle(handle, kind, 0))
    mark("exported")
    must(cu.cuMemRelease(handle))
    mark("released")
    handle = must(cu.cuMemImportFromShareableHandle(fd, kind))
    os.close(fd)
    mark("imported")
    must(cu.cuMemRelease(handle))
    mark("gone")

    pointer = must(cu.cuMemAlloc(128 * MIB))
    spawn = multiprocessing.get_context("spawn")
    mine, theirs = spawn.Pipe()
    child = spawn.Process(target=importer, args=(theirs,))
    child.start()
    mark("ipc-allocated")
    mine.send(must(cu.cuIpcGetMemHandle(pointer)).reserved)
    mark("ipc-offered")
    assert mine.poll(20)
    must(cu.cuMemFree(pointer))
    mark("ipc-freed")
    mine.send(None)
    child.join()


def training():
    import torch
    import torchvision

    pynvml.nvmlInit()
    model = torchvision.models.resnet50().cuda()
    mark("model")
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for _ in range(3):
        optimizer.zero_grad()
        model(torch.randn(32, 3, 224, 224, device="cuda")).square().mean().backward()
        optimizer.step()
        torch.cuda.synchronize()
        mark("step")
    torch.cuda.empty_cache()
    mark("cache-emptied")


if __name__ == "__main__":
    {"routes": routes, "sharing": sharing, "training": training}[sys.argv[1]]()
