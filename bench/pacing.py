#!/usr/bin/env python3
"""Measures compute shares on an otherwise idle GPU 0, by work completed. All parts take about 3 min.

Needs PyTorch and torchvision; the `results` part also needs Triton and JAX.
"""

import argparse
import contextlib
import math
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection, Listener
from pathlib import Path
from statistics import fmean
from types import FrameType
from typing import Any

LOADS_SCRIPT = [sys.executable, str(Path(__file__).with_name("pacing_loads.py"))]
PART_SECONDS = 150
Spans = list[tuple[float, float]]


@contextlib.contextmanager
def time_limit(seconds: int) -> Iterator[None]:
    def expire(_number: int, _frame: FrameType | None) -> None:
        raise TimeoutError(f"no result after {seconds} s")

    signal.signal(signal.SIGALRM, expire)
    signal.alarm(seconds)
    try:
        yield
    finally:
        signal.alarm(0)


def end(job: subprocess.Popen[Any]) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(job.pid, signal.SIGKILL)
    job.wait()


def rate(spans: Spans, skip: float, seconds: float) -> float:
    """Steps a second in a window that starts `skip` after the first step; a step may count in part."""
    start = spans[0][0] + skip
    inside = (max(0.0, min(done, start + seconds) - max(due, start)) / (done - due) for due, done in spans)
    return sum(inside) / seconds


class Bench:
    """Workers that stay up between parts: one with no slice, four in slice a and one in slice b."""

    def __init__(self, gpuslice: str, cleanup: contextlib.ExitStack) -> None:
        self.gpuslice = gpuslice
        self.bare_rates: dict[str, float] = {}
        folder = cleanup.enter_context(tempfile.TemporaryDirectory())
        listeners = []
        for name, copies in (("", 1), ("a", 4), ("b", 1)):
            address = f"{folder}/workers-{name}"
            listeners.append((cleanup.enter_context(Listener(address, backlog=copies)), copies))
            prefix = [gpuslice, "run", "--gpus", "0", "--name", f"pacing-{name}", "--compute", "50", "--"]
            command = [*(prefix if name else []), *LOADS_SCRIPT, "serve", address, str(copies)]
            cleanup.callback(end, subprocess.Popen(command, start_new_session=True))
        workers = [listener.accept() for listener, copies in listeners for _ in range(copies)]
        self.bare, self.a, self.four, self.b = workers[0], workers[1], workers[1:5], workers[5]
        self.run([(worker, "short") for worker in workers], 0.1)

    def set(self, name: str, percent: int, burst: bool = False) -> None:
        flags = ["--compute", str(percent), "--burst" if burst else "--no-burst"]
        subprocess.run(
            [self.gpuslice, "set", f"pacing-{name}", *flags], check=True, stdout=subprocess.DEVNULL
        )

    def share(self, a: int, b: int = 1, burst: bool = False) -> None:
        self.set("a", 1)
        self.set("b", b, burst)
        self.set("a", a, burst)

    def run(self, jobs: list[tuple[Connection, str]], seconds: float) -> list[Spans]:
        for worker, load in jobs:
            worker.send((load, seconds, 0))
        return [worker.recv() for worker, _ in jobs]

    def bare_rate(self, load: str) -> float:
        if load not in self.bare_rates:
            self.run([(self.bare, load)], 0.01)
            self.bare_rates[load] = rate(self.run([(self.bare, load)], 1.5)[0], 0.3, 1.2)
        return self.bare_rates[load]

    def percents(self, workers: list[Connection], load: str, settle: float, seconds: float) -> list[float]:
        bare = self.bare_rate(load)
        results = self.run([(worker, load) for worker in workers], settle + seconds)
        return [100 * rate(spans, settle, seconds) / bare for spans in results]


def full_speed(bench: Bench) -> None:
    loads = ("long", "short", "graph")
    bench.share(20, burst=True)
    for load in loads:
        bench.run([(bench.bare, load), (bench.a, load)], 0.01)
    for label, percent, burst in (("--compute 20 --burst", 20, True), ("--compute 99", 99, False)):
        bench.share(percent, burst=burst)
        for load in loads:
            print(f"{label}, {load}: {bench.percents([bench.a], load, 0.3, 1.2)[0]:.1f}% of bare")


def smoothness(bench: Bench) -> None:
    bare = bench.bare_rate("short")
    bench.share(30)
    [spans] = bench.run([(bench.a, "short")], 4)
    windows = [100 * rate(spans, start / 100, 0.5) / bare for start in range(350)]
    print(f"500 ms windows at 30%: {min(windows):.1f}% to {max(windows):.1f}%")


def latency(bench: Bench) -> None:
    bare = bench.bare_rate("long")
    bench.share(30, 70)
    bench.run([(bench.b, "long")], 0.01)
    bench.b.send(("long", 10, 0))
    bench.a.send(("short", 10, 0.1))
    waits = sorted(1000 * (done - due) for due, done in bench.a.recv())
    neighbour = 100 * rate(bench.b.recv(), 1, 9) / bare
    print(
        f"requests of {1000 / bench.bare_rate('short'):.1f} ms at 30% beside 70%: "
        f"median {waits[len(waits) // 2]:.1f} ms, p99 {waits[math.ceil(len(waits) * 0.99) - 1]:.1f} ms, "
        f"slowest {waits[-1]:.1f} ms; the neighbour got {neighbour:.1f}%"
    )


def processes(bench: Bench) -> None:
    bench.share(40)
    [one] = bench.percents([bench.a], "short", 0.5, 1.5)
    four = bench.percents(bench.four, "short", 0.5, 2.5)
    print(f"40%: one process {one:.1f}%, four {sum(four):.1f}% ({' + '.join(f'{p:.1f}' for p in four)})")


