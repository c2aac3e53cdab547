"""The packages, and a clone of HEAD, in new minimal roots of this machine's distribution.

Neither the checkout nor its build folder can be seen inside one. The scripts beside this file run there.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

from harness import BUILD

HERE = Path(__file__).resolve().parent


def run(*words):
    subprocess.run(words, check=True, stdin=subprocess.DEVNULL)


def distribution():
    """The release of this machine, and the mirror that its apt has that from."""
    release = subprocess.check_output(
        ". /etc/os-release; echo $VERSION_CODENAME", shell=True, text=True
    ).strip()
    query = ["apt-get", "indextargets", "--format", "$(REPO_URI)", f"Release: {release}", "Component: main"]
    mirrors = subprocess.check_output(query, text=True).split()
    assert mirrors, f"apt knows no mirror of {release}; run apt-get update"
    return release, mirrors[0]


class CleanRoots(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        # Mounts are made only in namespaces that have ended by the time this is removed.
        cls.folder = Path(tempfile.mkdtemp(prefix="gpuslice-roots-"))
        cls.addClassCleanup(run, "rm", "-r", "--one-file-system", cls.folder)
        release, mirror = distribution()
        components = "--components=main,universe" if "ubuntu" in mirror else "--components=main"
        debootstrap = ["debootstrap", "--variant=minbase", components, release, cls.folder / "base", mirror]
        run("unshare", "--mount", "--propagation", "private", *debootstrap)
        (cls.folder / "base/etc/hosts").write_text(f"127.0.0.1 localhost {os.uname().nodename}\n")

    def setUp(self):
        self.root = self.folder / self.id()
        run("cp", "-a", self.folder / "base", self.root)

    def run_inside(self, script):
        shutil.copy(HERE / script, self.root)
        run(HERE / "enter.sh", self.root, f"/{script}")

    def test_the_tarball_runs_and_the_debs_install_upgrade_and_go(self):
        simulator = self.root / "opt/simulator"
        shutil.copytree(BUILD / "sim", simulator / "sim")
        for program in ("gpuslice-sim", "gpu-client"):
            shutil.copy(BUILD / program, simulator)
        shutil.copytree(BUILD / "packages", self.root / "opt/packages")
        run("chmod", "-R", "a+rX", self.root / "opt")
        self.run_inside("as_administrator.sh")

    def test_the_readmes_commands_work_in_a_fresh_clone(self):
        run("git", "clone", "--quiet", "--bare", f"file://{HERE.parents[1]}", self.root / "srv/gpuslice.git")
        self.run_inside("as_newcomer.sh")


if __name__ == "__main__":
    os.environ["PATH"] += ":/usr/sbin"
    if os.geteuid() != 0 or not shutil.which("debootstrap") or not Path("/dev/fuse").exists():
        print("This needs root, debootstrap and /dev/fuse.")
        sys.exit(77)
    unittest.main()
