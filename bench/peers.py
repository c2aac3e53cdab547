#!/usr/bin/env python3
"""Measures gpuslice beside its peers, in one run on an otherwise idle GPU 0. It builds none of them.

Without --yardstick it measures the work done at a compute share, which needs PyTorch and torchvision.
"""

import argparse
import contextlib
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from multiprocessing.connection import Listener
from pathlib import Path

from pacing import LOADS_SCRIPT, end, rate, time_limit

LOADS = ("long", "short", "graph", "train")
SUITES = ("memory", "overhead", "compute", "pair")
SETTLE_SECONDS, MEASURED_SECONDS, MOST_SECONDS = 2, 3, 120
MPS_CONTROL = "nvidia-cuda-mps-control"
HAMI_NODE_FOLDER = Path("/tmp/vgpulock")
MAKE_A_CONTEXT = """
import ctypes, sys
cuda = ctypes.CDLL("libcuda.so.1")
sys.exit(cuda.cuInit(0) or cuda.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), 0))
"""

# By name, the shell words that go before a command. {mib}, {percent} and {tmp} are still to be filled in.
Limiters = dict[str, str]


def literal(path: Path) -> str:
    return shlex.quote(str(path.resolve())).replace("{", "{{").replace("}", "}}")


def limiters_for(args: argparse.Namespace, folder: Path, paced: bool) -> Limiters:
    share = " --compute {percent}" if paced else ""
    limiters = {"gpuslice": f"{literal(args.gpuslice)} run --gpus 0 --memory {{mib}}M{share} --"}
    for library in args.library:
        limiters[library.name] = (
            "env CUDA_DEVICE_MEMORY_LIMIT={mib}m CUDA_DEVICE_SM_LIMIT={percent} LIBCUDA_LOG_LEVEL=1 "
            "GPU_CORE_UTILIZATION_POLICY=force CUDA_DEVICE_MEMORY_SHARED_CACHE={tmp}/job.cache "
            f"{literal(Path(__file__).with_name('preloaded.sh'))} {literal(library)}"
        )
    if args.mps:
        limiters["mps"] = (
            f"env CUDA_MPS_PIPE_DIRECTORY={literal(folder)} "
            "CUDA_MPS_PINNED_DEVICE_MEM_LIMIT=0={mib}M CUDA_MPS_ACTIVE_THREAD_PERCENTAGE={percent}"
        )
    return limiters


def filled(limiter: str, percent: int, folder: Path) -> list[str]:
    return shlex.split(limiter.format(mib=32768, percent=percent, tmp=tempfile.mkdtemp(dir=folder)))


def tell_mps(folder: Path, *flags: str, line: str = "") -> str:
    """The daemon has a folder of its own, so that only the `mps` column's jobs find it."""
    environment = os.environ | {"CUDA_MPS_PIPE_DIRECTORY": str(folder), "CUDA_MPS_LOG_DIRECTORY": str(folder)}
    output = subprocess.PIPE if line else None  # A daemon would keep a pipe open.
    command = [MPS_CONTROL, *flags]
    done = subprocess.run(
        command, input=line, stdout=output, env=environment, text=True, timeout=60, check=True
    )
    return done.stdout or ""


def prepare(args: argparse.Namespace, folder: Path, cleanup: contextlib.ExitStack) -> None:
    """Tries each limiter once, which shows its errors and starts the MPS server."""
    if args.library and not HAMI_NODE_FOLDER.exists():
        HAMI_NODE_FOLDER.mkdir()
        cleanup.callback(shutil.rmtree, HAMI_NODE_FOLDER, ignore_errors=True)
    if args.mps:
        tell_mps(folder, "-d")
        cleanup.callback(tell_mps, folder, line="quit\n")
    for name, limiter in limiters_for(args, folder, paced=True).items():
        command = [*filled(limiter, 50, folder), sys.executable, "-c", MAKE_A_CONTEXT]
        if status := subprocess.run(command, timeout=MOST_SECONDS, check=False).returncode:
            sys.exit(f"CUDA does not start under {name}: status {status}")
    # A client that finds no server runs without MPS, and without its limits.
    if args.mps and not tell_mps(folder, line="get_server_list\n").strip():
        sys.exit("the MPS daemon started no server")


