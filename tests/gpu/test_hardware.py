"""Tests on a real card. Needs PyTorch, torchvision, JAX, CuPy, cuda-bindings and pynvml; a test whose
prerequisite is missing is skipped."""

import importlib.util
import json
import os
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

HERE = Path(__file__).resolve().parent
BUILD = Path(os.environ.get("GPUSLICE_BUILD", HERE.parent.parent / "build"))
GPUSLICE = str(BUILD / "gpuslice")
MIB = 1 << 20
GIB = 1 << 30
SKIP = 77


def needs(*modules):
    missing = [name for name in modules if not importlib.util.find_spec(name)]
    return unittest.skipIf(missing, f"needs {missing}")


def fields(line):
    code, *pairs = line.split()
    return {"code": int(code), **{k: int(v) for k, v in (p.split("=") for p in pairs) if v.isdigit()}}


class Case(unittest.TestCase):
    enforcer = "auto"
    managed_refusal = 2
    environment: dict = {}  # noqa: RUF012

    def sliced(self, memory, *command, before=()):
        name = f"test-{os.getpid()}"
        options = ["--memory", memory, "--enforce", self.enforcer, "--name", name]
        environment = {**os.environ, **self.environment, "GPUSLICE": GPUSLICE, "SLICE_NAME": name}
        return subprocess.run(
            [*before, GPUSLICE, "run", *options, "--", *map(str, command)],
            env=environment,
            capture_output=True,
            text=True,
            timeout=90,
            check=False,
        )

    def job(self, name, memory="8G"):
        done = self.sliced(memory, sys.executable, HERE / "jobs.py", name)
        self.assertEqual(done.returncode, 0, done.stderr[-1500:])
        result = json.loads(done.stdout.splitlines()[-1])
        print(self.id(), result, flush=True)
        return result, done.stderr

    def client(self, memory, *steps, wrapper=(), before=()):
        done = self.sliced(memory, *wrapper, BUILD / "gpu-client", *steps, before=before)
        self.assertTrue(done.stdout, done.stderr)
        return [fields(line) for line in done.stdout.splitlines()], done.stderr

    def assert_fills_quota(self, **how):
        (filled, view), _ = self.client("4G", "fill plain 64 12288", "view", **how)
        self.assertEqual(view["total"], 4096)
        self.assertLess(view["free"], 64)
        self.assertTrue(3072 < filled["granted"] < 4096, filled)


class Quotas:
    def test_the_quota_stays_one_when_the_slices_folder_is_deleted(self):
        script = """
            "$0" 'alloc plain 1024' 'sleep 60' | {
                read -r answer; rm -r "$GPUSLICE_SLICE"; "$0" 'fill plain 64 8192'; echo "$answer"
                "$GPUSLICE" stop "$SLICE_NAME"
            }"""
        done = self.sliced("4G", "sh", "-c", script, BUILD / "gpu-client")
        filled, first = map(fields, done.stdout.splitlines())
        self.assertEqual(first["code"], 0, done.stderr)
        self.assertTrue(1024 < filled["granted"] < 2560, (filled, done.stderr))

    @needs("torch")
    def test_pytorch_sees_the_quota_and_survives_a_refusal(self):
        result, errors = self.job("pytorch")
        self.assertEqual(result, {"blocks": 7, "error": "OutOfMemoryError", "after": 4, "total": 8 * GIB})
        self.assertEqual(errors.count("gpuslice: refused 1 GiB"), 1, errors)

    @needs("cupy")
    def test_cupy_sees_the_quota_and_survives_a_refusal(self):
        result, _ = self.job("cupy")
        self.assertEqual(result, {"blocks": 7, "error": "OutOfMemoryError", "after": 4, "total": 8 * GIB})

    @needs("torch", "torchvision", "pynvml")
    def test_the_ledger_follows_nvml_through_training(self):
        for ledger, nvml in self.job("training", "16G")[0]:
            self.assertAlmostEqual(ledger, nvml, delta=nvml / 100)

    @needs("torch")
    def test_a_tensor_passed_between_processes_is_charged_once(self):
        result, _ = self.job("tensor_passing", "4G")
        self.assertEqual((result["mine"], result["theirs"]), (8, 8))
        self.assertLess(result["growth"], 256 * MIB)

    @needs("cuda")
    def test_a_storm_of_signals_fails_and_leaks_nothing(self):
        result, _ = self.job("signal_storm")
        self.assertEqual((result["failures"], result["growth"]), (0, 0))
        self.assertGreater(result["rounds"], 0)

    def test_1000_rounds_by_each_route_end_where_they_began(self):
        for route in ("plain", "pitched", "array", "async", "pool", "managed", "vmm", "mapped", "exported"):
            with self.subTest(route):
                steps = [f"rounds {route} 128 1", "view", f"rounds {route} 128 1000", "view"]
                (_, before, rounds, after), errors = self.client("2G", *steps)
                self.assertEqual((rounds["code"], after["free"]), (0, before["free"]), errors)

    def test_managed_memory_past_the_quota_is_an_ordinary_refusal(self):
        (filled, _, view), _ = self.client("2G", "fill managed 128 4096", "free-all", "view")
        self.assertEqual(filled["code"], self.managed_refusal)
        self.assertGreater(view["free"], 1024)

    def test_nvidia_smi_shows_the_quota(self):
        done = self.sliced(
            "3G", "nvidia-smi", "--query-gpu=memory.total,memory.used", "--format=csv,noheader"
        )
        self.assertEqual(done.stdout.splitlines()[0], "3072 MiB, 0 MiB")

    def test_a_quota_too_small_for_a_context_says_so(self):
        done = self.sliced("64M", BUILD / "gpu-client", "device 0")
        self.assertEqual(done.stdout.strip(), "2")
        self.assertIn("too small for a CUDA context", done.stderr)

    def test_vulkan_is_held(self):
        if not (BUILD / "vulkan-client").exists():
            self.skipTest("built without libvulkan-dev")
        if subprocess.run([BUILD / "vulkan-client"], capture_output=True, check=False).returncode == SKIP:
            self.skipTest("Vulkan has no NVIDIA device")
        done = self.sliced("4G", BUILD / "vulkan-client")
        print(self.id(), done.stdout, done.stderr, flush=True)
        self.assertEqual(done.returncode, 0, done.stderr)
        heap, granted, regained = map(int, done.stdout.split())
        self.assertLessEqual(heap, 4096)
        self.assertTrue(3072 < granted <= 4096)
        self.assertEqual(regained, granted)

    @unittest.skipIf(os.geteuid() != 0, "needs root")
    def test_it_holds_in_a_pid_namespace(self):
        self.assert_fills_quota(wrapper=["unshare", "--pid", "--fork", "--mount-proc"])


