"""Suspension on a real card. The tests of `Alone` fill the card; the others run side by side.
Needs PyTorch, JAX, pynvml and ipykernel; a test whose prerequisite is missing is skipped."""

import concurrent.futures
import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path

from test_hardware import BUILD, GIB, GPUSLICE, HERE, fields, main, needs

ROUNDS, PATIENCE = 10, int(os.environ.get("TEST_PATIENCE", "60"))

NOTEBOOK = """
import hashlib, torch
torch.manual_seed(1)
weights, state = torch.randn(2, 1024, 1024, device="cuda")
"""
CELL = """
state = torch.sin(state @ weights) + torch.rand_like(state)
print(hashlib.sha256(state.cpu().numpy().tobytes()).hexdigest())
"""
CALLER = """
import ctypes as c, sys
cuda, n = c.CDLL("libcuda.so.1"), c.c_size_t()
context, block, event = c.c_void_p(), c.c_void_p(), c.c_void_p()
assert cuda.cuInit(0) == cuda.cuDevicePrimaryCtxRetain(c.byref(context), 0) == 0
assert cuda.cuCtxSetCurrent(context) == cuda.cuMemAlloc_v2(c.byref(block), 1 << 22) == 0
assert cuda.cuEventCreate(c.byref(event), 0) == cuda.cuEventRecord(event, None) == 0
print(0, flush=True)
for line in sys.stdin:
    print(eval("cuda." + line), flush=True)
"""
CALLS = (
    "cuCtxSynchronize()",
    "cuStreamSynchronize(None)",
    "cuEventSynchronize(event)",
    "cuEventQuery(event)",
    "cuStreamQuery(None)",
    "cuDeviceGetName(c.create_string_buffer(64), 64, 0)",
    "cuDeviceGetAttribute(c.byref(n), 17, 0)",
    "cuCtxGetLimit(c.byref(n), 0)",
    "cuStreamIsCapturing(None, c.byref(n))",
    "cuDeviceGetProperties(c.create_string_buffer(256), 0)",
    "cuCtxRecordEvent(context, event)",
    "cuMemFree_v2(block)",
    "cuMemGetInfo_v2(c.byref(n), c.byref(n))",
    "cuMemcpyDtoH_v2(c.byref(n), block, 8)",
)
EXITING = """
import os, sys, torch
kept = torch.ones(512, 512, device="cuda") @ torch.ones(512, 512, device="cuda")
print(kept.sum().item(), flush=True)
sys.stdin.readline()
if not os.fork():
    os._exit(3)
sys.exit(os.waitstatus_to_exitcode(os.wait()[1]) + 4)
"""


def on_card(pids):
    import pynvml

    pynvml.nvmlInit()
    listed = pynvml.nvmlDeviceGetComputeRunningProcesses(pynvml.nvmlDeviceGetHandleByIndex(0))
    return sum(process.usedGpuMemory or 0 for process in listed if process.pid in pids)


def waits_of(pid):
    """What its threads wait for, and its children's: a data loader's workers hold no GPU memory."""
    text, children = f"\n  {pid}:", []
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        for thread in Path(f"/proc/{pid}/task").iterdir():
            call = (thread / "syscall").read_text().split()
            text += f" {(thread / 'comm').read_text().strip()}/{'/'.join(call[0:3:2])}"
            children += (thread / "children").read_text().split()
    return text + "".join(map(waits_of, children))


class Program:
    def __init__(self, test, command, **environment):
        self.test = test
        self.output, self.errors = (Path(tempfile.mkdtemp(dir=test.folder)) / name for name in "oe")
        with self.output.open("w") as output, self.errors.open("w") as errors:
            self.popen = subprocess.Popen(
                list(map(str, command)),
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=errors,
                env=test.environment | environment,
                text=True,
                start_new_session=True,
            )
        test.addCleanup(self.end)

    def end(self):
        if self.popen.stdin.closed:
            return
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.popen.pid, signal.SIGKILL)
        self.popen.communicate()
        if (errors := self.errors.read_text()) or self.popen.returncode not in (0, -signal.SIGKILL):
            print(self.test.id(), f"status {self.popen.returncode}", errors[-1500:], flush=True)

    def lines(self):
        return self.output.read_text().split("\n")[:-1]

    def reaches(self, count):
        self.test.eventually(lambda: len(self.lines()) >= count or self.popen.poll() is not None, "output")
        self.test.assertGreaterEqual(len(self.lines()), count, f"it has ended with {self.popen.poll()}")
        return self.lines()[:count]

    def goes_on(self):
        self.reaches(len(self.lines()) + 2)

    def ask(self, line):
        count = len(self.lines())
        print(line, file=self.popen.stdin, flush=True)
        return self.reaches(count + 1)[-1]


