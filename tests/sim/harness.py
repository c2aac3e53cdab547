"""What the end-to-end tests share. Each test file runs itself under one simulator.

By hand: TEST_BUILD=build python3 tests/sim/test_quota.py [-k PATTERN]. Sizes are in MiB.
"""

import contextlib
import json
import os
import re
import select
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import types
import unittest
import urllib.request
from pathlib import Path

BUILD = Path(os.environ.get("TEST_BUILD", Path(__file__).parents[2] / "build")).resolve()
GPUSLICE, LIBRARY, SIMULATOR, CLIENT, RAW_CLIENT = (
    str(BUILD / name) for name in ("gpuslice", "libgpuslice.so", "gpuslice-sim", "gpu-client", "raw-client")
)
CARD, CONTEXT = 81920, 518
OUT_OF_MEMORY, RM_NO_MEMORY = 2, 0x51
MAPPING_FAILED = 999  # What CUDA makes of refused managed memory where no library mends the code.
ENFORCERS = ("library", "supervisor")
PATIENCE = 30  # Seconds until something counts as hung. No test measures time.

needs_root = unittest.skipUnless(os.geteuid() == 0, "needs root")
unsanitized = unittest.skipIf(os.environ.get("TEST_SANITIZERS"), "a sanitizer's run time is in the way")


def uuid(index):
    return f"GPU-{f'{0xA0 + index:x}' * 4}-5151-4000-8000-{index:012x}"


def bare_environment(*settings):
    """A prefix that empties the environment of all but what the stand-in driver needs."""
    kept = [
        f"{name}={os.environ[name]}" for name in ("LD_LIBRARY_PATH", "ASAN_OPTIONS") if name in os.environ
    ]
    return ["env", "-i", *kept, *settings]


def as_user(uid):
    return ["setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups"]


def run(command, environment, patience=PATIENCE):
    return subprocess.run(
        command,
        env=environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=patience,
        check=False,
        cwd="/",
    )


def fetch(url, data=None, patience=PATIENCE):
    """Past any proxy that the environment names. With `data` it is a POST."""
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, data, patience) as reply:
        return reply.read().decode()


def fill_up(folder, spare=0):
    """Leaves that many bytes free on the folder's file system."""
    with open(f"{folder}/filler", "ab", buffering=0) as file:
        with contextlib.suppress(OSError):
            while file.write(bytes(4096)):
                pass
        file.truncate(file.tell() - spare)


def parse_answer(line):
    code, *pairs = line.split()
    fields = (pair.split("=") for pair in pairs)
    return types.SimpleNamespace(code=int(code), **{k: int(v) if v.isdigit() else v for k, v in fields})


def answers(result):
    return [parse_answer(line) for line in result.stdout.splitlines()]


def codes(result):
    return [answer.code for answer in answers(result)]


def read_line(stream, describe=str):
    line = b""
    while not line.endswith(b"\n"):
        byte = select.select([stream], [], [], PATIENCE)[0] and stream.read(1)
        if not byte:
            raise AssertionError(f"{'hung' if byte == [] else 'ended'} without an answer\n{describe()}")
        line += byte
    return line.decode()


class Process:
    """A process that a test started, held by a descriptor so that its number cannot be reused."""

    def __init__(self, test, pid):
        self.pid = pid
        self.pidfd = os.pidfd_open(pid)
        test.addCleanup(os.close, self.pidfd)
        test.addCleanup(self.kill)

    def signal(self, number):
        with contextlib.suppress(ProcessLookupError):
            signal.pidfd_send_signal(self.pidfd, number)

    def ends(self, patience=PATIENCE):
        return bool(select.select([self.pidfd], [], [], patience)[0])

    def kill(self):
        self.signal(signal.SIGKILL)
        assert self.ends(), "a killed process lives on"


class Client(Process):
    """gpu-client or raw-client, taking one step at a time."""

    def __init__(self, test, pid, steps, replies, describe):
        super().__init__(test, pid)
        self.steps, self.replies, self.describe = steps, replies, describe

    def send(self, step):
        self.steps.write(f"{step}\n".encode())

    def answer(self):
        return parse_answer(read_line(self.replies, self.describe))

    def attempt(self, step):
        self.send(step)
        return self.answer().code

    def do(self, step):
        self.send(step)
        answer = self.answer()
        assert answer.code == 0, f"'{step}' gave {answer}\n{self.describe()}"
        return answer


