#!/usr/bin/env python3
"""Compares libraries that read HAMi's variables, by the work done at a compute share on an idle GPU 0.

Needs PyTorch and torchvision. It builds nothing: give the path of each library.
"""

import argparse
import contextlib
import os
import subprocess
import tempfile
from multiprocessing.connection import Listener
from pathlib import Path

from pacing import LOADS_SCRIPT, end, rate, time_limit

LOADS = ("long", "short", "graph", "train")
SETTLE_SECONDS, MEASURED_SECONDS, MOST_SECONDS = 2, 3, 120


def rates(library: Path | None, share: int) -> list[float]:
    results = []
    with contextlib.ExitStack() as cleanup, time_limit(MOST_SECONDS):
        folder = cleanup.enter_context(tempfile.TemporaryDirectory())
        listener = cleanup.enter_context(Listener(f"{folder}/worker"))
        environment = dict(os.environ)
        if library:
            environment |= {
                "LD_PRELOAD": str(library.resolve()),
                "CUDA_DEVICE_MEMORY_LIMIT": "32g",
                "CUDA_DEVICE_SM_LIMIT": str(share),
                "CUDA_DEVICE_MEMORY_SHARED_CACHE": f"{folder}/job.cache",
                "GPU_CORE_UTILIZATION_POLICY": "force",
                "LIBCUDA_LOG_LEVEL": "1",
            }
        command = [*LOADS_SCRIPT, "serve", f"{folder}/worker", "1"]
        cleanup.callback(end, subprocess.Popen(command, env=environment, start_new_session=True))
        worker = listener.accept()
        for load in LOADS:
            for seconds in (0.01, SETTLE_SECONDS + MEASURED_SECONDS):
                worker.send((load, seconds, 0))
                spans = worker.recv()
            results.append(rate(spans, SETTLE_SECONDS, MEASURED_SECONDS))
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("libraries", nargs="+", type=Path, help="libgpuslice.so, or a peer's libvgpu.so")
    parser.add_argument("--share", type=int, default=30, help="the compute share; 30 by default")
    args = parser.parse_args()
    for library in args.libraries:
        if not library.is_file():
            parser.error(f"no such library: {library}")
    bare = rates(None, args.share)
    for library in args.libraries:
        figures = zip(LOADS, rates(library, args.share), bare, strict=True)
        text = ", ".join(f"{load} {100 * got / full:.1f}%" for load, got, full in figures)
        print(f"{library} at {args.share}%: {text}", flush=True)


if __name__ == "__main__":
    main()
