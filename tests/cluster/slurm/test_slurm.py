"""Shards are limits, under a real Slurm on a node without dmem."""

import concurrent.futures
import os
import shutil
import signal
import subprocess
from pathlib import Path

import rig
from harness import CARD, CONTEXT, OUT_OF_MEMORY, Process, answers, as_user, codes, fetch, uuid
from interface import SOURCE
from rig import (
    BUILD,
    CLIENT,
    GPUSLICE,
    RAW_CLIENT,
    RIG,
    SHARD,
    USER,
    WITH_DRIVER,
    SlurmCase,
    output,
    wait_for,
)


def setUpModule():
    rig.start_cluster()
    assert rig.start_node("n2"), rig.logs()


def exactly(room):
    """Steps for gpu-client, which give EXACT if `room` MiB can be had and not a block more."""
    return [f"alloc plain {room - CONTEXT + 2}", f"alloc plain {room - CONTEXT}"]


EXACT = [OUT_OF_MEMORY, 0]


class Limits:
    enforcer = None

    @classmethod
    def setUpClass(cls):
        config = "[slurm]\nenforce = library\n" if cls.enforcer == "library" else ""
        assert rig.start_node("n1", config), rig.logs()

    def assert_gets(self, room, options, *prefix, **environment):
        result = self.srun(options, *prefix, CLIENT, *exactly(room), **environment)
        self.assertEqual(codes(result), EXACT, result.stderr)

    def test_two_shards_are_two_slices_and_not_a_block_more(self):
        self.assert_gets(2 * SHARD, "--gres=shard:2")

    def test_root_suspends_a_job_with_its_steps(self):
        job, _ = self.sbatch("--gres=shard:1", "sleep 600")
        name = f"slurm-{job}"
        wait_for(lambda: name in self.slices(), "the job starts")
        client = self.step(f"--jobid={job} --overlap").client(program=CLIENT)
        client.do("alloc plain 100")
        self.assert_succeeded(self.gpuslice("suspend", name))
        self.assertEqual((self.slices()[name]["state"], self.used(name)), ("suspended", 0))
        self.assert_succeeded(self.gpuslice("resume", name))
        self.assert_room(client, SHARD - CONTEXT - 100)

    def test_losing_the_environment_lifts_nothing(self):
        self.assert_gets(SHARD, "--gres=shard:1", "env", "-i", WITH_DRIVER)
        self.assert_gets(SHARD, "--gres=shard:1 --export=NONE", "/usr/bin/env", WITH_DRIVER)

    def test_forged_variables_lift_nothing(self):
        forged = {
            "SLURM_SHARDS_ON_NODE": "99",
            "SLURM_JOB_GPUS": "1",
            "SLURM_STEP_GPUS": "1",
            "SLURMD_NODENAME": "n2",
        }
        forged |= {
            "GPUSLICE_SLICE": "/nowhere",
            "GPUSLICE_STATE_DIR": "/nowhere",
            "LD_PRELOAD": f"{BUILD}/libgpuslice.so",
        }
        self.assert_gets(SHARD, "--gres=shard:1", **forged)

    def test_a_gpu_that_the_job_was_not_given_has_a_quota_of_zero(self):
        result = self.srun("--gres=shard:1", "env", "CUDA_VISIBLE_DEVICES=1", CLIENT, "alloc plain 2")
        self.assertEqual(codes(result), [OUT_OF_MEMORY])
        self.assertRegex(result.stderr, "outside slice 'slurm-.*quota is zero\n")

    def test_the_tasks_of_a_step_share_its_limit(self):
        done = self.new_folder()
        hold = f"(echo alloc plain {SHARD // 2}; while [ $(ls {done} | wc -l) -lt 3 ]; do sleep 0.05; done)"
        script = f"{hold} | {CLIENT} | {{ read code rest; echo $code; touch {done}/$SLURM_PROCID; }}"
        result = self.srun("--gres=shard:1 --ntasks=3", "sh", "-c", script)
        self.assertEqual(sorted(result.stdout.split()), ["0", "2", "2"], result.stderr)

    def test_concurrent_steps_are_limited_inside_their_batch_job(self):
        job, _ = self.sbatch("--gres=shard:3 --ntasks=4", "sleep 600")
        wait_for(lambda: f"slurm-{job}" in self.slices(), "the job starts")
        small, large, whole = (
            self.step(f"--jobid={job} --ntasks=1 --overlap {gres}").client(program=CLIENT)
            for gres in ("--gres=shard:1", "--gres=shard:2", "")
        )
        self.assert_room(small, SHARD - CONTEXT)
        self.assert_room(large, 2 * SHARD - CONTEXT)
        large.do(f"alloc plain {2 * SHARD - CONTEXT}")
        self.assert_room(whole, SHARD - 2 * CONTEXT)
        shown = {
            name: (s["job_id"], s["step_id"], s["parent"], s["enforcer"]) for name, s in self.slices().items()
        }
        steps = {f"slurm-{job}.{step}": (job, step, f"slurm-{job}", self.enforcer) for step in range(3)}
        self.assertEqual(shown, {f"slurm-{job}": (job, None, None, self.enforcer)} | steps)

    def test_a_batch_script_has_the_jobs_limit_and_its_steps_their_own(self):
        def probe(room):
            return " ".join([CLIENT, *(f"'{step}'" for step in exactly(room))])

        script = f"{probe(3 * SHARD)}; export SLURM_SHARDS_ON_NODE=4; srun -Q --gres=shard:1 {probe(SHARD)}; "
        job, printed = self.sbatch(
            "--gres=shard:3",
            f"{script} srun -Q --gres=none env -u CUDA_VISIBLE_DEVICES {CLIENT} 'alloc plain 2'; true",
        )
        self.assertEqual(self.final_state(job), "COMPLETED")
        found = [int(line.split()[0]) for line in printed().splitlines() if line[0].isdigit()]
        self.assertEqual(found, [*EXACT, *EXACT, OUT_OF_MEMORY], printed())

    def test_two_jobs_share_a_card_and_a_third_gets_the_second(self):
        first = self.step("--gres=shard:3")
        self.user = as_user(rig.OTHER_USER)
        second, third = self.step("--gres=shard:1"), self.step("--gres=shard:2")
        for job, gpu, shards in ((first, 0, 3), (second, 0, 1), (third, 1, 2)):
            client = job.client(program=CLIENT)
            self.assert_room(client, shards * SHARD - CONTEXT)
            client.do(f"alloc plain {shards * SHARD - CONTEXT}")
            (shown,) = self.slices()[f"slurm-{job.id}"]["gpus"]
            self.assertEqual(
                [shown[key] for key in ("uuid", "used_bytes", "compute_percent", "burst")],
                [uuid(gpu), shards * SHARD << 20, 25 * shards, True],
            )

    def test_scancel_removes_everything(self):
        for cancel in ([], ["--signal=KILL"]):
            job = self.step("--gres=shard:1")
            job.client(program=CLIENT).do("launch 100 20")
            self.assertTrue(list(rig.STATE.glob("turn-*")), "the share is not being paced")
            output("scancel", *cancel, str(job.id))
            self.assert_nothing_is_left()

    def test_a_killed_keeper_lifts_nothing_and_leaves_nothing(self):
        job = self.step("--gres=shard:1")
        ((keeper, _),) = self.keepers()
        Process(self, keeper).kill()
        self.assertNotEqual(job.client(program=CLIENT).attempt(f"alloc plain {SHARD}"), 0)

    def test_the_history_has_the_job_and_its_steps(self):
        steps = f"srun -n2 sh -c '{CLIENT} \"alloc plain 1024\"; exit $SLURM_PROCID'; srun sh -c 'kill $$'"
        job, _ = self.sbatch("-n2 --gres=shard:1", f"{steps}; exit 3")
        self.final_state(job)
        records = {record["name"]: record for record in self.history("--user", str(USER))}
        found = [records[f"slurm-{job}{step}"] for step in ("", ".0", ".1")]
        self.assertEqual([record["exit_status"] for record in found], [3, 1, 143])
        self.assertEqual([record["nested"] for record in found], [False, True, True])
        self.assertGreaterEqual(found[0]["gpus"][0]["peak_bytes"], (1024 + CONTEXT) << 20)

    def test_a_setuid_program_is_refused_the_gpu(self):
        program = Path(shutil.copy(BUILD / "raw-client-dynamic", RIG / "setuid-client"))
        self.addCleanup(program.unlink)
        self.assertEqual(codes(self.srun("--gres=shard:1", program, "alloc plain 2")), [0])
        program.chmod(0o4755)
        result = self.srun("--gres=shard:1", program, "alloc plain 2")
        self.assertNotIn(0, codes(result))
        self.assertIn("the GPU is refused", result.stderr)

    def test_gpuslice_run_narrows_a_step(self):
        self.assert_gets(SHARD // 2, "--gres=shard:1", GPUSLICE, "run", "--memory", "50%", "--")
        self.assertIn(
            "can only be narrowed",
            self.srun("--gres=shard:1", GPUSLICE, "run", "--memory", "30G", "true").stderr,
        )

    def test_the_doctor_is_content_inside_and_outside(self):
        self.assert_succeeded(self.srun("--gres=shard:1", GPUSLICE, "doctor"))
        client = self.step("--gres=shard:1").client(program=CLIENT)
        client.do("alloc plain 2")
        report = self.command(GPUSLICE, "doctor", "--pid", str(client.pid))
        self.assert_succeeded(report)
        self.assertIn("Slurm (slice 'slurm-", report.stdout)


class UnderTheLibrary(Limits, SlurmCase):
    enforcer = "library"


class UnderTheSupervisor(Limits, SlurmCase):
    enforcer = "supervisor"

    def test_a_step_has_one_supervisor_which_is_the_users_and_holds_static_programs(self):
        script = (
            f"{RAW_CLIENT} 'alloc plain {SHARD + 2}' 'alloc plain 2' | cut -d' ' -f1 | paste -s; sleep 600"
        )
        job, printed = self.sbatch("--gres=shard:1 --ntasks=3", f'srun sh -c "{script}"')
        wait_for(lambda: printed().count("81\t0\n") == 3, "each task is refused and then served")
        keepers = self.keepers()
        self.assertEqual(
            [user for _, user in keepers], [USER] * 2, "one for the batch step, one for the other"
        )
        for pid, _ in keepers:
            with open(f"/proc/{pid}/status") as status:
                self.assertIn(f"CapPrm:\t{0:016}", status.read())
        self.assertEqual(self.slices()[f"slurm-{job}"]["user"], "nobody")

    def test_the_job_keeps_its_files_and_its_setuid_programs(self):
        script = "grep NoNewPrivs /proc/self/status; cat /etc/hostname /etc/hosts /etc/passwd; pwd"
        self.assertEqual(
            self.srun("--gres=shard:1", "sh", "-c", script).stdout, self.command("sh", "-c", script).stdout
        )
        self.assertFalse(os.path.lexists("/etc/gpuslice-slice"))

    def test_whole_gpus_and_jobs_without_one_are_left_alone(self):
        script = f"grep -c gpuslice.so /proc/self/maps; ls -A {rig.STATE}; true"
        for options in ("--gres=gpu:1", ""):
            self.assertEqual(self.srun(options, "sh", "-c", script, SLURM_SHARDS_ON_NODE="1").stdout, "0\n")
        self.assert_gets(CARD, "--gres=gpu:1", SLURM_SHARDS_ON_NODE="1")

    def test_an_interactive_step_has_the_jobs_limit(self):
        step = f"srun -Q --interactive {CLIENT} view"
        result = self.command(*self.user, "salloc", "--quiet", "--gres=shard:3", "sh", "-c", step)
        self.assertEqual(answers(result)[0].total, 3 * SHARD, result.stderr)

    def test_each_node_of_a_job_has_its_own_cards_and_shard_size(self):
        view = f"CUDA_VISIBLE_DEVICES=$((${{SLURMD_NODENAME#n}} * 2 - 2)) {CLIENT} view"
        script = f"srun -w n2 -N1 -n1 sh -c '{view}'; srun -w n1 -N1 -n1 sh -c '{view}'"
        result = self.command(
            *self.user, "salloc", "-Qp", "both", "-N2", "--gres=shard:2", "sh", "-c", script
        )
        self.assertEqual([answer.total for answer in answers(result)], [CARD // 4, CARD // 2], result.stderr)

    def test_so_has_each_part_of_a_heterogeneous_step(self):
        view = f"sh -c 'CUDA_VISIBLE_DEVICES=$((${{SLURMD_NODENAME#n}} * 2 - 2)) {CLIENT} view'"
        script = f"srun -w n2 -N1 {view} : -w n1 -N1 {view}"
        result = self.command(
            *self.user, "salloc", "-Qp", "both", "-N2", "--gres=shard:2", "sh", "-c", script
        )
        totals = sorted(answer.total for answer in answers(result))
        self.assertEqual(totals, [CARD // 4, CARD // 2], result.stderr)

    def test_a_job_may_have_all_the_typed_shards_of_a_card(self):
        job = self.step("-p both -w n2 --gres=shard:big:8")
        (gpu,) = self.slices()[f"slurm-{job.id}"]["gpus"]
        self.assertEqual((gpu["uuid"], gpu["memory_bytes"]), (uuid(2), CARD << 20))

    def test_an_administrators_step_without_an_allocation_is_left_alone(self):
        result = self.command("srun", "--no-allocate", "--nodelist=n1", "echo", "the task ran")
        self.assertEqual(result.stdout, "the task ran\n", result.stderr)

    def test_a_batch_script_without_shards_does_not_depend_on_the_controller(self):
        output("sdiag", "--reset")
        _, printed = self.sbatch("--gres=gpu:1", "sdiag; echo done")
        wait_for(lambda: "done" in printed(), "the job has run")
        self.assertIn("REQUEST_SUBMIT_BATCH_JOB", printed())
        self.assertNotIn("REQUEST_JOB_INFO_SINGLE", printed())

    def test_each_task_of_an_array_is_a_job(self):
        job, printed = self.sbatch("--gres=shard:1 --array=1-3 --open-mode=append", f"{CLIENT} view")
        wait_for(lambda: printed().count(f" total={SHARD}") == 3, f"all of job {job} has run")

    def test_a_stopped_keeper_does_not_hold_up_the_end_of_its_job(self):
        job = self.step("--gres=shard:1")
        Process(self, self.keepers()[0][0]).signal(signal.SIGSTOP)
        self.assertEqual(job.finish(), 0)

    def test_only_slurm_changes_or_ends_its_slices(self):
        job = self.step("--gres=shard:1")
        for words in (["set", f"slurm-{job.id}", "--memory", "80G"], ["stop", f"slurm-{job.id}"]):
            self.assert_refused(self.command(*self.user, GPUSLICE, *words), "is Slurm's.*scancel")

    def test_top_and_the_exporter_show_job_and_step(self):
        job = self.step("--gres=shard:1")
        self.assertIn(f"slurm-{job.id}.0", output(GPUSLICE, "top"))
        exporter = subprocess.Popen(
            [BUILD / "gpuslice-exporter", "--listen", "127.0.0.1:9478"], stderr=subprocess.PIPE
        )
        with exporter:
            exporter.stderr.readline()
            try:
                text = fetch("http://127.0.0.1:9478/metrics")
            finally:
                exporter.kill()
        self.assertRegex(text, f'job_id="{job.id}",step_id="0",gpu_uuid="{uuid(0)}"}} {SHARD << 20}\n')

    def test_fifty_short_jobs_leave_nothing_behind(self):
        def run(_):
            return codes(self.srun("--gres=shard:1", CLIENT, "launch 100 5", f"alloc plain {SHARD}"))

        before = sorted(os.listdir("/run/gpuslice-slurm"))
        with concurrent.futures.ThreadPoolExecutor(8) as pool:
            self.assertEqual(list(pool.map(run, range(50))), [[0, OUT_OF_MEMORY]] * 50)
        self.assert_nothing_is_left()
        self.assertEqual({*os.listdir("/run/gpuslice-slurm")}, {*before})


class Configuration(SlurmCase):
    def limits(self):
        job = self.step("--gres=shard:2")
        (gpu,) = self.slices()[f"slurm-{job.id}"]["gpus"]
        return gpu["memory_bytes"], gpu["compute_percent"], gpu["burst"]

    def test_a_reserve_and_a_fixed_share(self):
        self.assertTrue(
            rig.start_node("n1", '\ufeff[GPU all]\r\nReserve = "4 GB"\r\n[Slurm]\r\ncompute = Fixed\r\n')
        )
        self.assertIn("/run/rig/gpu1: 4 shards of 19 GiB; dmem none", rig.log_of("n1"))
        self.assertEqual(self.limits(), (38 << 30, 50, False))

    def test_the_first_releases_configuration_means_the_same(self):
        self.assertTrue(rig.start_node("n1", (SOURCE / "tests/fixtures/0.1.0/gpuslice.conf").read_text()))
        self.assertIn("/run/rig/gpu1: 4 shards of 15 GiB; dmem excluded", rig.log_of("n1"))
        self.assertEqual(self.limits(), (39 << 30, 50, False))

    def test_a_partition_has_the_priority_that_the_administrator_gave_it(self):
        self.assertTrue(
            rig.start_node("n1", "[partition First]\npriority = HIGH\n[partition both]\npriority=low\n")
        )
        for partition, priority in (("first", "high"), ("both", "low")):
            job = self.step(f"--gres=shard:1 --partition={partition} --nodelist=n1")
            self.assertEqual(self.slices()[f"slurm-{job.id}"]["priority"], priority)

    def test_a_mistake_stops_slurmd_with_its_line(self):
        self.assertFalse(rig.start_node("n1", "[slurm]\ncompute = bursty\n"))
        self.assertIn("gpuslice.conf:2: compute takes burst, fixed or off, not 'bursty'", rig.log_of("n1"))

    def test_an_enforcer_that_does_not_work_fails_the_job_and_not_the_node(self):
        self.assertTrue(rig.start_node("n1", "[slurm]\nenforce = dmem\n"))
        job, printed = self.sbatch("--gres=shard:1", "echo the task ran")
        self.assertEqual(self.final_state(job), "FAILED")
        self.assertRegex(printed(), "the job is refused.*/run/rig/gpu0 has no dmem region")
        self.assertNotIn("the task ran", printed())
        self.assertEqual(output("sinfo", "-hR"), "")

    def test_a_slurmd_that_started_without_the_plugin_is_no_loophole(self):
        self.assertTrue(rig.start_node("n1", "[slurm]\ncompute = off\n"))
        os.unlink("/run/gpuslice-slurm/node-n1")
        self.assertEqual(self.limits(), (2 * SHARD << 20, None, False))

    def test_under_yama_the_library_holds_the_limit(self):
        yama = "mount -n -t tmpfs none /proc/sys/kernel; mkdir /proc/sys/kernel/yama; "
        yama += 'echo 1 >/proc/sys/kernel/yama/ptrace_scope; exec "$@"'
        self.assertTrue(rig.start_node("n1", prefix=["unshare", "--mount", "sh", "-ec", yama, "sh"]))
        job = self.step("--gres=shard:1")
        self.assertEqual(self.slices()[f"slurm-{job.id}"]["enforcer"], "library")
        self.assert_room(job.client("env", "-i", WITH_DRIVER, program=CLIENT), SHARD - CONTEXT)

    def test_mounts_and_libraries_of_the_site_stay_in_a_job(self):
        site = self.new_folder()
        (site / "ld.so.preload").write_text("libm.so.6")
        (site / "issue").write_text("mounted\n")
        mounts = f"mount -n --make-rshared /; mount -n -t overlay -o lowerdir={site}:/etc etc /etc; "
        mounts += f'mount -n --bind {site}/issue /etc/debian_version; exec "$@"'
        self.assertTrue(rig.start_node("n1", prefix=["unshare", "--mount", "sh", "-ec", mounts, "sh"]))
        job = self.step("--gres=shard:1")
        self.assertEqual(job.ask("cat /etc/debian_version"), "mounted")
        self.assertEqual(job.ask("echo $(cat /etc/ld.so.preload)"), f"libm.so.6 {BUILD}/libgpuslice.so")
        self.assertEqual(self.srun("", "cat", "/etc/ld.so.preload").stdout, "libm.so.6")

    def test_a_disused_line_for_the_library_does_not_stand_in_for_it(self):
        site = self.new_folder()
        (site / "ld.so.preload").write_text("# /usr/lib/libgpuslice.so\nlibm.so.6 # for the site\n")
        mounts = f'mount -n -t overlay -o lowerdir={site}:/etc etc /etc; exec "$@"'
        prefix = ["unshare", "--mount", "sh", "-ec", mounts, "sh"]
        self.assertTrue(rig.start_node("n1", "[slurm]\nenforce = library\n", prefix))
        self.assert_room(self.step("--gres=shard:1").client(program=CLIENT), SHARD - CONTEXT)

    def test_the_meter_stays_beside_a_slurm_that_holds_memory(self):
        self.assertTrue(rig.start_node("n1"))
        # This Slurm would not start with the key, so the survey is shown it afterwards.
        newer = self.new_folder()
        (newer / "cgroup.conf").write_text(
            "#ConstrainDeviceMemory=no\n constraindevicememory = YES # new\r\n"
        )
        (newer / "slurmd").write_text(f'#!/bin/sh\nSLURM_CONF={RIG}/slurm.conf exec slurmd "$@"\n')
        (newer / "slurmd").chmod(0o755)
        survey = [BUILD / "gpuslice-slurm", "survey", "--config", newer / "gpuslice.conf"]
        for compute, share in (("burst", (50, True)), ("off", (None, False))):
            (newer / "gpuslice.conf").write_text(f"[slurm]\ncompute = {compute}\n")
            result = self.command(*survey, "--", newer / "slurmd", "-Nn1", SLURM_CONF=f"{newer}/slurm.conf")
            self.assertIn("dmem is left to Slurm", result.stdout)
            self.assertEqual(self.limits(), (2 * SHARD << 20, *share))


class OtherDivisions(SlurmCase):
    @classmethod
    def tearDownClass(cls):
        rig.restart_with()

    def test_counts_that_the_controller_ignores_do_not_oversubscribe_a_card(self):
        uneven = f"n1 Name=shard Count=2 File={RIG}/gpu0\nNodeName=n1 Name=shard Count=6 File={RIG}/gpu1"
        rig.restart_with(("n1 Name=shard Count=8", uneven))
        self.assertIn("warning: Slurm ignores the counts in gres.conf", rig.log_of("n1"))
        for job in [self.step("--gres=shard:2") for _ in range(2)]:
            (gpu,) = self.slices()[f"slurm-{job.id}"]["gpus"]
            self.assertEqual((gpu["uuid"], gpu["memory_bytes"]), (uuid(0), CARD // 2 << 20))

    def test_shards_that_change_under_slurmd_are_never_of_the_old_size(self):
        rig.restart_with()
        rig.write_configuration(
            ("n1 Name=shard Count=8", "n1 Name=shard Count=16"),
            ("shard:8", "shard:16"),
        )
        loads = rig.log_of("n1").count("CPU frequency setting")
        rig.daemons["n1"].send_signal(signal.SIGHUP)
        wait_for(lambda: rig.log_of("n1").count("CPU frequency setting") > loads, "slurmd reconfigures")
        rig.restart_controller()
        wait_for(lambda: output("sinfo", "-hp", "first", "-o", "%T") == "idle", "n1 is idle")
        result = self.srun("--gres=shard:1", CLIENT, "view")
        if rig.release() < (23, 11):
            self.assertRegex(result.stderr, "has 16 shards on n1, and slurmd had 8 .*; restart slurmd")
            self.assertTrue(rig.start_node("n1"))
            result = self.srun("--gres=shard:1", CLIENT, "view")
        self.assertEqual([answer.total for answer in answers(result)], [SHARD // 2], result.stderr)

    def test_a_job_with_shards_on_two_cards(self):
        if rig.release() < (23, 11):
            self.skipTest("needs Slurm 23.11")
        rig.restart_with(("CR_CPU", "CR_CPU,MULTIPLE_SHARING_GRES_PJ"))
        job = self.step("--gres=shard:6")
        limits = [
            (gpu["uuid"], gpu["memory_bytes"] >> 20) for gpu in self.slices()[f"slurm-{job.id}"]["gpus"]
        ]
        self.assertEqual(limits, [(uuid(0), 4 * SHARD), (uuid(1), 2 * SHARD)])


if __name__ == "__main__":
    rig.main()