def bursters(bench: Bench) -> None:
    bench.share(10, 30, burst=True)
    small, large = bench.percents([bench.a, bench.b], "short", 0.5, 2.5)
    print(f"bursting at 10% and 30%: {small:.1f}% + {large:.1f}%")


def unmanaged(bench: Bench) -> None:
    bench.share(30)
    paced, other = bench.percents([bench.a, bench.bare], "short", 3, 3)
    print(f"30% beside an unmanaged process: {paced:.1f}%; that process got {other:.1f}%")
    bench.run([(bench.a, "short")], 1.5)  # until the pacer has seen that the neighbour is gone


def change(bench: Bench) -> None:
    bare = bench.bare_rate("short")
    bench.share(20)
    bench.a.send(("short", 3, 0))
    time.sleep(1.5)
    changed_at = time.monotonic()
    bench.set("a", 60)
    spans = bench.a.recv()
    before, first, later = (
        100 * rate(spans, changed_at - spans[0][0] + offset, 0.5) / bare for offset in (-0.5, 0, 0.5)
    )
    print(f"set from 20% to 60%, by half seconds: {before:.1f}%, then {first:.1f}%, {later:.1f}%")


def step_seconds(spans: Spans) -> float:
    return fmean(done - due for due, done in spans)


def bare_training_step(bench: Bench) -> float:
    """Seconds that an unlimited step takes now, once two steps have warmed it up."""
    [spans] = bench.run([(bench.bare, "train")], 0.7)
    return step_seconds(spans[2:])


def training(bench: Bench) -> None:
    """Its speed follows the CPU's, which can drift, so unlimited and paced runs alternate."""
    a, b = (bench.a, "train"), (bench.b, "train")
    # How to set the shares, the jobs, and the seconds that they get to settle.
    cases: dict[str, tuple[Callable[[], None], list[tuple[Connection, str]], float]] = {
        "--compute 20 --burst": (lambda: bench.share(20, burst=True), [a], 0.2),
        "--compute 99": (lambda: bench.share(99), [a], 0.2),
        "--compute 25": (lambda: bench.share(25), [a], 0.5),
        "--compute 60": (lambda: bench.share(60), [a], 0.5),
        "25% beside 70%": (lambda: bench.share(25, 70), [a, b], 2.0),
    }
    bench.share(50, 50)
    bench.run([(bench.bare, "train"), a, b], 0.5)
    bare, slowdowns = [], []
    paced: dict[str, list[list[float]]] = {label: [] for label in cases}
    for _ in range(5):
        for label, (set_shares, jobs, settle) in cases.items():
            bare.append(1 / bare_training_step(bench))
            set_shares()
            paced[label].append([rate(spans, settle, 1.5) for spans in bench.run(jobs, settle + 1.5)])
        unrested = bare_training_step(bench)
        bench.bare.send(("train", 1.5, unrested / 0.6))
        slowdowns.append(step_seconds(bench.bare.recv()) / unrested)
    print(f"training, unlimited: {fmean(bare):.1f} steps a second, from {min(bare):.1f} to {max(bare):.1f}")
    print(f"training, unlimited but resting 40% of the time: a step takes {fmean(slowdowns):.3f}x")
    for label, rounds in paced.items():
        got = (f"{100 * fmean(rates) / fmean(bare):.1f}%" for rates in zip(*rounds, strict=True))
        print(f"training, {label}: {' + '.join(got)}")


def results(gpuslice: str) -> bool:
    passed = True
    with contextlib.ExitStack() as cleanup:
        jobs = {}
        for name in ("capture", "triton", "jax", "compile"):
            command = [gpuslice, "run", "--gpus", "0", "--compute", "20", "--", *LOADS_SCRIPT, name]
            jobs[name] = subprocess.Popen(command, start_new_session=True)
            cleanup.callback(end, jobs[name])
        deadline = time.monotonic() + PART_SECONDS
        for name, job in jobs.items():
            with contextlib.suppress(subprocess.TimeoutExpired):
                job.wait(max(0, deadline - time.monotonic()))
            verdict = {0: "right", None: "TIMED OUT"}.get(job.returncode, f"FAILED ({job.returncode})")
            print(f"{name} at 20%: {verdict}")
            passed &= job.returncode == 0
    return passed


PARTS: dict[str, Callable[[Bench], None]] = {
    part.__name__: part
    for part in (full_speed, smoothness, latency, processes, bursters, change, training, unmanaged)
}


def measure(gpuslice: str, names: list[str]) -> bool:
    """A part that fails may leave workers in mid-request, so the next part gets new ones."""
    passed = True
    while names:
        with contextlib.ExitStack() as cleanup:
            name = "start-up"
            try:
                with time_limit(PART_SECONDS):
                    bench = Bench(gpuslice, cleanup)
                while names:
                    name = names.pop(0)
                    with time_limit(PART_SECONDS):
                        PARTS[name](bench)
            except (OSError, EOFError, subprocess.CalledProcessError) as error:
                print(f"{name}: FAILED: {error!r}")
                passed = False
                if name == "start-up":
                    break
    return passed


def main() -> int:
    known = [*PARTS, "results"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gpuslice", help="the path of the gpuslice program")
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(known)}; all by default")
    args = parser.parse_args()
    names = args.parts or known
    if unknown := set(names) - set(known):
        parser.error(f"no such part: {', '.join(sorted(unknown))}")
    passed = measure(args.gpuslice, [name for name in names if name in PARTS])
    if "results" in names:
        passed &= results(args.gpuslice)
    return 0 if passed else 1


if __name__ == "__main__":
    with contextlib.redirect_stdout(open(sys.stdout.fileno(), "w", buffering=1, closefd=False)):
        sys.exit(main())
