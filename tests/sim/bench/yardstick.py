"""Stands in for the yardstick: for each limiter, prints the limits that a job is given, and is held to."""

import json
import os
import shlex
import subprocess
import sys
import tempfile

from harness import CLIENT, answers, bare_environment

suite, *limiters = sys.argv[1:]
for name, template in (limiter.split("=", 1) for limiter in limiters):
    prefix = shlex.split(template.format(mib=4096, percent=25, tmp=tempfile.mkdtemp()))
    filling = [*prefix, *bare_environment(), CLIENT, "fill plain 2 8192"]
    [filled] = answers(subprocess.run(filling, capture_output=True, text=True, check=False))
    seen = subprocess.check_output([*prefix, "env"], text=True).splitlines()
    added = sorted({line.split("=")[0] for line in seen} - set(os.environ))
    print(json.dumps([suite, name, filled.granted, "--compute" in prefix, added]))
