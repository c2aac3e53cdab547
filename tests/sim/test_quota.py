"""Every route to GPU memory is charged, refused at the quota and refunded."""

import signal
import time

from harness import (
    CLIENT,
    CONTEXT,
    MAPPING_FAILED,
    OUT_OF_MEMORY,
    SIMULATOR,
    Process,
    answers,
    codes,
    main,
    under_each_enforcer,
    under_the_supervisor_alone,
    unsanitized,
)

QUOTA = 2048
ROOM = QUOTA - CONTEXT
ROUTES = ("plain", "pitched", "array", "async", "pool", "vmm", "mapped", "exported", "managed")


@under_the_supervisor_alone
@under_each_enforcer
class Quota:
    def test_every_route_is_refused_at_the_quota_and_then_refunded(self):
        for route in ROUTES:
            with self.subTest(route):
                steps = [f"fill {route} 64 4096", "alloc plain 64", "free-all", f"alloc plain {ROOM}"]
                result = self.run_sliced("--memory 2G", CLIENT, *steps)
                refusal = MAPPING_FAILED if route == "managed" and self.without_library else OUT_OF_MEMORY
                self.assertEqual(codes(result), [refusal, OUT_OF_MEMORY, 0, 0], result.stderr)
                self.assertEqual(answers(result)[0].granted, ROOM // 64 * 64)

    def test_a_thousand_rounds_end_where_they_began(self):
        for route in ("plain", "async", "mapped", "exported", "managed"):
            with self.subTest(route):
                job = self.job("--memory 2G")
                client = job.client()
                client.do(f"rounds {route} 512 1000")
                self.assertEqual(client.do("view").free, ROOM)
                self.assertEqual(self.used(job.name), CONTEXT)
                self.assert_room(client, ROOM)

    def test_the_ledger_equals_the_drivers_count(self):
        job = self.job("--memory 8G")
        client = job.client()
        for step in ("plain 2.001", "plain 0.004", "plain 0.5", "array 100", "mapped 64", "context 0"):
            client.do(f"alloc {step}")
            self.assertEqual(self.used(job.name), self.used_on_card(), step)

    def test_rounding_up_is_charged(self):
        self.job("--memory 1G").client().attempt("fill plain 2.001 4096")
        self.assertEqual(self.used_on_card(), 1022)

    def test_contexts_are_charged_and_refunded(self):
        client = self.job("--memory 2G").client()
        self.assertEqual([client.attempt("alloc context 0") for _ in range(3)], [0, 0, OUT_OF_MEMORY])
        client.do("free-all")
        self.assert_room(client, ROOM)

    def test_host_memory_is_free(self):
        client = self.job("--memory 2G").client()
        client.do("alloc host 4096")
        client.do("alloc host-vmm 4096")
        self.assert_room(client, ROOM)

    def test_processes_of_a_job_share_the_quota(self):
        job = self.job("--memory 4G")
        job.client().do("alloc plain 2048")
        self.assert_room(job.client(), 2048 - 2 * CONTEXT)

    def test_jobs_do_not_share_a_quota(self):
        small, large = self.job("--memory 2G").client(), self.job("--memory 4G").client()
        small.do(f"alloc plain {ROOM}")
        self.assertEqual(small.attempt("alloc plain 2"), OUT_OF_MEMORY)
        self.assert_room(large, 4096 - CONTEXT)

    def test_one_of_many_racers_wins(self):
        job = self.job("--memory 16G")
        racers = [job.client() for _ in range(8)]
        for racer in racers:
            racer.do("device 0")
        for _ in range(50):
            for racer in racers:
                racer.send("alloc plain 9830")
            self.assertEqual(sorted(racer.answer().code for racer in racers), [0] + [OUT_OF_MEMORY] * 7)
            for racer in racers:
                racer.do("free-all")

    def test_many_processes_start_together(self):
        job = self.job("--memory 40G")
        clients = [job.client() for _ in range(64)]
        for client in clients:
            client.send("device 0")
        self.assertEqual([client.answer().code for client in clients], [0] * 64)
        self.assertEqual(self.used(job.name), 64 * CONTEXT)

    def test_a_killed_process_gives_everything_back(self):
        job = self.job("--memory 2G")
        victim = job.client()
        for route in ("plain", "managed", "exported"):
            victim.do(f"alloc {route} 400")
        victim.kill()
        self.assert_room(job.client(), ROOM)

    def test_a_stopped_process_keeps_its_charge_and_blocks_nobody(self):
        job = self.job("--memory 2G")
        stopped = job.client()
        stopped.do("alloc plain 400")
        stopped.signal(signal.SIGSTOP)
        self.assert_room(job.client(), ROOM - CONTEXT - 400)

    def test_a_forked_child_keeps_the_charge_alive(self):
        job = self.job("--memory 2G")
        parent, other = job.client(), job.client()
        parent.do("alloc plain 400")
        child = Process(self, parent.do("fork").pid)
        parent.kill()
        self.assert_room(other, ROOM - CONTEXT - 400)
        child.kill()
        self.assert_room(other, ROOM)

    def test_exec_gives_everything_back(self):
        client = self.job("--memory 2G").client()
        for route in ("plain", "managed", "exported"):
            client.do(f"alloc {route} 400")
        client.do("exec")
        self.assert_room(client, ROOM)

    def test_cuda_starts_in_the_child_of_a_process_that_used_nvml(self):
        client = self.job("--memory 2G").client()
        client.do("nvml 0")
        Process(self, client.do("daemonize").pid)
        self.assertTrue(client.ends())
        self.assert_room(client, ROOM)
        self.assertEqual((client.do("view").total, client.do("nvml 0").total), (QUOTA, QUOTA))

    def test_closing_inherited_descriptors_changes_nothing(self):
        client = self.job("--memory 2G").client()
        client.do("close-descriptors")
        self.assert_room(client, ROOM)

    def test_processes_killed_while_starting_leave_nothing_behind(self):
        job = self.job("--memory 2G")
        for moment in range(40):
            victim = job.client()
            victim.do("pid")
            victim.send("rounds plain 64 1000")
            time.sleep(moment / 10000)
            victim.kill()
        self.eventually(lambda: self.used(job.name) == 0, "nothing is charged")
        self.assert_room(job.client(), ROOM)

    @unsanitized
    def test_deepbind(self):
        for route in ("plain", "managed"):
            with self.subTest(route):
                steps = ["deepbind", f"fill {route} 64 4096", "free-all", "view"]
                _, filled, _, view = answers(self.run_sliced("--memory 2G", CLIENT, *steps))
                self.assertEqual((filled.granted, view.total, view.free), (ROOM // 64 * 64, QUOTA, ROOM))

    def test_a_refusal_is_explained_once(self):
        result = self.run_sliced("--memory 2G", CLIENT, *["alloc plain 3072"] * 3)
        self.assertEqual(len(result.stderr.splitlines()), 1, result.stderr)
        for figure in (r"3(\.0+)? ?GiB", "518 ?MiB", r"2(\.0+)? ?GiB"):
            self.assertRegex(result.stderr, figure)

    def test_a_job_within_its_quota_hears_nothing(self):
        result = self.run_sliced("--memory 2G", CLIENT, "alloc plain 1024", "view", "free-all")
        self.assertEqual((result.returncode, result.stderr), (0, ""))

    def test_a_quota_too_small_for_a_context_says_so(self):
        result = self.run_sliced("--memory 256M", CLIENT, "device 0")
        self.assertNotEqual(result.returncode, 0)
        self.assertIn("context", result.stderr)

    def test_a_quota_of_the_whole_card_behaves_as_no_quota(self):
        steps = ["alloc plain 90000", "alloc plain 81402", "alloc plain 2", "view"]
        self.assertEqual(
            self.run_sliced("--memory 100%", CLIENT, *steps).stdout, self.command(CLIENT, *steps).stdout
        )

    def test_a_failure_in_the_driver_leaves_no_charge(self):
        client = self.job("--memory 2G").client()
        self.assertEqual(client.attempt("alloc plain 1001"), OUT_OF_MEMORY)
        self.assertEqual(client.attempt("alloc plain 1003"), 304)
        self.assert_room(client, ROOM)

    def test_an_unknown_driver_is_not_left_unlimited(self):
        result = self.command(
            SIMULATOR, "--unknown-driver", "--", *self.slicing("--memory 2G"), CLIENT, "device 0"
        )
        self.assertNotEqual(result.returncode, 0)
        self.assertIn("driver", result.stderr)

    def test_without_nvml_figures_the_quota_holds_or_the_job_is_refused(self):
        sliced = [*self.slicing("--memory 2G"), CLIENT, "alloc plain 4096"]
        result = self.command(SIMULATOR, "--nvml-unsupported", "--", *sliced)
        if result.returncode == 125:
            self.assert_refused(result, "(?i)not supported|memory")
        else:
            self.assertEqual(codes(result), [OUT_OF_MEMORY])


if __name__ == "__main__":
    main("--refuse", "1001", "--fail", "1003")
