"""Nesting, joining, `set` and `stop`."""

from harness import (
    CLIENT,
    CONTEXT,
    GPUSLICE,
    OUT_OF_MEMORY,
    Case,
    Process,
    bare_environment,
    main,
    under_each_enforcer,
)


def inner(options):
    return [GPUSLICE, "run", *options.split(), "--"]


@under_each_enforcer
class Nesting:
    def test_an_inner_slice_narrows_and_the_parent_is_charged(self):
        job = self.job("--gpus 0 --memory 8G")
        client = job.client(*inner("--name inner --memory 2G"))
        self.assertEqual(client.do("view").total, 2048)
        client.do("alloc plain 1000")
        self.assert_room(client, 1048 - CONTEXT)
        self.assertEqual((self.used("inner"), self.used(job.name)), (CONTEXT + 1000, CONTEXT + 1000))
        self.assert_room(job.client(), 8192 - 1000 - 2 * CONTEXT)

    def test_a_charge_must_fit_every_ancestor(self):
        job = self.job("--gpus 0 --memory 8G")
        client = job.client(*inner("--memory 6G"), *inner("--memory 4G"))
        client.do("device 0")
        job.client().do("alloc plain 6144")
        self.assertEqual(client.do("view").free, 2048 - 2 * CONTEXT)
        self.assert_room(client, 2048 - 2 * CONTEXT)

    def test_an_inner_slice_cannot_widen(self):
        for options in ("--memory 8G", "--memory 8G --oversubscribe", "", "--gpus 1 --memory 8G"):
            with self.subTest(options):
                result = self.run_sliced("--gpus 0 --memory 2G", *inner(options), CLIENT, "alloc plain 4096")
                self.assertIn((result.returncode, result.stdout), [(125, ""), (1, f"{OUT_OF_MEMORY}\n")])

    def test_nesting_too_deep_is_refused_clearly(self):
        result = self.run_sliced("--gpus 0 --memory 2G", *inner("--memory 2G") * 40, "echo", "ran")
        self.assert_refused(result, "nest|deep")

    def test_a_dead_inner_slice_gives_the_parent_its_memory_back(self):
        job = self.job("--gpus 0 --memory 4G")
        client = job.client(*inner("--memory 2G"))
        client.do("alloc plain 1000")
        Process(self, client.do("pid").pid).kill()
        self.assert_room(job.client(), 4096 - CONTEXT)

    def test_a_supervised_inner_slice_is_charged_once(self):
        job = self.job("--gpus 0 --memory 8G")
        client = job.client(*inner("--memory 2G --enforce supervisor"))
        self.assert_room(client, 2048 - CONTEXT)
        self.assertEqual(self.used(job.name), CONTEXT)


class NestingUnderOneSupervisor(Case):
    enforcer = "supervisor"

    def test_an_emptied_environment_stays_in_the_inner_slice(self):
        client = self.job("--gpus 0 --memory 8G").client(
            *inner("--memory 2G"), *bare_environment("CUDA_VISIBLE_DEVICES=0")
        )
        self.assert_room(client, 2048 - CONTEXT)

    def test_an_inner_slice_cannot_choose_a_weaker_enforcer(self):
        result = self.run_sliced("--gpus 0 --memory 8G", *inner("--enforce library"), "echo", "ran")
        self.assert_refused(result, "supervisor")


@under_each_enforcer
class Names:
    def test_a_name_in_use_is_refused_and_free_again_afterwards(self):
        job = self.job("--gpus 0 --memory 2G", "taken")
        self.assert_refused(self.run_sliced("--gpus 0 --memory 2G --name taken", "echo", "ran"), "--join")
        job.finish()
        self.assert_succeeded(self.run_sliced("--gpus 0 --memory 4G --name taken", "true"))

    def test_jobs_that_join_share_one_slice(self):
        jobs = [self.launch("--gpus 0 --memory 60G --join", "ranks") for _ in range(4)]
        for job in jobs[:3]:
            job.client().do("alloc plain 10240")
        self.assertEqual(list(self.slices()), ["ranks"])
        self.assert_room(jobs[3].client(), 30720 - 4 * CONTEXT)

    def test_a_slice_outlives_the_job_that_made_it(self):
        first, second = (self.job("--gpus 0 --memory 2G --join", "ranks") for _ in range(2))
        first.finish()
        self.assert_room(second.client(), 2048 - CONTEXT)
        self.assertIn("ranks", self.slices())

    def test_joining_with_other_limits_is_refused(self):
        self.job("--gpus 0 --memory 2G", "ranks")
        self.assert_refused(
            self.run_sliced("--gpus 0 --memory 4G --name ranks --join", "echo", "ran"), "ranks"
        )


@under_each_enforcer
class Changes:
    def test_raising_a_quota(self):
        client = self.job("--gpus 0 --memory 2G", "live").client()
        self.assert_room(client, 2048 - CONTEXT)
        self.assert_succeeded(self.gpuslice("set", "live", "--memory", "4G"))
        self.assert_room(client, 4096 - CONTEXT)
        self.assertEqual(client.do("view").total, 4096)

    def test_lowering_below_use_keeps_what_is_held_and_refuses_more(self):
        client = self.job("--gpus 0 --memory 4G", "live").client()
        client.do("alloc plain 3000")
        self.assert_succeeded(self.gpuslice("set", "live", "--memory", "2G"))
        self.assertEqual(client.attempt("alloc plain 2"), OUT_OF_MEMORY)
        self.assertEqual((client.do("view").free, self.used("live")), (0, CONTEXT + 3000))
        client.do("free-all")
        self.assert_room(client, 2048 - CONTEXT)

    def test_stop_ends_every_process_of_the_slice_and_no_other(self):
        job, bystander = self.job("--gpus 0 --memory 4G", "doomed"), self.job("--gpus 0 --memory 2G").client()
        working, idle, detached = job.client(), job.client(), job.client()
        nested = job.client(*inner("--memory 2G"))
        working.do("alloc plain 100")
        nested.do("alloc plain 100")
        idle.do("pid")
        daemon = Process(self, detached.do("daemonize").pid)
        self.assert_succeeded(self.gpuslice("stop", "doomed"))
        self.assertEqual([process.ends() for process in (working, idle, nested, daemon)], [True] * 4)
        self.assertNotEqual(job.finish(), 0)
        self.assertNotIn("doomed", self.slices())
        bystander.do("alloc plain 100")

    def test_an_unknown_name(self):
        for verb in (["set", "ghost", "--memory", "2G"], ["stop", "ghost"]):
            self.assert_refused(self.gpuslice(*verb), "ghost")


if __name__ == "__main__":
    main("--gpus", "2")
