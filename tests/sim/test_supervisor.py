"""The supervisor holds what the library cannot, as root and as an ordinary user."""

import os
import signal
from pathlib import Path

from harness import (
    CLIENT,
    CONTEXT,
    GPUSLICE,
    MAPPING_FAILED,
    RAW_CLIENT,
    RM_NO_MEMORY,
    Case,
    Process,
    answers,
    as_user,
    bare_environment,
    main,
    needs_root,
)

ROOM = 2048 - CONTEXT
TO_REACH_ROOTS_JOBS = 1 << 1 | 1 << 5 | 1 << 19  # CAP_DAC_OVERRIDE, CAP_KILL, CAP_SYS_PTRACE


def status_of(pid):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return {name: value.strip() for name, value in (line.split(":", 1) for line in lines)}


class Supervisor(Case):
    enforcer = "supervisor"

    def supervisor_of(self, job):
        """It is a subreaper, so it becomes the parent of the job's orphans."""
        client = job.client()
        orphan = Process(self, client.do("daemonize").pid)
        self.assertTrue(client.ends())
        parent = int(status_of(orphan.pid)["PPid"])
        self.assertEqual(os.readlink(f"/proc/{parent}/exe"), GPUSLICE)
        orphan.kill()
        return Process(self, parent)

    def test_it_is_the_default(self):
        self.enforcer = None
        job = self.job("--memory 2G")
        self.assertEqual(self.slices()[job.name]["enforcer"], "supervisor")

    def test_a_static_program(self):
        client = self.job("--memory 2G").client(program=RAW_CLIENT)
        self.assert_room(client, 2048, RM_NO_MEMORY)
        self.assertEqual(client.do("view").total, 2048)

    def test_an_emptied_environment(self):
        job = self.job("--memory 4G")
        job.client().do("alloc plain 2048")
        client = job.client(*bare_environment())
        self.assertEqual((client.do("view").total, client.do("nvml 0").total), (4096, 4096))
        self.assert_room(client, 2048 - 2 * CONTEXT)

    def test_managed_memory_without_the_library(self):
        client = self.job("--memory 2G").client(*bare_environment())
        client.do("rounds managed 1024 20")
        client.do("alloc managed 1024")
        self.assertEqual(client.attempt("alloc managed 1024"), MAPPING_FAILED)
        client.do("free-all")
        self.assert_room(client, ROOM)

    def test_status_notices_frees_that_make_no_driver_call(self):
        job = self.job("--memory 2G")
        client = job.client(*bare_environment())
        client.do("alloc managed 512")
        client.do("alloc exported 512")
        client.do("free-all")
        self.eventually(lambda: self.used(job.name) == CONTEXT, "only the context is charged")

    def test_an_edited_environment(self):
        edits = ["GPUSLICE_SLICE=/nowhere", "GPUSLICE_STATE_DIR=/nowhere", "CUDA_DEVICE_MEMORY_LIMIT=80g"]
        for edit in [*edits, "LD_PRELOAD=/"]:
            with self.subTest(edit):
                result = self.run_sliced("--memory 2G", "env", edit, CLIENT, "alloc plain 4096")
                self.assertNotEqual(answers(result)[0].code, 0)

    def test_a_daemon_stays_supervised_after_run_returns(self):
        job = self.job("--memory 2G")
        supervisor = self.supervisor_of(job)
        client = job.client(*bare_environment())
        daemon = Process(self, client.do("daemonize").pid)
        self.assertEqual(job.finish(), 0)
        self.assert_room(client, ROOM)
        self.assertEqual(self.used(job.name), CONTEXT)
        daemon.kill()
        self.assertTrue(supervisor.ends())
        self.assertEqual(self.slices(), {})

    def test_allocations_fail_once_it_is_killed(self):
        job = self.job("--memory 2G")
        supervisor = self.supervisor_of(job)
        clients = [job.client(), job.client(*bare_environment())]
        for client in clients:
            client.do("device 0")
        supervisor.kill()
        self.eventually(lambda: not os.path.exists(f"/proc/{supervisor.pid}"), "the supervisor is reaped")
        for client in clients:
            self.assertNotEqual(client.attempt("alloc plain 64"), 0)
            self.assertNotEqual(client.attempt("alloc managed 64"), 0)

    def test_it_has_no_capability_that_the_driver_honours(self):
        status = status_of(self.supervisor_of(self.job("--memory 2G")).pid)
        self.assertEqual(int(status["CapEff"], 16) & ~TO_REACH_ROOTS_JOBS, 0)

    def test_a_call_stuck_in_the_driver_stalls_nobody_else(self):
        job = self.job("--memory 4G")
        stuck, other = job.client(), job.client()
        self.addCleanup(self.supervisor_of(job).kill)
        stuck.do("device 0")
        stuck.send("alloc plain 1000")
        self.eventually(lambda: self.used(job.name) == CONTEXT + 1000, "the stuck call is under way")
        other.do("rounds plain 64 20")
        self.assertEqual(other.do("view").total, 4096)

    def test_a_storm_of_signals_repeats_no_call(self):
        job = self.job("--memory 2G")
        client = job.client(*bare_environment())
        client.do("storm 200")
        for route in ("plain", "exported", "managed"):
            client.do(f"rounds {route} 512 300")
        self.assertGreater(client.do("storm 0").signals, 0)
        self.assertEqual(self.used_on_card(), CONTEXT)
        self.assert_room(client, ROOM)

    def test_stopping_and_continuing_repeats_no_call(self):
        job = self.job("--memory 2G")
        client = job.client()
        client.send("rounds plain 512 1000")
        for _ in range(500):
            client.signal(signal.SIGSTOP)
            os.sched_yield()
            client.signal(signal.SIGCONT)
        self.assertEqual(client.answer().code, 0)
        self.assertEqual((self.used(job.name), self.used_on_card()), (CONTEXT, CONTEXT))


@needs_root
class SupervisorOfAnOrdinaryUser(Supervisor):
    user = as_user(4001)

    def setUp(self):
        super().setUp()
        self.share_state_between_users()

    def test_a_process_that_cannot_be_read_is_refused_with_the_reason(self):
        job = self.job("--memory 2G")
        client = job.client(*bare_environment())
        client.do("device 0")
        client.do("undumpable")
        self.assertNotEqual(client.attempt("alloc plain 64"), 0)
        self.eventually(lambda: "dumpable" in job.errors(), "the reason is given")


if __name__ == "__main__":
    main("--stall", "1000")
