"""The podman rig. Each test file runs itself inside isolate.sh, and there under the simulator."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import harness
from harness import BUILD, CLIENT, PATIENCE, RAW_CLIENT, Case, Client, as_user, read_line
from images import glibc_image

REPOSITORY = Path(__file__).resolve().parents[3]
SPECS = Path("/var/run/cdi")
SHARED_STATE = Path("/run/gpuslice")
IMAGE = "localhost/plain"
USER = 4321
PROGRAMS = ("sh", "env", "cat", "ls", "head", "wc", CLIENT, RAW_CLIENT)
CONTAINERS_CONF = f"""
[engine]
runtime_supports_nocgroups = ["crun", "gpuslice-crun"]
runtime_supports_nocgroup = ["crun", "gpuslice-crun"] # as podman 4 spells it
[engine.runtimes]
gpuslice-runc = ["{BUILD}/gpuslice-runtime-runc"]
gpuslice-crun = ["{BUILD}/gpuslice-runtime-crun"]
"""


class Engine:
    """Rootful podman must do without cgroups here, which it allows with crun alone."""

    def __init__(self, runtime, user=None, is_wrapped=False):
        self.user = user
        home = Path(f"/run/home-{runtime}-{user or 0}")
        self.words = [
            *(as_user(user) if user else ()),
            *("env", "-i", "PATH=/usr/sbin:/usr/bin:/sbin:/bin", f"HOME={home}"),
            *([f"XDG_RUNTIME_DIR={home}"] if user else ()),
            *("podman", "--storage-driver=vfs", "--cgroup-manager=cgroupfs", "--events-backend=none"),
            *(
                "--log-level=error",
                f"--runtime={'gpuslice-' * is_wrapped}{runtime}",
            ),
        ]
        self.options = ["--network=none", *(["--cgroups=disabled"] if runtime == "crun" else [])]
        if not home.exists():
            home.mkdir()
            os.chown(home, user or 0, user or 0)
            with tempfile.TemporaryDirectory() as folder:
                os.chmod(folder, 0o755)
                self.load(IMAGE, glibc_image(folder, *PROGRAMS))

    def load(self, name, folder):
        archive = subprocess.check_output(["tar", "-C", folder, "-c", "."])
        subprocess.run(
            [*self.words, "import", "-q", "-", name],
            input=archive,
            stdout=subprocess.PIPE,
            cwd="/",
            check=True,
        )
        return name

    def command(self, verb, devices, *rest):
        named = [f"--device={name if '/' in name else 'gpuslice.local/' + name}" for name in devices.split()]
        return [*self.words, verb, *self.options, *named, *rest]


class Containers(Case):
    runtime, engine_user, is_wrapped = "runc", USER, False

    def setUp(self):
        super().setUp()
        # The tests write to /run and /etc.
        self.assertIn("TEST_IS_ISOLATED", os.environ, "run this file as a program")
        del self.environment["GPUSLICE_STATE_DIR"]
        # It stays mounted when a job outlives the last container.
        self.command("umount", "-n", "--lazy", SHARED_STATE / "turns")
        for folder in (SPECS, SHARED_STATE):
            shutil.rmtree(folder, ignore_errors=True)
        SHARED_STATE.mkdir()
        SHARED_STATE.chmod(0o1777)
        self.engine = self.new_engine()

    def new_engine(self):
        return Engine(self.runtime, self.engine_user, self.is_wrapped)

    def generate(self, *options, config=""):
        path = self.new_folder() / "gpuslice.conf"
        path.write_text(config)
        self.assert_succeeded(self.gpuslice("cdi", "generate", "--config", path, *options))

    def podman(self, *words):
        result = self.command(*self.engine.words, *words)
        self.assert_succeeded(result)
        return result.stdout.strip()

    def contain(self, devices, *command, image=IMAGE, options=()):
        return self.command(*self.engine.command("run", devices, "--rm", *options, image, *command))

    def output_of(self, devices, script, **how):
        result = self.contain(devices, "sh", "-c", script, **how)
        self.assert_succeeded(result)
        return result.stdout

    def launch_container(self, devices, *options, image=IMAGE):
        """Returns a function that waits, and gives a client in the container or else podman's complaint."""
        errors = self.new_folder() / "errors"
        name = errors.parent.name
        script = "echo started; exec /bin/env -i /bin/gpu-client"
        words = self.engine.command(
            "run", devices, "--rm", "-i", "--name", name, *options, image, "sh", "-c", script
        )
        with errors.open("w") as stream:
            podman = subprocess.Popen(
                words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=stream, bufsize=0, cwd="/"
            )
        self.addCleanup(podman.communicate, timeout=PATIENCE)

        def outcome():
            try:
                read_line(podman.stdout)
            except AssertionError:
                podman.wait(PATIENCE)
                return errors.read_text()
            [facts] = json.loads(self.podman("inspect", name))
            client = Client(self, facts["State"]["Pid"], podman.stdin, podman.stdout, errors.read_text)
            client.name = facts["Id"][:12]
            return client

        return outcome

    def container(self, devices, *options, image=IMAGE):
        client = self.launch_container(devices, *options, image=image)()
        self.assertIsInstance(client, Client)
        return client

    def assert_not_started(self, result, pattern):
        """crun does not pass a hook's words on."""
        self.assertEqual((result.returncode != 0, result.stdout), (True, ""), result.stderr)
        self.assertRegex(result.stderr, pattern if self.runtime == "runc" else "hook")


class Rootful(Containers):
    runtime, engine_user = "crun", None


def skip(reason):
    print(f"skipped: {reason}")
    sys.exit(77)


def main():
    if "TEST_IS_ISOLATED" in os.environ:
        user = f"user:x:{USER}:{USER}::/run/home-runc-{USER}:/bin/sh"
        Path("/etc/passwd").write_text(f"root:x:0:0::/root:/bin/sh\n{user}\n")
        Path("/etc/group").write_text(f"root:x:0:\nuser:x:{USER}:\n")
        Path("/etc/containers/containers.conf").write_text(CONTAINERS_CONF)
        for name in ("subuid", "subgid"):
            Path("/etc", name).write_text("user:200000:65536\n")
        harness.main("--gpus", "2")
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    if os.geteuid() != 0 or not all(map(shutil.which, ("podman", "runc", "crun", "newuidmap"))):
        skip("needs root, and what tests/cluster/podman/install.sh installs")
    if subprocess.run([*as_user(USER), "test", "-x", harness.GPUSLICE], check=False).returncode != 0:
        skip("other users cannot reach the build folder")
    isolate = str(Path(__file__).with_name("isolate.sh"))
    if subprocess.run([isolate, "test", "-e", isolate], check=False).returncode != 0:
        skip("needs namespaces, and the source outside the folders that isolate.sh covers, such as /var/tmp")
    os.execve(isolate, [isolate, sys.executable, "-B", *sys.argv], os.environ | {"TEST_IS_ISOLATED": "1"})


def needs_path(path, what):
    return unittest.skipUnless(path.exists(), f"needs {what}")
