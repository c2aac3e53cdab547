"""What a job is told about the size of its GPU."""

from harness import CARD, CLIENT, CONTEXT, answers, main, under_each_enforcer, under_the_supervisor_alone


@under_the_supervisor_alone
@under_each_enforcer
class View:
    def test_every_query_shows_the_quota_and_the_jobs_own_use(self):
        self.unmanaged().do("alloc plain 10000")
        job = self.job("--memory 8G")
        job.client().do("alloc plain 1000")
        client = job.client()
        client.do("alloc managed 500")
        used = 2 * CONTEXT + 1500
        cuda, nvml = client.do("view"), client.do("nvml 0")
        self.assertEqual((cuda.total, cuda.device_total, cuda.free), (8192, 8192, 8192 - used))
        self.assertEqual((nvml.total, nvml.used, nvml.free), (8192, used, 8192 - used))
        self.assertEqual((nvml.v1_total, nvml.v1_used, nvml.v1_free), (8192, used, 8192 - used))
        self.assertIn(f"{used}MiB / 8192MiB", job.ask("nvidia-smi"))

    def test_what_is_called_free_can_be_allocated(self):
        client = self.job("--memory 8G").client()
        client.do("alloc plain 1001")
        self.assert_room(client, client.do("view").free)

    def test_free_memory_is_never_more_than_the_card_has_free(self):
        client = self.job("--memory 8G").client()
        client.do("device 0")
        self.unmanaged().do(f"alloc plain {CARD - 2 * CONTEXT - 1000}")
        self.assertEqual((client.do("view").free, client.do("nvml 0").free), (1000, 1000))

    def test_a_dead_process_leaves_the_view(self):
        job = self.job("--memory 8G")
        victim, watcher = job.client(), job.client()
        victim.do("alloc plain 1000")
        self.assertEqual(watcher.do("nvml 0").used, CONTEXT + 1000)
        victim.kill()
        self.eventually(lambda: watcher.do("nvml 0").used == 0, "the view is empty")

    def test_looking_creates_no_context(self):
        client = self.job("--memory 8G").client()
        client.do("init")
        self.assertEqual((client.do("nvml 0").used, self.used_on_card()), (0, 0))

    def test_without_a_quota_the_card_is_shown(self):
        self.assertEqual(answers(self.run_sliced("", CLIENT, "view"))[0].total, CARD)


if __name__ == "__main__":
    main()
