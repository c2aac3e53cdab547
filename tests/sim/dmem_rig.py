"""Puts the cgroup stand-in in place of all of /sys, in the simulator's mount namespace."""

import importlib.util
import os
import subprocess
import sys
import time
import unittest
from pathlib import Path

from harness import PATIENCE

CGROUPS = Path("/sys/fs/cgroup")
# Both spellings that NVIDIA's driver is known to use.
NVIDIA_REGIONS = ("nvidia/0000:01:00/vidmem", "nvidia/00000000:02:00.0/vidmem")
GIB = 2**30

needs_standin = unittest.skipUnless(
    os.geteuid() == 0 and importlib.util.find_spec("fusepy"), "needs root and python3-fusepy"
)


def mount_standin(add_cleanup):
    assert "TEST_IS_SIMULATED" in os.environ
    subprocess.run(["mount", "-n", "-t", "tmpfs", "-o", "mode=755", "sys", "/sys"], check=True)
    add_cleanup(subprocess.run, ["umount", "-n", "--lazy", "/sys"], check=True)
    CGROUPS.mkdir(parents=True)
    server = subprocess.Popen([sys.executable, "-B", Path(__file__).with_name("cgroup_standin.py")])
    add_cleanup(server.wait)
    add_cleanup(server.kill)
    deadline = time.monotonic() + PATIENCE
    while not (CGROUPS / ".driver").exists():
        assert server.poll() is None and time.monotonic() < deadline, "the stand-in does not start"
        time.sleep(0.01)


def write(path, text):
    with open(path, "wb", buffering=0) as file:
        file.write(text.encode())


def driver(line):
    write(CGROUPS / ".driver", line)


def amounts(cgroup, file="dmem.max"):
    lines = (line.split() for line in (cgroup / file).read_text().splitlines())
    return {region: int(amount) if amount.isdigit() else amount for region, amount in lines}


def writes():
    return (CGROUPS / ".log").read_text().splitlines()


def charging(region, amount):
    """A shell command that allocates as a driver would, and prints whether it could."""
    return f"echo charge {region} {amount} 2>/dev/null >{CGROUPS}/.driver && echo granted || echo refused"
