"""gpuslice is replaced under a running job, and slurmd is not restarted."""

from harness import CONTEXT, OUT_OF_MEMORY, codes
from installation import Installation, has_replaced_library
from rig import CLIENT, SHARD, SlurmCase, main, start_cluster, start_node


class Upgrade(SlurmCase):
    def test_a_job_keeps_its_limit_and_new_steps_and_jobs_get_theirs(self):
        installation = Installation(self)
        start_cluster(plugin=installation.prefix / "lib/gpuslice/spank_gpuslice.so")
        self.assertTrue(start_node("n1"))
        step = self.step("--gres=shard:1")
        old = step.client(program=CLIENT)
        old.do("alloc plain 4096")
        installation.upgrade()

        new = step.client(program=CLIENT)
        self.assert_room(new, SHARD - 4096 - 2 * CONTEXT)
        self.assertEqual([has_replaced_library(client.pid) for client in (old, new)], [True, False])
        for options, room in (
            (f"--jobid={step.id} --overlap --gres=shard:1", SHARD - 4096 - 3 * CONTEXT),
            ("--gres=shard:2", 2 * SHARD - CONTEXT),
        ):
            result = self.srun(options, CLIENT, f"alloc plain {room + 2}", f"alloc plain {room}")
            self.assertEqual(codes(result), [OUT_OF_MEMORY, 0], result.stderr)
        self.assertEqual(self.used(f"slurm-{step.id}"), 4096 + 2 * CONTEXT)


if __name__ == "__main__":
    main()
