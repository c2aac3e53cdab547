"""A rank for test_mpi.py. Rank 1 takes memory until it is refused, and rank 0 prints all accounts."""

import json

import numpy
import torch
from mpi4py import MPI

GIB = 1 << 30
SIDE = 2048
GREEDY_RANK = 1

world = MPI.COMM_WORLD
mine = torch.full((SIDE, SIDE), float(world.rank + 1), device="cuda:0")
ones, product = torch.ones_like(mine), torch.empty_like(mine)
blocks = []


def reduced():
    """The distinct values in a row of the sum of every rank's product. MPI need not know of CUDA."""
    product.zero_()
    torch.mm(mine, ones, out=product)
    row = product[0].cpu().numpy()
    total = numpy.empty_like(row)
    world.Allreduce(row, total)
    return sorted(set(total.tolist()))


def takes_a_block():
    try:
        blocks.append(torch.empty(GIB, dtype=torch.uint8, device="cuda:0"))
    except torch.OutOfMemoryError:
        return False
    return True


quota = torch.cuda.mem_get_info(0)[1]
before = reduced()
while world.rank == GREEDY_RANK and len(blocks) * GIB <= quota and takes_a_block():
    pass
world.Barrier()
after = reduced()
takes_a_block()
account = {
    "devices": torch.cuda.device_count(),
    "quota": quota,
    "sums": [before, after],
    "blocks": len(blocks),
}
accounts = world.gather(account)
world.Barrier()  # No rank gives its memory back before all have asked.
if accounts:
    print(json.dumps(accounts), flush=True)
