"""Under a cap, idleness, resuming and history go by the process."""

import json
import shutil
import signal
import sys
import time
from pathlib import Path

from capping import GPU_CLIENT, STATE, CappedCase, be, make_server
from harness import Process, codes, fill_up, main

setUpModule = make_server
IDLE = "[user *]\nmemory = 8G\nsuspend_when_idle = 1s\n"


def keepers():
    found = []
    for folder in STATE.glob("slice-*"):
        for process in Path("/proc").glob("[0-9]*"):
            try:
                if (process / "cmdline").read_bytes() == f"gpuslice\0users\0keep\0{folder}\0".encode():
                    found.append(int(process.name))
            except OSError:
                continue
    return found


def quota_in(ledger):
    """On the first GPU."""
    with open(ledger, "rb") as file:
        return int.from_bytes(file.read(1064)[1056:], sys.byteorder)


class Idleness(CappedCase):
    def is_suspended(self, client):
        return self.slices().get(f"gpu-client-{client.pid}", {}).get("state") == "suspended"

    def await_suspension(self, client, *busy):
        def look():
            for other in busy:
                other.do("launch 100 1")
            return self.is_suspended(client)

        self.eventually(look, "the idle process is suspended")

    def test_a_forgotten_notebook_is_suspended_while_its_owner_s_other_job_runs(self):
        self.enable(IDLE)
        notebook, training = (self.client_of("alice", holding=size) for size in (5000, 2000))
        self.await_suspension(notebook, training)
        self.assertEqual(self.used("user-alice"), 2000)
        block = training.do("alloc plain 4000").id
        notebook.send("launch 1 1")
        self.eventually(
            lambda: training.do("launch 100 1") and "is suspended, and waits" in notebook.job.errors(),
            "it says why it waits",
        )
        training.do(f"free {block}")
        self.assertEqual(notebook.answer().code, 0)
        self.assertEqual(self.used("user-alice"), 7000)

    def test_a_resume_is_admitted_for_what_the_process_held(self):
        self.enable(IDLE.replace("8G", "70G"))
        notebook = self.client_of("alice", holding=5000)
        self.await_suspension(notebook)
        promised = self.run_of(0, "--memory 78G").started()
        notebook.send("launch 1 1")
        self.eventually(lambda: "left to promise, not 4.88 GiB" in notebook.job.errors(), "it waits for room")
        self.run_of(0, "--memory 74G --wait")
        promised.finish()
        self.assertEqual(notebook.answer().code, 0)

    def test_two_that_do_not_both_fit_the_cap_come_back_one_at_a_time(self):
        self.enable(IDLE)
        clients = []
        for _ in range(2):
            clients.append(
                self.client_of("alice", "env", f"SIM_CHECKPOINT_FOLDER={self.steps}", holding=5000)
            )
            self.await_suspension(clients[-1])
        self.hold("restore")
        clients[0].send("launch 1 1")
        self.reaches("restore")
        clients[1].send("launch 1 1")
        self.eventually(lambda: "waits: the cap of" in clients[1].job.errors(), "the second waits")
        self.release("restore")
        self.assertEqual([client.answer().code for client in clients], [0, 0])
        self.assertEqual(self.slices()["user-alice"]["gpus"][0]["peak_bytes"] >> 20, 5000)

    def test_those_that_wait_to_come_back_count_each_other(self):
        self.enable(IDLE)
        clients = [self.client_of(user, holding=5000) for user in ("alice", "bob")]
        for client in clients:
            self.await_suspension(client)
        self.run_of(0, "--memory 100%").started()
        for client in clients:
            client.send("launch 1 1")
            self.eventually(lambda client=client: "waits" in client.job.errors(), "it queues")
        self.assertIn(f"'gpu-client-{clients[0].pid}' of alice is queued for", clients[1].job.errors())

    def test_a_process_whose_folders_are_deleted_is_still_suspended_and_recorded(self):
        self.enable(IDLE)
        client = self.client_of("alice", holding=1000)
        for _ in range(2):
            self.await_suspension(client)
            for folder in (*STATE.glob("slice-*"), *STATE.glob("user-*")):
                shutil.rmtree(folder, ignore_errors=True)
            self.await_suspension(client)
            self.assertEqual(self.used_on_card(), 0)
            self.assert_works(client)
        client.steps.close()
        self.eventually(lambda: not keepers() and self.history(), "it is recorded")
        records = [(job["exit_status"], job["gpus"][0]["peak_bytes"] >> 20) for job in self.history()]
        self.assertEqual(records, [(0, 1000)])

    def test_a_parent_is_suspended_apart_from_its_child(self):
        self.enable(IDLE)
        script = f"(while echo 'launch 100 1'; do sleep 0.1; done | {GPU_CLIENT} >/dev/null) & exec \"$0\""
        parent = self.client_of(
            "alice", "sh", "-c", script.replace("(while", "exec 3<&0; (while"), holding=3000
        )
        self.eventually(lambda: len(keepers()) == 2, "both use the GPU")
        self.await_suspension(parent)
        (child,) = (p["pid"] for p in self.slices()["user-alice"]["processes"] if p["pid"] != parent.pid)
        Process(self, child)

    def test_an_edit_brings_it_to_running_processes_and_to_runs(self):
        self.enable("[user *]\nmemory = 8G\n")
        client = self.client_of("alice", holding=1000)
        job = self.run_of("alice", "--memory 2G --name run").started()
        job.client(program=GPU_CLIENT).do("alloc plain 100")
        self.write(IDLE)
        self.await_suspension(client)
        self.becomes("run", "suspended")

    def test_a_suspended_process_outlives_its_keeper_and_disable(self):
        self.enable(IDLE)
        client = self.client_of("alice", holding=1000)
        self.await_suspension(client)
        (keeper,) = keepers()
        Process(self, keeper).kill()
        client.do("launch 1 1")
        self.await_suspension(client)
        self.assert_succeeded(self.gpuslice("users", "disable"))
        client.do("launch 1 1")


