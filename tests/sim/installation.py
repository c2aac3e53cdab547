"""The build installed in a folder of a test's own, where it can be upgraded."""

import os
import subprocess
from pathlib import Path

from harness import BUILD, GPUSLICE

INSTALL = Path(__file__).resolve().parents[2] / "scripts/install.sh"
THIS_RELEASE = subprocess.check_output([GPUSLICE, "--version"], text=True).split()[1]
NEXT_RELEASE = "9" + THIS_RELEASE[1:]


class Installation:
    def __init__(self, test):
        self.prefix = test.new_folder()
        self.library = self.prefix / "lib/libgpuslice.so"
        self.gpuslice = self.program("gpuslice")
        self.install()

    def program(self, name):
        return str(self.prefix / "bin" / name)

    def install(self):
        subprocess.run([INSTALL, BUILD, self.prefix], stdout=subprocess.DEVNULL, check=True)

    def upgrade(self):
        """Replaces every file by dpkg's steps, with a copy that has another release's number in it."""
        for path in [path for path in self.prefix.rglob("*") if path.is_file()]:
            new, backup = Path(f"{path}.dpkg-new"), Path(f"{path}.dpkg-tmp")
            new.write_bytes(path.read_bytes().replace(THIS_RELEASE.encode(), NEXT_RELEASE.encode()))
            new.chmod(path.stat().st_mode)
            os.link(path, backup)
            new.rename(path)
            backup.unlink()


def has_replaced_library(pid):
    lines = [line for line in Path(f"/proc/{pid}/maps").read_text().splitlines() if "libgpuslice" in line]
    assert lines, "the process has no library"
    return lines[0].endswith("deleted)")
