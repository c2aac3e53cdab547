#!/usr/bin/env python3
"""Runs three unmodified jobs on an otherwise idle GPU 0: each without gpuslice, then all in slices.

One is resized, one leaks until it is refused, and one is killed. The exit status is 1 if a result differs
from that without gpuslice, or a job loses its share. Needs PyTorch, torchvision, transformers and JAX.
"""

import argparse
import contextlib
import dataclasses
import json
import os
import signal
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any

from pacing import end, rate

MIB, GIB = 1 << 20, 1 << 30
PATIENCE = 180
PHASES = 4
# GiB and percent.
SLICES = {"training": (16, 30), "generation": (20, 25), "simulation": (8, 25)}
RESIZED_TRAINING = (20, 45)


class Stopped(Exception):
    """The scenario cannot go on."""


class Job:
    """A load, and what it has printed."""

    def __init__(self, name: str, command: list[str], cleanup: contextlib.ExitStack) -> None:
        self.name = name
        self.times: list[float] = []
        self.results: list[tuple[str, str]] = []
        self.leaked: int | None = None
        self.process = subprocess.Popen(
            command,
            env=os.environ | {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", "CUDA_VISIBLE_DEVICES": "0"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        cleanup.callback(end, self.process)
        threading.Thread(target=self.listen, daemon=True).start()

    def listen(self) -> None:
        for line in self.process.stdout or ():
            match line.split():
                case ["step", item, result]:
                    self.results.append((item, result))
                    self.times.append(time.monotonic())
                case ["refused", size]:
                    self.leaked = int(size)

    def wait_for(self, condition: Callable[[], object], what: str) -> None:
        deadline = time.monotonic() + PATIENCE
        while not condition():
            self.require_alive()
            if time.monotonic() > deadline:
                raise Stopped(f"{self.name} ran for {PATIENCE} s without {what}")
            time.sleep(0.05)

    def require_alive(self) -> None:
        if self.process.poll() is not None:
            raise Stopped(f"{self.name} ended with status {self.process.returncode}")

    def wait_until(self, moment: float) -> None:
        self.wait_for(lambda: self.times and self.times[-1] >= moment, "its next step")

    def wait_for_a_whole_pass(self) -> None:
        self.wait_for(lambda: len(self.results) > len(dict(self.results)), "a whole pass")

    def rate(self, start: float, stop: float) -> float:
        return rate(list(pairwise(self.times[:])), start - self.times[0], stop - start)


@dataclasses.dataclass
class Baseline:
    rate: float
    results: set[tuple[str, str]]


def run_alone(name: str, command: list[str], seconds: float) -> Baseline:
    with contextlib.ExitStack() as cleanup:
        job = Job(name, command, cleanup)
        job.wait_for_a_whole_pass()
        start, first_pass = time.monotonic(), len(job.results)
        job.wait_for(lambda: len(job.results) >= 2 * first_pass, "a second pass")
        job.wait_until(start + seconds)
    baseline = Baseline(job.rate(start, job.times[-1]), set(job.results))
    if len(baseline.results) != len(dict(baseline.results)):
        raise Stopped(f"{name} does not repeat its own results, even without gpuslice")
    print(f"{name} alone, without gpuslice: {baseline.rate:.2f} steps a second")
    return baseline


class Scenario:
    def __init__(self, args: argparse.Namespace, cleanup: contextlib.ExitStack) -> None:
        self.gpuslice, self.tolerance, self.phase_seconds = (
            args.gpuslice,
            args.tolerance,
            args.seconds / PHASES,
        )
        self.passed = True
        self.shares = {name: percent for name, (_, percent) in SLICES.items()}
        self.status()  # A wrong path or a missing driver shows before the baselines, not after.
        commands = {name: [sys.executable, "-B", str(args.loads), name] for name in SLICES}
        self.baselines = {name: run_alone(name, commands[name], args.seconds / 30) for name in SLICES}
        self.jobs = {}
        for name, limits in SLICES.items():
            slicing = [
                self.gpuslice,
                "run",
                "--gpus",
                "0",
                "--name",
                f"work-{name}",
                *flags_for(*limits),
                "--",
            ]
            self.jobs[name] = Job(name, slicing + commands[name], cleanup)
        for job in self.jobs.values():
            job.wait_for_a_whole_pass()

    def check(self, holds: bool, text: str) -> None:
        print(f"  {'ok    ' if holds else 'FAILED'} {text}")
        self.passed &= holds

    def status(self) -> tuple[dict[str, Any], int]:
        """The GPU entry of each job's slice, and the bytes of the card that are in none of them."""
        status = json.loads(subprocess.check_output([self.gpuslice, "status", "--json"]))
        by_name = {entry["name"]: entry["gpus"][0] for entry in status["slices"]}
        slices = {name: by_name[f"work-{name}"] for name in SLICES if f"work-{name}" in by_name}
        if not status["gpus"]:
            raise Stopped("there is no GPU here; gpuslice doctor says why")
        return slices, status["gpus"][0]["used_bytes"] - sum(gpu["used_bytes"] for gpu in slices.values())

    def watch_shares(self, until: Callable[[], bool] = lambda: True) -> None:
        """Work done shows that a job gets its share. The ceiling is read from `status`, since a job that
        also waits for the CPU does more than its share of work in its share of GPU time."""
        time.sleep(min(2, self.phase_seconds / 4))
        start, samples = time.monotonic(), []
        while time.monotonic() < start + self.phase_seconds or not until():
            if time.monotonic() > start + self.phase_seconds + PATIENCE:
                raise Stopped(f"this phase was not over {PATIENCE} s after its time")
            samples.append(self.status()[0])
            time.sleep(min(1, self.phase_seconds / 10))
            for name in self.shares:
                self.jobs[name].require_alive()
        stop = time.monotonic()
        for name, share in self.shares.items():
            self.jobs[name].wait_until(stop)
            work = 100 * self.jobs[name].rate(start, stop) / self.baselines[name].rate
            busy = statistics.mean(sample[name]["compute_used_percent"] for sample in samples)
            self.check(
                work >= share - self.tolerance and busy <= share + self.tolerance,
                f"{name} at {share}%: {work:.1f}% of its work alone, in {busy:.1f}% of the GPU's time",
            )

    def resize(self) -> None:
        gibibytes, self.shares["training"] = RESIZED_TRAINING
        subprocess.run([self.gpuslice, "set", "work-training", *flags_for(*RESIZED_TRAINING)], check=True)
        quota = self.status()[0]["training"]["memory_bytes"]
        self.check(quota == gibibytes * GIB, f"training has a quota of {quota // MIB} MiB")
        self.watch_shares()

    def leak(self) -> None:
        job = self.jobs["generation"]
        job.process.send_signal(signal.SIGUSR1)
        self.watch_shares(until=lambda: job.leaked is not None)
        gpu = self.status()[0][job.name]
        leaked, peak, quota = job.leaked or 0, gpu["peak_bytes"], gpu["memory_bytes"]
        self.check(
            gpu["refusals"] > 0 and 0 < leaked <= peak <= quota,
            f"generation was refused after leaking {leaked // MIB} MiB; its peak was {peak // MIB} MiB "
            f"of {quota // MIB}",
        )

    def kill(self) -> None:
        slices, outside = self.status()
        held = slices["simulation"]["used_bytes"]
        self.jobs["simulation"].process.kill()
        del self.shares["simulation"]

        def returned() -> bool:
            slices, now_outside = self.status()
            return "simulation" not in slices and now_outside < outside + held / 10

        self.jobs["training"].wait_for(returned, "the card getting the killed job's memory back")
        self.check(held > 0, f"simulation's slice has ended, and the card has its {held // MIB} MiB back")
        self.watch_shares()

    def compare_results(self) -> None:
        for name, job in self.jobs.items():
            results = job.results[:]
            equal = sum(result in self.baselines[name].results for result in results)
            self.check(
                equal == len(results), f"{name}: {equal} of {len(results)} equal those without gpuslice"
            )

    def play(self) -> bool:
        parts: dict[str, Callable[[], None]] = {
            "Together": self.watch_shares,
            "Training is resized": self.resize,
            "Generation leaks": self.leak,
            "Simulation is killed": self.kill,
            "Results": self.compare_results,
        }
        for title, part in parts.items():
            print(title)
            part()
        return self.passed


def flags_for(gibibytes: int, percent: int) -> list[str]:
    return ["--memory", f"{gibibytes}G", "--compute", str(percent)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gpuslice", help="the path of the gpuslice program")
    parser.add_argument("--seconds", type=float, default=300, help="of running together; 300 by default")
    parser.add_argument("--tolerance", type=float, default=3, help="of a share, in points; 3 by default")
    parser.add_argument(
        "--loads",
        type=Path,
        default=Path(__file__).with_name("real_work_loads.py"),
        help="a script to run in place of real_work_loads.py",
    )
    args = parser.parse_args()
    if not 1 <= args.seconds <= 3600:
        parser.error("--seconds takes 1 to 3600")
    # The jobs have sessions of their own, so they end only if this program gets to end them.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("stopped by SIGTERM"))
    try:
        with contextlib.ExitStack() as cleanup:
            return 0 if Scenario(args, cleanup).play() else 1
    except (Stopped, OSError, subprocess.CalledProcessError) as error:
        print(f"FAILED: {error}")
    return 1


if __name__ == "__main__":
    with contextlib.redirect_stdout(open(sys.stdout.fileno(), "w", buffering=1, closefd=False)):
        sys.exit(main())