class Kernel(Program):
    def __init__(self, test, prefix):
        import jupyter_client

        base = f"{tempfile.mkdtemp(dir=test.folder)}/kernel"
        path, _ = jupyter_client.write_connection_file(f"{base}.json", transport="ipc", ip=base, key=b"test")
        super().__init__(test, [*prefix, sys.executable, "-m", "ipykernel_launcher", "-f", path])
        self.client = jupyter_client.BlockingKernelClient(connection_file=path)
        self.client.load_connection_file()
        self.client.start_channels(hb=False)
        test.addCleanup(self.client.stop_channels)

    def execute(self, cell):
        messages = []
        reply = self.client.execute_interactive(cell, timeout=PATIENCE, output_hook=messages.append)
        self.test.assertEqual(reply["content"]["status"], "ok", reply["content"])
        return "".join(m["content"]["text"] for m in messages if m["content"].get("name") == "stdout")

    def started(self, cell):
        self.client.kernel_info(reply=True, timeout=PATIENCE)
        self.execute(cell)
        return self


class Case(unittest.TestCase):
    maxDiff = None

    def setUp(self):
        self.folder = self.enterContext(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        self.environment = os.environ | {
            "GPUSLICE_STATE_DIR": self.folder,
            "GPUSLICE_HISTORY_DIR": self.folder,
        }

    def gpuslice(self, *words, status=0):
        done = subprocess.run(
            [GPUSLICE, *words],
            env=self.environment,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
            check=False,
        )
        self.assertEqual(done.returncode, status, f"{words}: {done.stderr}")
        return done

    def slicing(self, name, options):
        return [GPUSLICE, "run", "--gpus", "0", "--name", name, *options.split(), "--"]

    def slice(self, name):
        [found] = [
            s for s in json.loads(self.gpuslice("status", "--json").stdout)["slices"] if s["name"] == name
        ]
        return found

    def eventually(self, condition, what):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            if time.monotonic() > deadline:
                self.fail(f"still waiting for {what}\n{self.describe()}")
            time.sleep(0.05)

    def describe(self):
        """Each slice, and what the threads of its processes wait for."""
        text = ""
        for entry in json.loads(self.gpuslice("status", "--json").stdout)["slices"]:
            text += f"{entry['name']} {entry['state']} {entry['queue']}:"
            for process in entry["processes"]:
                text += waits_of(process["pid"])
            text += "\n"
        return text

    def go_out_and_back(self, name, use):
        use()
        pids = {process["pid"] for process in self.slice(name)["processes"]}
        for _ in range(ROUNDS):
            held = on_card(pids)
            self.assertGreater(held, 0)
            began = time.monotonic()
            self.gpuslice("suspend", name)
            self.assertEqual(on_card(pids), 0)
            self.gpuslice("resume", name)
            use()
        print(self.id(), f"{held >> 20} MiB, last round {time.monotonic() - began:.1f} s", flush=True)

    def job(self, name, prefix=(), **environment):
        return Program(self, [*prefix, sys.executable, HERE / "suspend_jobs.py", name], **environment)


class Beside(Case):
    def survives(self, name, options):
        job, reference = self.job(name, self.slicing(name, f"--memory 4G {options}")), self.job(name)
        self.go_out_and_back(name, job.goes_on)
        steps = job.lines()
        self.assertEqual(len(set(steps)), len(steps))
        self.assertEqual(steps, reference.reaches(len(steps)))
        print(self.id(), len(steps), "steps equal", flush=True)

    @needs("torch", "pynvml")
    def test_training(self):
        self.survives("training", "")

    @needs("torch", "pynvml")
    def test_graphs(self):
        self.survives("graphs", "--compute 50")

    @needs("jax", "pynvml")
    def test_jax(self):
        self.survives("jax", "--enforce library")

    @needs("torch", "pynvml")
    def test_polling(self):
        self.survives("polling", "")

    @needs("torch", "pynvml", "ipykernel")
    def test_jupyter(self):
        kernels = [Kernel(self, prefix) for prefix in (self.slicing("kernel", "--memory 4G"), [])]
        for kernel in kernels:
            kernel.started(NOTEBOOK)
        self.go_out_and_back("kernel", lambda: self.assertEqual(*(k.execute(CELL) for k in kernels)))

    @needs("torch", "ipykernel")
    def test_notebooks_take_turns(self):
        options = "--memory 51% --suspend-when-idle 1s --wait"
        kernels = {name: Kernel(self, self.slicing(name, options)) for name in "abc"}
        with concurrent.futures.ThreadPoolExecutor() as pool:
            list(pool.map(lambda kernel: kernel.started(NOTEBOOK), kernels.values()))
            for _ in range(2):
                results = set(pool.map(lambda kernel: kernel.execute(CELL), kernels.values()))
                self.assertEqual([len(result) for result in results], [65])
        # Work on the CPU is no reason to come back.
        for name, kernel in kernels.items():
            self.eventually(lambda name=name: self.slice(name)["suspended_by"] == "idleness", "idleness")
            kernel.execute("import time; sum(range(10**6)); time.sleep(0.3)")
            self.assertEqual((self.slice(name)["state"], self.slice(name)["queue"]), ("suspended", None))

    def test_any_call_resumes(self):
        def outcome(number, call):
            name = str(number)
            job = Program(self, [*self.slicing(name, "--memory 1G"), sys.executable, "-c", CALLER])
            job.reaches(1)
            self.gpuslice("set", name, "--suspend-when-idle", "1s")
            self.eventually(lambda: self.slice(name)["state"] == "suspended", "idleness")
            self.gpuslice("set", name, "--suspend-when-idle", "off")
            try:
                return call, job.ask(call), self.slice(name)["state"]
            except AssertionError as failure:
                return call, str(failure)

        with concurrent.futures.ThreadPoolExecutor() as pool:
            outcomes = list(pool.map(outcome, range(len(CALLS)), CALLS))
        self.assertEqual([found for found in outcomes if found[1:] != ("0", "running")], [], outcomes)

    @needs("torch")
    def test_fork_and_exit(self):
        job = Program(self, [*self.slicing("a", "--memory 2G"), sys.executable, "-c", EXITING])
        job.reaches(1)
        self.gpuslice("suspend", "a")
        began = time.monotonic()
        print(file=job.popen.stdin, flush=True)
        self.assertEqual(job.popen.wait(PATIENCE), 7)
        print(self.id(), f"exit took {time.monotonic() - began:.1f} s", flush=True)

    def test_refusals(self):
        for name, step in (("managed", "alloc managed 2"), ("shares", "ipc-get 0")):
            job = Program(self, [*self.slicing(name, "--memory 2G"), BUILD / "gpu-client"])
            self.assertEqual([fields(job.ask(line))["code"] for line in ("alloc plain 64", step)], [0, 0])
            self.assertIn(name, self.gpuslice("suspend", name, status=125).stderr.split("': ")[1])
            self.assertEqual(fields(job.ask("alloc plain 64"))["code"], 0)


class Alone(Case):
    @needs("torch")
    def test_low_training_gives_way(self):
        low, ballast = self.slicing("training", "--memory 8G --priority low"), str(4 * GIB)
        job = self.job("training", low, BALLAST=ballast, PAUSE="0.1")
        reference = self.job("training", BALLAST=ballast, PAUSE="0")
        job.goes_on()
        reference.goes_on()
        steps = reference.reaches(len(job.lines()) + 40)
        reference.end()
        large = Program(self, [*self.slicing("large", "--memory 99% --wait=20s"), BUILD / "gpu-client"])
        filled = fields(large.ask("fill plain 1024 1000000"))
        self.assertEqual(self.slice("training")["suspended_by"], "priority")
        self.assertGreater(filled["granted"] << 20, self.slice("large")["gpus"][0]["memory_bytes"] - 2 * GIB)
        done = len(job.lines())
        self.assertLess(done, len(steps))
        large.end()
        self.assertEqual(job.reaches(len(steps)), steps)
        print(self.id(), filled, f"gave way at step {done} of {len(steps)}", flush=True)

    def test_an_outsider_in_mid_restore(self):
        job = Program(self, [*self.slicing("a", "--memory 2G"), sys.executable, "-c", CALLER])
        outsider = Program(self, [BUILD / "gpu-client"])
        job.reaches(1)
        self.assertEqual(job.ask("cuMemsetD32_v2(block, 7, 2)"), "0")
        pid = self.slice("a")["processes"][0]["pid"]
        self.gpuslice("suspend", "a")
        # The job is admitted while it cannot move, which leaves the outsider time.
        os.kill(pid, signal.SIGSTOP)
        self.gpuslice("resume", "a")
        for size in (1024, 32):
            outsider.ask(f"fill plain {size} 1000000")
        os.kill(pid, signal.SIGCONT)
        self.eventually(lambda: "waits until there is room" in job.errors.read_text(), "the refusal")
        outsider.end()
        self.assertEqual(job.ask("cuMemcpyDtoH_v2(c.byref(n), block, 4) or n.value"), "7")


class SideBySide(unittest.TestSuite):
    def run(self, result):
        with concurrent.futures.ThreadPoolExecutor(self.countTestCases() or 1) as pool:
            list(pool.map(lambda test: test(result), self))
        return result


def load_tests(loader, *_):
    return unittest.TestSuite(
        [SideBySide(loader.loadTestsFromTestCase(Beside)), loader.loadTestsFromTestCase(Alone)]
    )


if __name__ == "__main__":
    main()
