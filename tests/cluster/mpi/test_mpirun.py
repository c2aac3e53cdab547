"""Real launchers start ranks on one node with two simulated GPUs."""

import sys

from harness import CARD, CLIENT, CONTEXT, OUT_OF_MEMORY, answers, under_each_enforcer, uuid
from launching import HERE, main, program, ranks_of, run

OPEN_MPI = [
    program("mpirun.openmpi"),
    *"--allow-run-as-root --oversubscribe --bind-to none --mca pml ob1 --mca btl self,vader".split(),
]
MPICH = [program("mpiexec.hydra"), "-launcher", "fork", "-hosts", "127.0.0.1"]


@under_each_enforcer
class Ranks:
    def mpirun(self, count, options, *command, launcher=OPEN_MPI, **environment):
        words = [*launcher, "-np", str(count), *self.slicing(f"--gpus local-rank {options}"), *command]
        return run(words, self.environment | environment)

    def ranks(self, options, *amounts, **environment):
        command = [sys.executable, HERE / "rank.py", CLIENT, *map(str, amounts)]
        return ranks_of(self.mpirun(4, options, *command, **environment))

    def test_each_rank_has_its_own_slice_and_one_is_refused_alone(self):
        ranks = self.ranks("--memory 25%", CARD, 1024)
        self.assertEqual([rank.uuid for rank in ranks], [uuid(0), uuid(1)] * 2)
        self.assertEqual({(rank.devices, rank.total) for rank in ranks}, {(1, CARD // 4)})
        room = CARD // 4 - CONTEXT
        self.assertEqual([(r.code, r.granted) for r in ranks], [(OUT_OF_MEMORY, room), *[(0, 1024)] * 3])
        self.assertEqual({(rank.launch, rank.granted_to_all) for rank in ranks}, {(0, room + 3072)})
        self.assertEqual(self.slices(), {})

    def test_joined_ranks_share_one_quota_on_each_gpu(self):
        ranks = self.ranks("--memory 4G --compute 60 --name ranks --join", 1024, 2048, CARD)
        self.assertEqual([(r.devices, r.uuid) for r in ranks], [(1, uuid(0)), (1, uuid(1))] * 2)
        self.assertEqual(len({rank.environment["GPUSLICE_SLICE"] for rank in ranks}), 1)
        room = 4096 - 2 * CONTEXT
        self.assertEqual([rank.granted for rank in ranks], [1024, 2048, room - 1024, room - 2048])
        self.assertEqual({(rank.launch, rank.granted_to_all) for rank in ranks}, {(0, 2 * room)})

    def test_ranks_keep_to_the_visible_gpus_and_ignore_slurms_rank(self):
        ranks = self.ranks("--memory 2G", 2, CUDA_VISIBLE_DEVICES="1,0", SLURM_LOCALID="0")
        self.assertEqual([rank.uuid for rank in ranks], [uuid(1), uuid(0)] * 2)

    def test_a_rank_that_does_not_fit_ends_the_job_with_the_reason(self):
        result = self.mpirun(3, "--memory 60%", sys.executable, HERE / "rank.py", CLIENT, "2")
        self.assertEqual((result.returncode, result.stdout), (125, ""), result.stderr)
        self.assertRegex(result.stderr, "gpuslice: .*GPU 0.*ask for less")
        self.eventually(lambda: not self.slices(), "the other ranks' slices ended")

    def test_a_slice_around_mpirun_holds_the_ranks_together(self):
        command = [*OPEN_MPI, "-np", "2", sys.executable, HERE / "rank.py", CLIENT, "1024", str(CARD)]
        ranks = ranks_of(run([*self.slicing("--gpus 1 --memory 4G"), *command], self.environment))
        self.assertEqual([rank.granted for rank in ranks], [1024, 3072 - 2 * CONTEXT])

    def test_mpich_gives_a_local_rank_too(self):
        result = self.mpirun(4, "--memory 2G", CLIENT, "view", launcher=MPICH)
        self.assert_succeeded(result)
        views = sorted((view.uuid, view.total) for view in answers(result))
        self.assertEqual(views, [(uuid(0), 2048)] * 2 + [(uuid(1), 2048)] * 2)


if __name__ == "__main__":
    main("--gpus", "2")
