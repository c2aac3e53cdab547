"""Four MPI ranks on one real card. Needs PyTorch, mpi4py and the mpirun of the same MPI."""

import json
import os
import shutil
import subprocess
import sys
import unittest

from test_hardware import GIB, GPUSLICE, HERE, main, needs

PATIENCE = 120
SUM = 2048 * (1 + 2 + 3 + 4)
# Variables, since Open MPI 4, Open MPI 5 and MPICH each ignore the others', and refuse the others' flags.
LAUNCHING = {
    "MPIEXEC_TIMEOUT": str(PATIENCE),
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
}


@needs("torch", "mpi4py")
@unittest.skipUnless(shutil.which("mpirun"), "needs mpirun")
class Ranks(unittest.TestCase):
    def ranks(self, *options):
        """Checks what every case has in common, and returns the ranks' quota and the GiB that each took."""
        slicing = [GPUSLICE, "run", "--gpus", "local-rank", *options, "--"]
        # Under `-m mpi4py` an exception ends the job, where it would leave the other ranks waiting.
        rank = [sys.executable, "-m", "mpi4py", HERE / "mpi_rank.py"]
        done = subprocess.run(
            ["mpirun", "-np", "4", *slicing, *rank],
            env=os.environ | LAUNCHING | {"CUDA_VISIBLE_DEVICES": "0"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=PATIENCE + 20,
            check=False,
        )
        print(self.id(), done.stdout, done.stderr[-3000:], flush=True)
        self.assertEqual(done.returncode, 0)
        accounts = json.loads(done.stdout.splitlines()[-1])
        self.assertEqual([(rank["devices"], rank["sums"]) for rank in accounts], [(1, [[SUM], [SUM]])] * 4)
        self.assertEqual(done.stderr.count("gpuslice: refused"), 1)
        [quota] = {rank["quota"] for rank in accounts}
        return quota, [rank["blocks"] for rank in accounts]

    def test_one_rank_is_refused_and_the_others_are_unharmed(self):
        for enforcer in ("auto", "library"):
            with self.subTest(enforcer):
                # A context, cuBLAS and the matrices take 0.5 to 1.5 GiB.
                result = self.ranks("--memory", "4.5G", "--enforce", enforcer)
                self.assertEqual(result, (4.5 * GIB, [1, 3, 1, 1]))

    def test_four_quarters_fit_on_the_card(self):
        quota, blocks = self.ranks("--memory", "25%")
        self.assertTrue(quota - 2 * GIB < blocks.pop(1) * GIB < quota)
        self.assertEqual(blocks, [1, 1, 1])

    def test_joined_ranks_share_one_quota(self):
        quota, blocks = self.ranks("--memory", "12G", "--name", f"ranks-{os.getpid()}", "--join")
        self.assertEqual(quota, 12 * GIB)
        self.assertIn(blocks.pop(1), (7, 8, 9), "four contexts take 2 to 4 GiB")
        self.assertEqual(blocks, [0, 0, 0])


if __name__ == "__main__":
    main()
