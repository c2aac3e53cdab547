"""run --concurrent, with NVIDIA's own MPS. A client with work in flight is signalled only once the
safe way out has been seen to work for an idle one."""

import json
import os
import select
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path

from test_hardware import BUILD, GPUSLICE, MIB, SKIP, fields

CONTROL = "nvidia-cuda-mps-control"
PATIENCE = 15
ROUTES = ("plain", "pitched", "array", "async", "pool", "managed", "vmm", "mapped", "exported")
# Says whether it is an MPS client, and then fills a buffer. Each line of input has the seconds and the bytes.
CLIENT = """
import ctypes, os, sys, time
cuda = ctypes.CDLL("libcuda.so.1")
context, memory, served = ctypes.c_void_p(), ctypes.c_uint64(), ctypes.c_int()
size = ctypes.c_size_t(1 << 28)
code = (cuda.cuInit(0) or cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
        or cuda.cuCtxSetCurrent(context) or cuda.cuMemAlloc_v2(ctypes.byref(memory), size)
        or cuda.cuDeviceGetAttribute(ctypes.byref(served), 133, 0))
print(code, served.value, os.getpid(), os.environ.get("CUDA_MPS_PIPE_DIRECTORY"), flush=True)
for line in sys.stdin:
    seconds, length = line.split()
    end, code, size.value = time.monotonic() + float(seconds), 0, int(length)
    while not code and time.monotonic() < end:
        code = max(cuda.cuMemsetD8Async(memory, 1, size, None) for _ in range(20)) or cuda.cuCtxSynchronize()
    print(code, flush=True)
"""
# In front of the control program, to keep a record of each command and its answer.
RECORDER = """#!/bin/sh
[ $# = 0 ] || exec {real} "$@"
command=$(cat)
[ "$command" != quit ] || tail -qn 12 "$CUDA_MPS_LOG_DIRECTORY/server.log" >>{folder}/record
answer=$(echo "$command" | {real} 2>&1); status=$?
echo $command = $answer >>{folder}/record; echo "$answer"; exit $status
"""


class Job:
    def __init__(self, *options):
        self.run = subprocess.Popen(
            [GPUSLICE, "run", "--gpus=0", "--memory=2G", *options, "--", sys.executable, "-c", CLIENT],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )

    def line(self):
        assert select.select([self.run.stdout], [], [], PATIENCE)[0], "the job does not answer"
        return self.run.stdout.readline().decode().strip()

    def ready(self):
        code, served, pid, self.folder = self.line().split()
        assert code == "0", f"CUDA error {code}"
        self.is_served, self.pid = served == "1", int(pid)
        return self

    def begin(self, seconds, size=256 * MIB):
        self.run.stdin.write(f"{seconds} {size}\n".encode())

    def works(self):
        self.begin(0.02)
        return self.line() == "0"

    def finish(self):
        self.run.communicate(timeout=PATIENCE)


def slices():
    return json.loads(subprocess.check_output([GPUSLICE, "status", "--json"]))["slices"]


