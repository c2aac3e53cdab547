"""A quota is a promise: what is promised on a card may not exceed it."""

from harness import CONTEXT, GPUSLICE, Case, as_user, main, needs_root, under_each_enforcer


@under_each_enforcer
class Admission:
    def test_four_quarters_fit_and_the_refusal_says_who_holds_what(self):
        jobs = [self.job("--memory 25%") for _ in range(4)]
        result = self.run_sliced("--memory 1G", "echo", "ran")
        self.assertEqual((result.returncode, result.stdout), (125, ""))
        for job in jobs:
            self.assertRegex(result.stderr, f"{job.name}.*20")

    def test_a_promise_ends_with_its_job(self):
        self.job("--memory 80G").finish()
        self.assert_succeeded(self.run_sliced("--memory 80G", "true"))

    def test_a_promise_ends_when_its_job_is_killed(self):
        self.job("--memory 80G").close()
        self.eventually(lambda: self.run_sliced("--memory 80G", "true").returncode == 0, "there is room")

    def test_memory_used_within_a_promise_counts_once(self):
        self.job("--memory 40G").client().do("alloc plain 30000")
        self.assert_succeeded(self.run_sliced("--memory 40G", "true"))

    def test_what_unmanaged_processes_hold_cannot_be_promised(self):
        self.unmanaged().do(f"alloc plain {30720 - CONTEXT}")
        self.assertEqual(self.run_sliced("--memory 51G", "true").returncode, 125)
        self.assert_succeeded(self.run_sliced("--memory 50G", "true"))

    def test_a_slice_without_a_quota_reserves_nothing(self):
        self.job("")
        self.assert_succeeded(self.run_sliced("--memory 80G", "true"))

    def test_an_inner_slice_is_not_promised_twice(self):
        self.assert_succeeded(
            self.run_sliced("--memory 80G", GPUSLICE, "run", "--memory", "60G", "--", "true")
        )

    def test_oversubscribing(self):
        self.job("--memory 60G")
        self.assert_room(self.job("--memory 60G --oversubscribe").client(), 61440 - CONTEXT)

    def test_of_jobs_that_arrive_together_only_those_that_fit_start(self):
        jobs = [self.launch("--memory 30G") for _ in range(8)]
        self.eventually(lambda: sum(job.popen.poll() == 125 for job in jobs) >= 6, "six are refused")
        self.assertEqual(sorted(job.finish() for job in jobs), [0] * 2 + [125] * 6)

    def test_set_cannot_break_a_promise(self):
        self.job("--memory 60G")
        job = self.job("--memory 10G")
        self.assertEqual(self.gpuslice("set", job.name, "--memory", "21G").returncode, 125)
        self.assert_succeeded(self.gpuslice("set", job.name, "--memory", "20G"))


class Waiting(Case):
    def queue(self, memory):
        job = self.launch(f"--memory {memory} --wait")
        self.eventually(lambda: "wait" in job.errors(), "the job says that it waits")
        return job

    def test_jobs_start_in_order_of_arrival(self):
        holder = self.job("--memory 60G", "holder")
        large = self.queue("70G")
        small = self.queue("20G")  # It would fit now, but must not overtake.
        self.assertIn("holder", large.errors())
        holder.finish()
        large.started()
        self.assertEqual(
            [self.slices()[job.name]["state"] == "waiting" for job in (large, small)], [False, True]
        )
        large.finish()
        self.assertEqual(small.started().finish(), 0)

    def test_a_killed_waiter_leaves_the_queue(self):
        self.job("--memory 60G")
        large, small = self.queue("70G"), self.queue("20G")
        large.close()
        self.assertEqual(small.started().finish(), 0)

    def test_waiting_can_time_out(self):
        self.job("--memory 60G")
        result = self.run_sliced("--memory 60G --wait=1s", "echo", "ran")
        self.assertEqual((result.returncode, result.stdout), (125, ""))

    def test_what_can_never_fit_is_not_waited_for(self):
        self.assert_refused(self.run_sliced("--memory 81G --wait", "echo", "ran"), "80")


@needs_root
class SeveralUsers(Case):
    def setUp(self):
        super().setUp()
        self.share_state_between_users()
        self.user = as_user(4001)
        self.theirs = self.job("--memory 60G", "theirs")
        self.user = as_user(4002)

    def test_promises_to_other_users_count(self):
        result = self.run_sliced("--memory 21G", "true")
        self.assertEqual(result.returncode, 125)
        self.assertIn("theirs", result.stderr)
        self.assert_succeeded(self.run_sliced("--memory 20G", "true"))

    def test_names_belong_to_a_user(self):
        self.assert_room(self.job("--memory 2G", "theirs").client(), 2048 - CONTEXT)

    def test_another_users_slice_cannot_be_changed_or_removed(self):
        folder = self.theirs.ask("echo $GPUSLICE_SLICE")
        for attempt in (
            [GPUSLICE, "set", "theirs", "--memory", "1G"],
            [GPUSLICE, "stop", "theirs"],
            ["truncate", "--size=0", f"{folder}/ledger"],
            ["rm", "-rf", folder],
        ):
            self.assertNotEqual(self.command(*self.user, *attempt).returncode, 0, attempt)
        self.assert_room(self.theirs.client(), 61440 - CONTEXT)


if __name__ == "__main__":
    main()
