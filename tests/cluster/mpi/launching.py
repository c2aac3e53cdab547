"""What the MPI tests share."""

import importlib.util
import json
import os
import shutil
import subprocess
import sys
import types
from pathlib import Path

import harness

HERE = Path(__file__).resolve().parent
REPOSITORY = HERE.parents[2]
PATIENCE = 4 * harness.PATIENCE  # Ranks spin while they wait, on cores that they share.


def skip_all(lack):
    print(f"skipped: needs {lack}; see tests/cluster/mpi/install.sh")
    sys.exit(77)


def program(name):
    places = [os.environ["PATH"], "/usr/sbin", str(REPOSITORY / "build/tools/usr/sbin")]
    return shutil.which(name, path=":".join(places)) or skip_all(name)


def run(command, environment):
    return harness.run(command, environment, PATIENCE)


def ranks_of(result):
    """What rank.py printed."""
    assert result.returncode == 0, result.stdout + result.stderr
    return [types.SimpleNamespace(**account) for account in json.loads(result.stdout)]


def main(*simulator_options):
    """Runs the file under the simulator, in a network that has only loopback."""
    for module in ("mpi4py", "yaml"):
        if not importlib.util.find_spec(module):
            skip_all(f"Python's {module}")
    if "TEST_IS_ISOLATED" in os.environ:
        subprocess.run([program("ip"), "link", "set", "lo", "up"], check=True)
        harness.main(*simulator_options)
    isolation = ["unshare", *(["--map-root-user"] if os.geteuid() else []), "--net"]
    if subprocess.run([*isolation, "true"], check=False).returncode:
        skip_all("a network namespace")
    os.execvpe(
        "unshare", [*isolation, sys.executable, "-B", *sys.argv], os.environ | {"TEST_IS_ISOLATED": "1"}
    )