class Concurrent(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.scratch = Path(tempfile.mkdtemp())
        cls.addClassCleanup(shutil.rmtree, cls.scratch)
        (cls.scratch / CONTROL).write_text(RECORDER.format(real=shutil.which(CONTROL), folder=cls.scratch))
        (cls.scratch / CONTROL).chmod(0o755)
        (cls.scratch / "record").touch()
        os.environ["PATH"] = f"{cls.scratch}:{os.environ['PATH']}"
        cls.addClassCleanup(lambda: print(*dict.fromkeys(cls.record()), sep="\n"))
        began = time.monotonic()
        cls.neighbour = Job("--concurrent")
        cls.addClassCleanup(cls.end_the_last_job)
        twin = Job("--concurrent")
        try:
            cls.first_two = [cls.neighbour.ready(), twin.ready()]
            print(f"the first jobs were ready after {time.monotonic() - began:.1f} s")
        finally:
            twin.finish()

    @classmethod
    def end_the_last_job(cls):
        began = time.monotonic()
        cls.neighbour.finish()
        print(f"the last job and the server took {time.monotonic() - began:.1f} s to end")
        assert not any(entry["name"].startswith("mps-server") for entry in slices())
        assert not any(Path("/proc", pid).exists() for pid in cls.servers()), (
            "the server outlives its last job"
        )

    @classmethod
    def servers(cls):
        return {line.split()[-1] for line in cls.record() if line.startswith("get_server_list = ")}

    @classmethod
    def record(cls):
        return (cls.scratch / "record").read_text().splitlines()

    def job(self, *options):
        job = Job(*options)
        self.addCleanup(job.finish)
        return job

    def test_jobs_that_arrive_together_get_one_server(self):
        self.assertEqual([job.is_served for job in self.first_two], [True, True])
        self.assertEqual(len(self.servers()), 1)

    def test_only_concurrent_jobs_are_clients_and_the_server_fits_its_promise(self):
        jobs = [
            self.job("--concurrent", "--enforce=library"),
            self.job("--concurrent", "--priority=low"),
            self.job(),
        ]
        self.assertEqual([job.ready().is_served for job in jobs], [True, True, False])
        self.assertTrue(all(job.works() for job in jobs))
        query = ["nvidia-smi", "--query-compute-apps=pid,name,used_memory", "--format=csv,noheader,nounits"]
        processes = [line.split(", ") for line in subprocess.check_output(query, text=True).splitlines()]
        print(processes, [(entry["name"], entry["gpus"][0]["used_bytes"] / MIB) for entry in slices()])
        (server,) = (entry["gpus"][0] for entry in slices() if entry["name"].startswith("mps-server"))
        (pid,) = self.servers()
        (held,) = (int(memory) for number, _, memory in processes if number == pid)
        self.assertLessEqual(held * MIB, server["memory_bytes"])
        self.assertNotIn(f"pid {pid} of", subprocess.check_output([GPUSLICE, "status"], text=True))

    def test_every_route_is_held(self):
        steps = [step for route in ROUTES for step in (f"fill {route} 256 4096", "free-all")]
        for enforcer in ("library", "auto"):
            options = ["--concurrent", "--gpus=0", "--memory=2G", f"--enforce={enforcer}"]
            command = [GPUSLICE, "run", *options, "--", BUILD / "gpu-client", *steps]
            done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, check=False)
            filled = dict(zip(ROUTES, map(fields, done.stdout.splitlines()[::2]), strict=False))
            print(enforcer, filled, done.stderr[-600:])
            self.assertGreaterEqual(filled["plain"]["granted"], 1024)
            self.assertEqual([route for route in ROUTES if not filled[route]["granted"] <= 2048], [])

    def signal_three_ways(self, busy_seconds, size=256 * MIB):
        jobs = [self.job("--concurrent", f"--name=signalled-{number}") for number in range(3)]
        killed, interrupted, _ = (job.ready() for job in jobs)
        self.neighbour.begin(1)
        for job in jobs:
            job.begin(busy_seconds, size)
        time.sleep(0.2)
        began = time.monotonic()
        os.kill(killed.pid, signal.SIGTERM)
        os.killpg(interrupted.run.pid, signal.SIGINT)
        subprocess.run([GPUSLICE, "stop", "signalled-2"], check=True)
        endings = [-job.run.wait(PATIENCE) for job in jobs]
        print(f"busy for {busy_seconds} s: ended by {endings} in {time.monotonic() - began:.2f} s")
        self.assertEqual(endings, [signal.SIGTERM, signal.SIGINT, signal.SIGTERM])
        for job in jobs:
            self.assertRegex("\n".join(self.record()), rf"terminate_client \d+ {job.pid} = 0")
        self.assertEqual((self.neighbour.line(), self.neighbour.works()), ("0", True))

    def test_signals_take_a_client_out_and_its_neighbour_runs_on(self):
        self.signal_three_ways(busy_seconds=0)
        self.signal_three_ways(busy_seconds=5)
        self.signal_three_ways(busy_seconds=5, size=4)  # A signal finds these in the middle of a launch.
        self.assertTrue(self.job("--concurrent").ready().works())


if __name__ == "__main__":
    if not Path("/dev/nvidiactl").exists() or not shutil.which(CONTROL):
        print(f"skipped: needs an NVIDIA GPU and {CONTROL}")
        sys.exit(SKIP)
    unittest.main()