class Library(Quotas, Case):
    enforcer = "library"


class Supervisor(Quotas, Case):
    enforcer = "supervisor"

    @unittest.skipIf(os.geteuid() != 0, "the other tests already run as an ordinary user")
    def test_it_holds_for_an_ordinary_user_with_no_environment(self):
        self.assert_fills_quota(
            before=["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"],
            wrapper=["env", "-i", f"LD_LIBRARY_PATH={os.environ.get('LD_LIBRARY_PATH', '')}"],
        )


class SupervisorAlone(Quotas, Case):
    """With no library, every call takes the supervisor's way."""

    enforcer = "supervisor"
    managed_refusal = 999

    def sliced(self, memory, *command, before=()):
        return super().sliced(memory, "env", "-u", "LD_PRELOAD", *command, before=before)


class Guest(Case):
    @needs("jax")
    def test_jax_sizes_its_pool_from_the_quota(self):
        result, _ = self.job("jax")
        self.assertAlmostEqual(result["pool"], 6 * GIB, delta=64 * MIB)
        self.assertLessEqual(result["blocks"], 6)
        self.assertEqual(result["after"], 4)

    @needs("cuda")
    def test_the_library_adds_little_memory_and_one_thread(self):
        bare = json.loads(subprocess.check_output([sys.executable, HERE / "jobs.py", "resident"]))
        for self.enforcer in ("library", "supervisor"):
            sliced, _ = self.job("resident")
            added = sliced["own"] + sliced["anonymous"] - bare["anonymous"]
            print(self.id(), self.enforcer, added, "KiB", flush=True)
            self.assertLess(added, 1024)
            self.assertEqual(sliced["threads"], bare["threads"] + 1)


@unittest.skipUnless(shutil.which("nvidia-cuda-mps-control"), "needs MPS")
class Mps(Case):
    def control(self, line):
        return subprocess.run(
            ["nvidia-cuda-mps-control"],
            input=line,
            env={**os.environ, **self.environment},
            capture_output=True,
            text=True,
            timeout=30,
            check=True,
        ).stdout

    def test_the_quota_holds_under_mps(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.environment = {"CUDA_MPS_PIPE_DIRECTORY": folder.name, "CUDA_MPS_LOG_DIRECTORY": folder.name}
        subprocess.run(["nvidia-cuda-mps-control", "-d"], env={**os.environ, **self.environment}, check=True)
        self.addCleanup(self.control, "quit\n")
        for self.enforcer in ("library", "supervisor"):
            self.assert_fills_quota()
        self.assertTrue(self.control("get_server_list\n").strip(), "the jobs did not use MPS")


def main():
    if not os.path.exists("/dev/nvidiactl"):
        print("skipped: no NVIDIA GPU")
        sys.exit(SKIP)
    outcome = unittest.main(exit=False, verbosity=2).result
    sys.exit(1 if not outcome.wasSuccessful() else SKIP if len(outcome.skipped) == outcome.testsRun else 0)


if __name__ == "__main__":
    main()