class Job:
    """A shell under some prefix, usually `gpuslice run`, in which a test starts clients."""

    def __init__(self, test, prefix, name=None):
        self.test, self.name = test, name
        self.folder = test.new_folder()
        pair = socket.socketpair()
        self.sockets = [end.fileno() for end in pair]
        with pair[0], pair[1], open(self.folder / "errors", "ab") as errors:
            self.popen = subprocess.Popen(
                [*prefix, "sh"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                bufsize=0,
                pass_fds=self.sockets,
                env=test.environment,
                cwd="/",
            )
        test.addCleanup(self.close)

    def errors(self):
        return (self.folder / "errors").read_text()

    def ask(self, line):
        with contextlib.suppress(BrokenPipeError):
            self.popen.stdin.write(f"{line}\n".encode())
        return read_line(self.popen.stdout, self.errors).strip()

    def started(self):
        self.ask("echo")
        return self

    def client(self, *prefix, program=CLIENT):
        folder = self.test.new_folder()
        for name in ("steps", "replies"):
            os.mkfifo(folder / name)
            (folder / name).chmod(0o666)
        pid = self.ask(f"{shlex.join([*prefix, program])} <{folder}/steps >{folder}/replies & echo $!")
        steps = self.test.keep(open(folder / "steps", "wb", buffering=0))
        replies = self.test.keep(open(folder / "replies", "rb", buffering=0))
        return Client(self.test, int(pid), steps, replies, self.errors)

    def finish(self):
        self.popen.stdin.close()
        return self.popen.wait(PATIENCE)

    def close(self):
        self.popen.kill()
        self.finish()
        self.popen.stdout.close()


class Case(unittest.TestCase):
    enforcer = None
    without_library = False
    user = ()

    def setUp(self):
        # Some tests mount over /etc, which is safe only in the simulator's mount namespace.
        self.assertIn("TEST_IS_SIMULATED", os.environ, "run this file as a program")
        self.state = self.new_folder()
        # A keeper may make this again after the clean-up, so it is in what ends with the simulator.
        self.records = self.new_folder(0o1777, parent="/dev")
        self.environment = dict(
            os.environ, GPUSLICE_STATE_DIR=str(self.state), GPUSLICE_HISTORY_DIR=str(self.records)
        )
        self.job_count = 0

    def new_folder(self, mode=0o755, parent=None):
        folder = Path(tempfile.mkdtemp(prefix="gpuslice-test-", dir=parent))
        folder.chmod(mode)
        self.addCleanup(shutil.rmtree, folder, ignore_errors=True)
        return folder

    def keep(self, resource):
        self.addCleanup(resource.close)
        return resource

    def mount(self, kind, target, options):
        """It stays inside the simulator's private mount namespace."""
        if self.command("mount", "-n", "-t", kind, "-o", options, kind, target).returncode != 0:
            self.skipTest(f"cannot mount {kind}")
        self.addCleanup(subprocess.run, ["umount", "-n", "--lazy", target], check=True)

    def arrange(self, name, text=""):
        """The simulator's NVML looks at these files of its private /dev."""
        Path("/dev", name).write_text(text)
        self.addCleanup(Path("/dev", name).unlink)

    def mount_administrators_folder(self):
        layer = self.new_folder()
        (layer / "gpuslice/slice.d").mkdir(parents=True)
        self.mount("overlay", "/etc", f"ro,lowerdir={layer}:/etc")
        self.mount("tmpfs", "/etc/gpuslice/slice.d", "mode=755")

    def share_state_between_users(self):
        if subprocess.run([*as_user(4001), "test", "-x", GPUSLICE], check=False).returncode != 0:
            self.skipTest("other users cannot reach the build folder")
        self.state.chmod(0o1777)

    def command(self, *words, **environment):
        return run(words, self.environment | environment)

    def gpuslice(self, *words, **environment):
        return self.command(*self.user, GPUSLICE, *words, **environment)

    def slicing(self, options):
        choice = ["--enforce", self.enforcer] if self.enforcer else []
        unloading = ["env", "-u", "LD_PRELOAD"] if self.without_library else []
        return [GPUSLICE, "run", *choice, *shlex.split(options), "--", *unloading]

    def run_sliced(self, options, *command, **environment):
        return self.command(*self.user, *self.slicing(options), *command, **environment)

    def launch(self, options, name=None):
        self.job_count += 1
        name = name or f"job{self.job_count}"
        return Job(self, [*self.user, *self.slicing(f"--name {name} {options}")], name)

    def job(self, options, name=None):
        return self.launch(options, name).started()

    def unmanaged(self, *prefix):
        return Job(self, ()).client(*prefix)

    def slices(self):
        result = self.gpuslice("status", "--json")
        self.assert_succeeded(result)
        return {entry["name"]: entry for entry in json.loads(result.stdout)["slices"]}

    def history(self, *words):
        result = self.gpuslice("history", "--json", *words)
        self.assert_succeeded(result)
        return json.loads(result.stdout)["totals" if "--by" in words else "jobs"]

    def used(self, name, gpu=0):
        by_uuid = {entry["uuid"]: entry for entry in self.slices()[name]["gpus"]}
        return by_uuid[uuid(gpu)]["used_bytes"] / 2**20

    def used_on_card(self, gpu=0):
        return answers(self.command(CLIENT, f"nvml {gpu}"))[0].used

    def eventually(self, condition, what):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            self.assertLess(time.monotonic(), deadline, f"it never came true that {what}")
            time.sleep(0.01)

    def assert_succeeded(self, result):
        self.assertEqual(result.returncode, 0, result.stdout + result.stderr)

    def assert_refused(self, result, pattern):
        """gpuslice gave one line of reason, and a command that prints was not run."""
        self.assertEqual((result.returncode, result.stdout), (125, ""), result.stderr)
        self.assertEqual(len(result.stderr.splitlines()), 1, result.stderr)
        self.assertRegex(result.stderr, pattern)

    def assert_room(self, client, size, refusal=OUT_OF_MEMORY):
        """Exactly `size` more can be allocated."""
        self.assertEqual(client.attempt(f"alloc plain {size + 2}"), refusal, f"more than {size} MiB is left")
        client.do(f"free {client.do(f'alloc plain {size}').id}")


def under_each_enforcer(tests):
    """Turns a class of test methods into one test case for each enforcer."""
    for enforcer in ENFORCERS:
        name = f"{tests.__name__}Under{enforcer.title()}"
        case = type(name, (tests, Case), {"enforcer": enforcer, "__module__": tests.__module__})
        setattr(sys.modules[tests.__module__], name, case)
    return tests


def under_the_supervisor_alone(tests):
    """Adds a case with no library, which would otherwise spare most calls their trip to the supervisor."""
    name = f"{tests.__name__}UnderSupervisorAlone"
    fields = {"enforcer": "supervisor", "without_library": True, "__module__": tests.__module__}
    setattr(sys.modules[tests.__module__], name, type(name, (tests, Case), fields))
    return tests


def enter_own_network(ip, *namespaces):
    """Runs the file again where the only network is loopback, and returns there. Skips it if that fails."""
    if "TEST_IS_ISOLATED" in os.environ:
        subprocess.run([ip, "link", "set", "lo", "up"], check=True)
        return
    isolation = ["unshare", *(["--map-root-user"] if os.geteuid() else []), "--net", *namespaces]
    if subprocess.run([*isolation, "true"], check=False).returncode:
        print("skipped: needs a network namespace")
        sys.exit(77)
    command = [*isolation, sys.executable, "-B", *sys.argv]
    os.execvpe("unshare", command, os.environ | {"TEST_IS_ISOLATED": "1"})


def main(*simulator_options):
    if "TEST_IS_SIMULATED" in os.environ:
        unittest.main()
    if subprocess.run([SIMULATOR, "--", "true"], check=False).returncode == 125:
        sys.exit(77)
    inherited = {k: v for k, v in os.environ.items() if not re.match("CUDA_|GPUSLICE_(?!TEST_)", k)}
    command = [SIMULATOR, *simulator_options, "--", sys.executable, "-B", *sys.argv]
    os.execve(SIMULATOR, command, inherited | {"TEST_IS_SIMULATED": "1"})