class Neighbours(CappedCase):
    def test_a_process_outside_run_has_the_library_and_so_leaves_a_share_guaranteed(self):
        self.enable("[user alice]\nmemory = 4G\n")
        self.run_of(0, "--compute 50 --name api").client(program=GPU_CLIENT).do("alloc plain 2")
        for user in ("alice", "bob"):
            self.client_of(user, holding=1000)
            self.assertIs(self.slices()["api"]["gpus"][0]["compute_guaranteed"], True, user)
        self.client_of("carol", "sh", "-c", "exec /opt/gpuslice/bin/raw-client").do("alloc plain 2")
        self.assertIs(self.slices()["api"]["gpus"][0]["compute_guaranteed"], False)


class History(CappedCase):
    def test_each_process_is_recorded_killed_ones_too(self):
        self.enable("[user *]\nmemory = 4G\n")
        self.size_seen_by("carol")
        refused = self.command(
            *be("alice"), GPU_CLIENT, "alloc plain 1000", "launch 1000 50", "alloc plain 5000"
        )
        self.assertEqual(codes(refused), [0, 0, 2])
        killed = self.client_of("bob", holding=2048)
        time.sleep(0.5)
        killed.signal(signal.SIGKILL)
        killed.job.ask("wait; echo")
        self.eventually(lambda: not list(STATE.glob("slice-*")) and not keepers(), "the keepers clear up")
        jobs = json.loads(self.gpuslice("history", "--json", user="carol").stdout)["jobs"]
        self.assertCountEqual([job["user"] for job in jobs], ["alice", "bob"])
        alices, bobs = sorted(jobs, key=lambda job: job["user"])
        self.assertEqual((alices["kind"], alices["exit_status"]), ("process", 1))
        self.assertEqual(alices["command"], f"{GPU_CLIENT} alloc plain 1000 launch 1000 50 alloc plain 5000")
        self.assertEqual([job["gpus"][0]["peak_bytes"] >> 20 for job in (alices, bobs)], [1518, 2048])
        self.assertGreater(alices["gpus"][0]["refusals"], 0)
        self.assertGreater(alices["gpus"][0]["gpu_seconds"], 0)
        self.assertIn(bobs["exit_status"], (137, None))  # Only Linux 6.15 and later tell a stranger.
        self.assertEqual(len(self.history("--by", "user")), 2)

    def test_a_process_that_is_killed_with_its_keeper_is_recorded(self):
        self.enable("[user *]\nmemory = 4G\n")
        client = self.client_of("alice", holding=2048)
        self.eventually(keepers, "it has a keeper")
        client.signal(signal.SIGSTOP)
        Process(self, keepers()[0]).kill()
        client.kill()
        self.assertEqual([(job["user"], job["exit_status"]) for job in self.history()], [("alice", None)])

    def test_the_program_sees_nothing_of_the_keeper(self):
        self.enable("[user *]\nmemory = 4G\n")
        script = """if True:
            import ctypes, os, signal
            signal.signal(signal.SIGCHLD, lambda *_: print("a child has ended"))
            cuda, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
            assert cuda.cuInit(0) == 0
            if os.fork() == 0:
                os._exit(0)
            os.wait()
            assert cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
            print(repr(open(f"/proc/self/task/{os.getpid()}/children").read()))"""
        result = self.command(*be("alice"), sys.executable, "-c", script)
        self.assertEqual((result.stdout, result.stderr), ("a child has ended\n''\n", ""))
        self.eventually(lambda: len(self.history()) == 1, "it is recorded")


class FullFolder(CappedCase):
    def setUp(self):
        super().setUp()
        STATE.mkdir(exist_ok=True)
        self.mount("tmpfs", STATE, "size=8m,mode=1777")

    def test_a_process_without_a_slice_says_so_works_on_and_follows_edits(self):
        self.enable(IDLE)
        self.assert_succeeded(self.command(*be("alice"), GPU_CLIENT, "alloc plain 10"))
        self.eventually(lambda: self.history() and not list(STATE.glob("slice-*")), "its slice has ended")
        for spare in (0, 8 << 10, 32 << 10):
            fill_up(STATE, spare)
            client = self.client_of("alice", holding=1000)
            self.assertEqual(client.do("fill plain 2 1000").granted, 1000)
            self.assertRegex(client.job.errors(), "cannot be suspended.*No space left")
        self.write("[user *]\nmemory = 7G\n")
        # Unlike a look at the card's size, this does not make the process read the file.
        ledger = self.cap_folder("alice") / "ledger"
        self.eventually(lambda: quota_in(ledger) == 7 << 30, "the edit has arrived")

    def test_a_user_without_a_cap_is_refused_nothing(self):
        self.enable("[user alice]\nmemory = 1G\n")
        for user, spare in (("bob", 28 << 10), ("carol", 64 << 10)):
            fill_up(STATE, spare)
            client = self.client_of(user, holding=1000)
            self.assertEqual((client.do("fill plain 2 1000").granted, client.job.errors()), (1000, ""))


if __name__ == "__main__":
    main()