def rates(prefix: list[str]) -> list[float]:
    results = []
    with contextlib.ExitStack() as cleanup, time_limit(MOST_SECONDS):
        folder = cleanup.enter_context(tempfile.TemporaryDirectory())
        listener = cleanup.enter_context(Listener(f"{folder}/worker"))
        command = [*prefix, *LOADS_SCRIPT, "serve", f"{folder}/worker", "1"]
        cleanup.callback(end, subprocess.Popen(command, start_new_session=True))
        worker = listener.accept()
        for load in LOADS:
            for seconds in (0.01, SETTLE_SECONDS + MEASURED_SECONDS):
                worker.send((load, seconds, 0))
                spans = worker.recv()
            results.append(rate(spans, SETTLE_SECONDS, MEASURED_SECONDS))
    return results


def measure_shares(args: argparse.Namespace, folder: Path) -> None:
    bare = rates([])
    for name, limiter in limiters_for(args, folder, paced=True).items():
        figures = zip(LOADS, rates(filled(limiter, args.share, folder)), bare, strict=True)
        text = ", ".join(f"{load} {100 * got / full:.1f}%" for load, got, full in figures)
        print(f"{name} at {args.share}%: {text}", flush=True)


def run_yardstick(args: argparse.Namespace, folder: Path) -> bool:
    passed = True
    for suite in args.suite or SUITES:
        limiters = limiters_for(args, folder, paced=suite in ("compute", "pair"))
        columns = [f"{name}={limiter}" for name, limiter in limiters.items()]
        only = ["--only", args.only] if args.only else []
        command = [sys.executable, "-B", args.yardstick, suite, *columns, *only]
        passed &= (
            subprocess.run(command, env=os.environ | {"TMPDIR": str(folder)}, check=False).returncode == 0
        )
    return passed


def read_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gpuslice", type=Path, help="the path of the gpuslice program")
    parser.add_argument(
        "--library",
        type=Path,
        action="append",
        default=[],
        help="HAMi-core's libvgpu.so or libgpuslice.so, run as in one of HAMi's pods; repeatable",
    )
    parser.add_argument("--mps", action="store_true", help="also NVIDIA's MPS")
    parser.add_argument("--share", type=int, default=30, help="without --yardstick; 30 by default")
    parser.add_argument("--yardstick", type=Path, help="the path of the yardstick's measure.py")
    parser.add_argument("--suite", choices=SUITES, action="append", help="of the yardstick; all by default")
    parser.add_argument("--only", help="routes or loads of that suite, with commas between")
    args = parser.parse_args()
    for path in (args.gpuslice, *args.library, args.yardstick):
        if path and not path.is_file():
            parser.error(f"no such file: {path}")
    if len({library.name for library in args.library}) < len(args.library):
        parser.error("a library's file name heads its column, so each needs a different one")
    if args.library and os.geteuid() != 0:
        parser.error("--library needs root, to give the jobs a preload file of their own")
    if args.mps and not shutil.which(MPS_CONTROL):
        parser.error(f"--mps needs {MPS_CONTROL} on the PATH")
    if (args.suite or args.only) and not args.yardstick:
        parser.error("--suite and --only need --yardstick")
    return args


def main() -> int:
    args = read_arguments()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("stopped by SIGTERM"))  # So that the MPS daemon ends.
    with contextlib.ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        prepare(args, folder, cleanup)
        if args.yardstick:
            return 0 if run_yardstick(args, folder) else 1
        measure_shares(args, folder)
    return 0


if __name__ == "__main__":
    sys.exit(main())
