#!/usr/bin/env python3
"""Measures what jobs get from one card under any limiter, on an otherwise idle GPU 0. See ../README.md."""

import argparse
import contextlib
import itertools
import json
import random
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import pynvml

Spans = list[tuple[float, float]]
Rows = Iterator[tuple[str, str]]
HERE = Path(__file__).resolve().parent
SETTLE = 0.7


class Worker:
    def __init__(self, template: str, percent: float, models: Path) -> None:
        prefix = shlex.split(
            template.format(mib=16384, percent=f"{float(percent):g}", tmp=tempfile.mkdtemp())
        )
        self.process = subprocess.Popen(
            [*prefix, sys.executable, HERE / "worker.py", models],
            text=True,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self.process.stdin and self.process.stdout
        self.orders, self.answers = self.process.stdin, self.process.stdout

    def send(self, **order: object) -> None:
        print(json.dumps(order), file=self.orders, flush=True)

    def spans(self) -> Spans:
        return [(began, ended) for began, ended in json.loads(self.answers.readline())]


@contextlib.contextmanager
def workers(args: argparse.Namespace, *jobs: tuple[str, float]) -> Iterator[list[Worker]]:
    """One worker for each (template, percent)."""
    started = [Worker(template, percent, args.models) for template, percent in jobs]
    try:
        yield started
    finally:
        for worker in started:
            worker.orders.close()
        for worker in started:
            worker.process.wait(30)


def build(*pairs: tuple[Worker, str]) -> None:
    for worker, load in pairs:
        worker.send(load=load)
    for worker, _ in pairs:
        worker.spans()


def rate(spans: Spans, start: float, end: float) -> float:
    """Steps a second between two times. A step that straddles one counts in part."""
    return sum(max(0, min(b, end) - max(a, start)) / (b - a) for a, b in spans) / (end - start)


def saturate(seconds: float, *pairs: tuple[Worker, str]) -> list[float]:
    start = time.monotonic() + SETTLE
    for worker, load in pairs:
        worker.send(load=load, until=start + seconds)
    return [rate(worker.spans(), start, start + seconds) for worker, _ in pairs]


def relative(bare: Worker, seconds: float, *pairs: tuple[Worker, str]) -> tuple[list[float], list[float]]:
    """Each one's work as a percentage of the bare worker's, and in steps a second.

    The bare worker runs each load alone, before and after."""

    def alone() -> dict[str, float]:
        return {load: saturate(0.7, (bare, load))[0] for load in loads}

    loads = dict.fromkeys(load for _, load in pairs)
    build(*pairs)
    for load in loads:
        build((bare, load))
    before, got, after = alone(), saturate(seconds, *pairs), alone()
    usual = [(before[load] + after[load]) / 2 for _, load in pairs]
    return [100 * each / whole for each, whole in zip(got, usual, strict=True)], got


def busy_percent(bare: Worker, load: str) -> int:
    """How much of the time the load keeps the card working when it runs alone, by NVML."""
    card = pynvml.nvmlDeviceGetHandleByIndex(0)
    bare.send(load=load, until=time.monotonic() + 1.3)
    time.sleep(1.2)
    busy = pynvml.nvmlDeviceGetUtilizationRates(card).gpu
    bare.spans()
    return max(int(busy), 1)


def share(template: str, args: argparse.Namespace) -> Rows:
    with workers(args, ("env", 100), (template, args.percent)) as (bare, limited):
        for load in args.only or ["big-train", "small-train", "token", "token-graph", "copy"]:
            [got], _ = relative(bare, args.seconds, (limited, load))
            busy = busy_percent(bare, load)
            due = min(100, 100 * args.percent / busy)
            yield f"{load} at {args.percent:g}%", f"work {got:.1f}% due {due:.1f}% (busy {busy}% alone)"


def accuracy(template: str, args: argparse.Namespace) -> Rows:
    """The GPU time that `gpuslice status` reports for a step, beside NVML's with no limiter."""

    def reported() -> float:
        status = json.loads(subprocess.check_output([shlex.split(template)[0], "status", "--json"]))
        return float(sum(gpu["gpu_seconds"] for each in status["slices"] for gpu in each["gpus"]))

    with workers(args, ("env", 100), (template, 100)) as (bare, measured):
        for load in args.only or ["big-train", "small-train", "token", "token-graph", "copy"]:
            build((bare, load), (measured, load))
            [speed], busy = saturate(0.1, (bare, load)), busy_percent(bare, load)
            before = reported()
            measured.send(load=load, until=time.monotonic() + 1)
            steps = len(measured.spans())
            ours, nvml = 1e3 * (reported() - before) / steps, 10 * busy / speed
            yield load, f"{ours:.2f} ms a step, {ours / nvml:.2f}x of NVML's (busy {busy}% alone)"


def density(template: str, args: argparse.Namespace) -> Rows:
    with workers(args, ("env", 100), *((template, percent) for percent in args.shares)) as (bare, *group):
        for mix in args.only or ["small-train", "token", "token-graph", "big-train+token+token+small-train"]:
            got, steps = relative(bare, args.seconds, *zip(group, itertools.cycle(mix.split("+"))))
            yield (
                f"{mix} at {'/'.join(args.shares)}",
                f"{sum(got):.0f}% = {' + '.join(f'{each:.0f}' for each in got)} "
                f"({', '.join(f'{each:.1f}' for each in steps)} steps a second)",
            )


def serve(
    service: Worker, load: str, offsets: list[float], batch: tuple[Worker, str] | None = None
) -> tuple[list[float], float]:
    """The requests' times, sorted, and the batch job's rate meanwhile."""
    start = time.monotonic() + SETTLE
    end = start + offsets[-1]
    if batch:
        batch[0].send(load=batch[1], until=end + 0.1)
    service.send(load=load, arrivals=[start + offset for offset in offsets])
    times = sorted(b - a for a, b in service.spans())
    return times, rate(batch[0].spans(), start, end) if batch else 0


def latency(template: str, args: argparse.Namespace) -> Rows:
    for_service, _, for_batch = template.partition("::")
    jobs = ("env", 100), ("env", 100), (for_service, 50), (for_batch or for_service, 50)
    with workers(args, *jobs) as (bare_service, bare_batch, service, batch):
        for load in args.only or ["embed", "generate"]:
            build((bare_service, load), (service, load), (bare_batch, args.batch), (batch, args.batch))
            [most], [full] = saturate(0.5, (bare_service, load)), saturate(1, (bare_batch, args.batch))
            # Requests keep the card 30% busy, and alone they never queue behind each other.
            dice, offsets = random.Random(1), [0.0]
            while offsets[-1] < args.seconds:
                offsets.append(offsets[-1] + (1.5 + dice.expovariate(1 / (1 / 0.3 - 1.5))) / most)
            (alone, _), (beside, work) = (
                serve(bare_service, load, offsets),
                serve(service, load, offsets, (batch, args.batch)),
            )
            p50, p99 = (beside[int(q * len(alone))] / alone[int(q * len(alone))] for q in (0.5, 0.99))
            idle = 1 - len(offsets) / most / offsets[-1]
            yield (
                load,
                f"p50 {p50:.2f}x p99 {p99:.2f}x of {1e3 * alone[len(alone) // 2]:.1f} ms, "
                f"batch {100 * work / full / idle:.0f}% of the idle time",
            )


def main() -> None:
    suites = {"share": share, "density": density, "latency": latency, "accuracy": accuracy}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=suites)
    parser.add_argument(
        "limiter", nargs="+", help="NAME=PREFIX, or for latency NAME=SERVICE_PREFIX::BATCH_PREFIX"
    )
    parser.add_argument(
        "--only", type=lambda text: text.split(","), help="comma-separated loads; for density, A+B mixes them"
    )
    parser.add_argument("--seconds", type=float, default=3)
    parser.add_argument("--percent", type=float, default=30, help="for share")
    parser.add_argument(
        "--shares", type=lambda text: text.split(","), default="25,25,25,25", help="for density"
    )
    parser.add_argument("--batch", default="big-train", help="the load beside the service, for latency")
    parser.add_argument("--models", default=HERE / "models.py", help="another file of loads")
    args = parser.parse_args()
    pynvml.nvmlInit()
    for name, template in (item.split("=", 1) for item in args.limiter):
        for row, cell in suites[args.suite](template, args):
            print(f"{args.suite:8} {name:16} {row:50} {cell}", flush=True)


if __name__ == "__main__":
    main()
