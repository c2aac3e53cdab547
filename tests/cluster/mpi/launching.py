"""What the MPI tests share."""

import importlib.util
import json
import os
import shutil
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
    harness.enter_own_network(program("ip"))
    harness.main(*simulator_options)
