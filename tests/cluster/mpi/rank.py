"""rank.py GPU_CLIENT MIB...: rank N tries for the Nth amount, the last serving for all later ranks.

Ranks take their turns in order and keep what they got. Rank 0 prints every rank's account as JSON.
"""

import json
import os
import socket
import subprocess
import sys

from mpi4py import MPI

world = MPI.COMM_WORLD
program, *amounts = sys.argv[1:]
client = subprocess.Popen([program], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1)


def step(words):
    print(words, file=client.stdin)
    code, *pairs = client.stdout.readline().split()
    return {"code": int(code), **{k: int(v) if v.isdigit() else v for k, v in (p.split("=") for p in pairs)}}


view = step("view")
for turn in range(world.size):
    world.Barrier()
    if turn == world.rank:
        filled = step(f"fill plain 2 {amounts[min(turn, len(amounts) - 1)]}")
accounts = world.gather(
    {
        **view,
        **filled,
        "devices": step("init")["devices"],
        "launch": step("launch 100 10")["code"],
        "granted_to_all": world.allreduce(filled["granted"]),
        "host": socket.gethostname(),
        "environment": dict(os.environ),
    }
)
world.Barrier()
client.communicate()
if accounts:
    print(json.dumps(accounts))
