"""Shards are limits in the kernel too, under a real Slurm on a stand-in for the dmem controller."""

import re
import unittest

import rig
from dmem_rig import CGROUPS, GIB, NVIDIA_REGIONS, amounts, charging, driver, mount_standin, needs_standin
from rig import BUILD, CLIENT, RIG, SHARD, SlurmCase, output, wait_for

FIRST, SECOND = NVIDIA_REGIONS
SHARD_BYTES = SHARD << 20
PLACE_STEPD = f"""#!/bin/sh -e
PATH=/usr/bin:/bin
mkdir -p {CGROUPS}$1
echo $2 >{CGROUPS}$1/cgroup.procs
echo 0::$1 >{RIG}/cgroup-of-$2
mount -n --bind {RIG}/cgroup-of-$2 /proc/$2/cgroup
"""
# Root there, with every user that the rig needs, but no privilege over the kernel.
IN_USER_NAMESPACE = """
import ctypes, os, sys
ready, go = os.pipe()
if os.fork() == 0:
    os.read(ready, 1)
    for name in ("uid_map", "gid_map"):
        with open(f"/proc/{os.getppid()}/{name}", "w") as map_file:
            map_file.write("0 0 65536")
    os._exit(0)
assert ctypes.CDLL(None).unshare(0x10000000 | 0x20000) == 0  # CLONE_NEWUSER | CLONE_NEWNS
os.write(go, b"!")
os.wait()
os.execvp(sys.argv[1], sys.argv[1:])
"""


@needs_standin
def setUpModule():
    mount_standin(unittest.addModuleCleanup)
    rig.start_cluster("PrologFlags=Contain\n", f"required {BUILD}/step_cgroups.so {RIG}/place-stepd\n")
    (RIG / "place-stepd").write_text(PLACE_STEPD)
    (RIG / "place-stepd").chmod(0o755)


def cgroup_of(job, step=None):
    return CGROUPS / f"slurmstepd.scope/job_{job}" / ("" if step is None else f"step_{step}")


class Dmem(SlurmCase):
    def setUp(self):
        super().setUp()
        for region in NVIDIA_REGIONS:
            driver(f"load {region} {81 * GIB}")
        self.assertTrue(rig.start_node("n1"), rig.logs())

    def test_job_and_step_are_limited_before_the_task_and_other_cards_closed(self):
        self.assertIn(f"/run/rig/gpu0: 4 shards of 20 GiB; dmem usable, {FIRST}", rig.log_of("n1"))
        tries = "; ".join(charging(*request) for request in ((FIRST, SHARD_BYTES), (FIRST, 1), (SECOND, 1)))
        script = f"srun -Q --gres=shard:1 env -i sh -c '{tries}'; "
        script += f"{charging(FIRST, 2 * SHARD_BYTES)}; {charging(FIRST, 1)}"
        job, printed = self.sbatch("--gres=shard:3", script)
        self.assertEqual(self.final_state(job), "COMPLETED")
        self.assertEqual(printed().split(), ["granted", "refused", "refused", "granted", "refused"])
        self.assertEqual(amounts(cgroup_of(job)), {FIRST: 3 * SHARD_BYTES, SECOND: 0})
        self.assertEqual(amounts(cgroup_of(job, 0), "dmem.min"), {FIRST: SHARD_BYTES, SECOND: 0})
        batch_step = 0xFFFFFFFB
        self.assertEqual(amounts(cgroup_of(job, batch_step)), {FIRST: "max", SECOND: "max"})

    def test_the_second_card_has_the_second_region_and_the_meter_stays_on(self):
        self.step("--gres=shard:4")
        job = self.step("--gres=shard:2")
        self.assertEqual(amounts(cgroup_of(job.id)), {FIRST: 0, SECOND: 2 * SHARD_BYTES})
        self.assertEqual(self.slices()[f"slurm-{job.id}.0"]["enforcer"], "dmem")
        self.assertNotEqual(job.client(program=CLIENT).attempt(f"alloc managed {2 * SHARD}"), 0)

    def test_a_job_with_only_its_extern_step_is_limited(self):
        result = self.command(*self.user, "salloc", "--no-shell", "--gres=shard:2")
        job = int(re.search(r"Granted job allocation (\d+)", result.stderr).group(1))
        limits = cgroup_of(job) / "dmem.max"
        wait_for(
            lambda: limits.exists() and amounts(cgroup_of(job))[FIRST] == 2 * SHARD_BYTES, "it is limited"
        )

    def test_a_limit_lost_to_a_driver_reload_is_restored(self):
        job = self.step("--gres=shard:1")
        driver(f"unload {FIRST}")
        driver(f"load {FIRST} {81 * GIB}")
        for cgroup in (cgroup_of(job.id), cgroup_of(job.id, 0)):
            wait_for(lambda cgroup=cgroup: amounts(cgroup)[FIRST] == SHARD_BYTES, "the limit is back")

    def assert_drained(self):
        wait_for(lambda: output("sinfo", "-hp", "first", "-o", "%T") == "drained", "the node is drained")
        reason = output("sinfo", "-hp", "first", "-o", "%E")
        output("scontrol", "update", "nodename=n1", "state=resume")
        self.assertEqual(reason, f"gpuslice: cannot limit dmem region {FIRST} of /run/rig/gpu0")

    def test_a_region_that_has_gone_drains_the_node_and_fails_the_job(self):
        driver(f"unload {FIRST}")
        job, printed = self.sbatch("--gres=shard:1", "echo the task ran")
        self.assertEqual(self.final_state(job), "FAILED")
        self.assertNotIn("the task ran", printed())
        self.assert_drained()

    def test_so_does_a_write_that_changes_nothing(self):
        driver("fault deaf")
        self.addCleanup(driver, "mend")
        result = self.srun("--gres=shard:1 --ntasks=2 --job-name=deaf", "echo", "the task ran")
        self.assertEqual((result.returncode, result.stdout), (1, ""))
        self.assertIn("was set to 20 GiB, but has no limit", result.stderr)
        job = output("squeue", "-h", "--states=all", "--name=deaf", "-o", "%i")
        self.assertEqual(self.final_state(job), "FAILED")
        self.assert_drained()

    def test_a_card_that_is_switched_off_falls_to_the_supervisor(self):
        self.assertTrue(rig.start_node("n1", "[gpu 0]\ndmem = off\n"))
        self.assertIn("/run/rig/gpu0: 4 shards of 20 GiB; dmem excluded", rig.log_of("n1"))
        job = self.step("--gres=shard:1")
        self.assertEqual(self.slices()[f"slurm-{job.id}"]["enforcer"], "supervisor")

    def test_a_user_namespace_skips_dmem_and_says_why(self):
        self.assertTrue(rig.start_node("n1", prefix=["python3", "-c", IN_USER_NAMESPACE]), rig.logs())
        job = self.step("--gres=shard:1")
        self.assertIn("not using dmem: slurmd is in a user namespace", rig.log_of("n1"))
        self.assertNotEqual(job.client(program=CLIENT).attempt(f"alloc plain {SHARD}"), 0)


if __name__ == "__main__":
    rig.main()
