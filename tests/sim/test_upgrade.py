"""The installed files are replaced under running jobs. The rigs of tests/cluster do it under containers."""

import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor

from harness import CONTEXT, GPUSLICE, Case, main, under_each_enforcer
from installation import NEXT_RELEASE, Installation, has_replaced_library

GIB = 1024


class Installed:
    def setUp(self):
        super().setUp()
        self.installation = Installation(self)

    def command(self, *words, **environment):
        return super().command(*self.installed(words), **environment)

    def slicing(self, options):
        return self.installed(super().slicing(options))

    def installed(self, words):
        return [self.installation.gpuslice if word == GPUSLICE else word for word in words]

    def upgrade(self):
        self.installation.upgrade()
        self.assertEqual(self.gpuslice("--version").stdout.split()[1], NEXT_RELEASE)


@under_each_enforcer
class Upgrading(Installed):
    def test_old_and_new_processes_share_one_quota(self):
        job = self.job("--memory 8G")
        old = job.client()
        old.do("alloc plain 4096")
        self.upgrade()
        self.assertEqual(self.used(job.name), 4 * GIB + CONTEXT)
        new = job.client()
        new.do("alloc plain 1024")
        self.assertEqual([has_replaced_library(client.pid) for client in (old, new)], [True, False])
        for client in (old, new):
            self.assert_room(client, 3 * GIB - 2 * CONTEXT)
        old.kill()
        self.assert_room(new, 7 * GIB - CONTEXT)
        new.kill()
        self.assertEqual(job.finish(), 0)
        self.eventually(lambda: not list(self.state.glob("slice*")), "the old keeper clears up")

    def test_the_new_release_counts_changes_joins_and_stops_an_old_slice(self):
        job = self.job("--gpus 0 --memory 60G")
        old = job.client()
        old.do("alloc plain 1024")
        self.upgrade()
        self.assert_refused(self.run_sliced("--memory 21G", "true"), f"'{job.name}' .* has 60 GiB")
        self.assert_succeeded(self.gpuslice("set", job.name, "--memory", "4G"))
        self.assert_room(old, 3 * GIB - CONTEXT)
        joined = self.job("--join", job.name).client()
        self.assert_room(joined, 3 * GIB - 2 * CONTEXT)
        self.assert_succeeded(self.gpuslice("stop", job.name))
        self.assertTrue(old.ends() and joined.ends())

    def test_the_new_release_nests_a_slice_in_an_old_one(self):
        job = self.job("--memory 8G")
        self.upgrade()
        inner = job.client(*self.slicing("--name inner --memory 2G"))
        self.assert_room(inner, 2 * GIB - CONTEXT)
        inner.do("alloc plain 1024")
        self.assertEqual((self.used("inner"), self.used(job.name)), (GIB + CONTEXT, GIB + CONTEXT))

    def test_a_job_that_was_queued_starts_with_its_quota(self):
        holder, queued = self.job("--memory 60G"), self.launch("--memory 40G --wait")
        self.eventually(lambda: "wait" in queued.errors(), "the job says that it waits")
        self.upgrade()
        holder.finish()
        self.assert_room(queued.client(), 40 * GIB - CONTEXT)

    def test_old_and_new_jobs_are_both_paced(self):
        old = self.job("--compute 50", "old").client()
        old.do("init")
        self.upgrade()
        new = self.job("--compute 50", "new").client()

        def are_both_charged():
            for client in (old, new):
                client.do("launch 1000 20")
            return all(entry["gpus"][0]["compute_used_percent"] for entry in self.slices().values())

        self.eventually(are_both_charged, "both are charged for their launches")

    def test_the_doctor_finds_an_old_job_held(self):
        old = self.job("--memory 8G").client()
        old.do("init")
        self.upgrade()
        diagnosis = json.loads(self.gpuslice("doctor", "--pid", str(old.pid), "--prove", "--json").stdout)
        self.assertTrue(diagnosis["proven"], diagnosis)
        self.assertIn("has since been replaced", str(diagnosis["checks"]))


class MakeInstall(Installed, Case):
    def test_the_library_is_never_missing_or_short(self):
        library, done = self.installation.library, threading.Event()
        before = library.stat()

        def watch():
            sizes = set()
            while not done.is_set():
                sizes.add(os.stat(library).st_size)
            return sizes

        with library.open("rb"), ThreadPoolExecutor() as pool:
            sizes = pool.submit(watch)
            try:
                self.installation.install()
            finally:
                done.set()
            self.assertEqual(sizes.result(), {before.st_size})
            self.assertNotEqual(library.stat().st_ino, before.st_ino)


if __name__ == "__main__":
    main()
