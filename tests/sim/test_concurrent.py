"""run --concurrent: the life of the MPS server, against a stand-in for its control program."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

from harness import (
    BUILD,
    CARD,
    CLIENT,
    CONTEXT,
    GPUSLICE,
    Case,
    Process,
    codes,
    main,
    read_line,
    unsanitized,
    uuid,
)

STANDIN = BUILD / "mps-standin"
SERVER_MEMORY = 128
PYTHON_JOB = """
import ctypes, os, signal, sys, time
{before}
cuda = ctypes.CDLL("libcuda.so.1")
assert cuda.cuInit(0) == 0
{after}
os.write(1, b"%d\\n" % os.getpid())
while True:
    time.sleep(0.01)
"""
# Says when it runs again after the server has asked for it.
IN_A_CALL = """
os.write(1, b"%d\\n" % os.getpid())
while not os.path.exists(os.environ["MPS_STANDIN"] + "/asked"):
    time.sleep(0.01)
os.write(1, b"ran on\\n")
time.sleep(600)
"""


class MpsCase(Case):
    def setUp(self):
        super().setUp()
        self.standin = self.new_folder()
        (self.standin / "journal").touch()
        self.environment |= {"MPS_STANDIN": str(self.standin), "PATH": f"{STANDIN}:{os.environ['PATH']}"}
        self.addCleanup(self.assert_all_ends)

    def journal(self, start):
        lines = (self.standin / "journal").read_text().splitlines()
        return [line.removeprefix(start).strip() for line in lines if line.startswith(start)]

    def started(self, kind):
        return [int(line.split()[0]) for line in self.journal(kind)]

    def assert_all_ends(self):
        def is_running(pid):
            return (
                subprocess.run(["grep", "-qs", "^State:.[^Z]", f"/proc/{pid}/status"], check=False).returncode
                == 0
            )

        self.eventually(
            lambda: not any(map(is_running, self.started("daemon") + self.started("server"))), "MPS ended"
        )
        self.eventually(lambda: not list(self.state.glob("mps-*")) and not self.slices(), "nothing is left")

    def parent_of(self, pid):
        return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])

    def concurrent(self, options="--gpus 0 --memory 4G", name=None):
        return self.job(f"--concurrent {options}", name)


class Life(MpsCase):
    def test_jobs_that_arrive_together_share_a_server_until_the_last_has_ended(self):
        jobs = [self.launch("--concurrent --gpus 0 --memory 4G") for _ in range(6)]
        self.assertEqual(len({job.ask("echo $CUDA_MPS_PIPE_DIRECTORY") for job in jobs}), 1)
        for job in jobs[:-1]:
            job.finish()
        self.assert_room(jobs[-1].client(), 4096 - CONTEXT)
        self.assertEqual([len(self.journal(kind)) for kind in ("daemon", "server", "quit")], [1, 1, 0])

    def test_the_whole_card_is_free_when_the_last_job_returns(self):
        (self.standin / "busy").touch()
        self.assert_succeeded(self.run_sliced("--concurrent --gpus 0", "true"))
        self.assertEqual((len(self.journal("quit")), self.slices()), (1, {}))
        jobs = json.loads(self.gpuslice("history", "--json").stdout)["jobs"]
        self.assertEqual([job["command"] for job in jobs], ["true"])

    def test_a_job_queues_for_its_servers_room_too(self):
        hogs = [self.job(f"--gpus {index} --memory {CARD - 4096}M") for index in range(2)]
        self.assert_refused(self.run_sliced("--concurrent --gpus 0 --memory 4G", "echo"), "has 128 MiB")
        self.assertIn("MPS server's own memory", self.run_sliced("--concurrent --memory 4G", "echo").stderr)
        job = self.launch("--concurrent --memory 4G --wait")
        self.eventually(lambda: "waiting" in job.errors(), "it queued")
        self.assertEqual(self.started("daemon"), [])
        hogs[0].finish()
        self.assert_room(job.client(), 4096 - CONTEXT)

    def test_a_share_beside_it_is_not_guaranteed(self):
        self.job("--gpus 0 --compute 50", "paced")
        job = self.concurrent()
        self.assertTrue(self.slices()["paced"]["gpus"][0]["compute_guaranteed"])
        job.client().do("alloc plain 2")
        self.assertRegex(self.gpuslice("status").stdout, "(?s)guarantee is off.*concurrent, under MPS")

    def test_jobs_that_follow_each_other_closely_all_have_a_server(self):
        for _ in range(4):
            self.assertEqual(codes(self.run_sliced("--concurrent --gpus 0", CLIENT, "alloc plain 2")), [0])

    def test_each_card_has_its_own_and_no_job_sets_its_defaults(self):
        self.environment["CUDA_MPS_ACTIVE_THREAD_PERCENTAGE"] = "10"
        jobs = [self.concurrent("--memory 60G") for _ in range(2)]
        for index, daemon in enumerate(self.journal("daemon")):
            self.assertIn(f"CUDA_VISIBLE_DEVICES={uuid(index)}", daemon)
            self.assertNotIn("PERCENTAGE", daemon)
        self.assertEqual([job.ask("echo $CUDA_VISIBLE_DEVICES") for job in jobs], ["0", uuid(1)])

    def test_ranks_that_join_land_on_one_card(self):
        ranks = [self.launch("--concurrent --join --memory 4G", "ranks") for _ in range(4)]
        self.assertEqual(len({rank.ask("echo $CUDA_MPS_PIPE_DIRECTORY") for rank in ranks}), 1)
        self.assert_refused(self.run_sliced("--name ranks --join", "echo"), "give both --concurrent")

    def test_it_outlives_a_killed_keeper_as_long_as_the_job_does(self):
        self.enforcer = "library"
        job = self.concurrent()
        client = job.client()
        client.do("alloc plain 2")
        keeper = Process(self, int(job.ask("echo $PPID")))
        keeper.kill()
        job.popen.kill()
        self.assertFalse(Process(self, self.started("daemon")[0]).ends(1))
        job.client().do("alloc plain 2")
        client.kill()

    def test_the_last_job_ends_it_if_its_own_keeper_was_killed(self):
        job = self.concurrent()
        Process(self, self.parent_of(self.started("daemon")[0])).kill()
        job.finish()
        self.assertEqual(len(self.journal("quit")), 1)

    def test_the_next_job_replaces_its_keeper_or_its_daemon(self):
        self.concurrent()
        daemon = self.started("daemon")[0]
        Process(self, self.parent_of(daemon)).kill()
        self.concurrent().client().do("alloc plain 2")
        self.assertEqual(self.started("daemon"), [daemon])
        for pid in (daemon, *self.started("server")):
            Process(self, pid).kill()
        self.concurrent().client().do("alloc plain 2")
        self.assertEqual(len(self.started("daemon")), 2)

    def test_its_memory_is_promised_once(self):
        self.concurrent("--gpus 0 --memory 8G")
        self.concurrent("--gpus 0 --memory 8G")
        (name,) = (name for name in self.slices() if name.startswith("mps-server-"))
        left = CARD - 16384 - SERVER_MEMORY
        self.assert_refused(
            self.run_sliced(f"--gpus 0 --memory {left + 2}M", "echo"), f"'{name}' .* has 128 MiB"
        )
        self.assert_succeeded(self.run_sliced(f"--gpus 0 --memory {left}M", "true"))
        self.assert_refused(self.gpuslice("stop", name), "ends with its last job")

    def test_the_server_is_not_taken_for_a_process_in_no_slice(self):
        steps = self.standin / "steps"
        os.mkfifo(steps)
        self.keep(open(steps, "r+b", buffering=0)).write(b"alloc plain 2\n")
        (self.standin / "server").write_text(f'#!/bin/sh\nexec "{CLIENT}" <"{steps}"\n')
        (self.standin / "server").chmod(0o755)
        self.concurrent()
        self.eventually(lambda: self.used_on_card() > CONTEXT, "the server has its memory")
        self.assertNotIn("In no slice", self.gpuslice("status").stdout)

    def test_slices_inside_use_the_same_and_one_inside_a_plain_slice_has_its_own(self):
        outer = self.concurrent()
        outer.client(GPUSLICE, "run", "--name=inner", "--memory=1G", "--").do("alloc plain 2")
        self.assertTrue(self.slices()["inner"]["concurrent"])
        self.assertEqual(len(self.started("daemon")), 1)
        self.assert_succeeded(
            self.run_sliced("--gpus 0 --memory 4G", GPUSLICE, "run", "--concurrent", CLIENT, "view")
        )
        self.assertEqual(len(self.started("daemon")), 2)


class Refusals(MpsCase):
    def test_what_cannot_be_held(self):
        for options, reason in (
            ("--compute 25", "--compute does not go with --concurrent"),
            ("--priority high", "--priority high, which needs a share, does not go"),
            ("--gpus any:2", "takes one GPU"),
            ("--gpus 0,1", "takes one GPU"),
            ("--memory 100%", "keeps 128 MiB of GPU . for the MPS server"),
        ):
            self.assert_refused(self.run_sliced(f"--concurrent {options}", "echo"), reason)
        self.assert_refused(
            self.run_sliced("--concurrent", "echo", PATH="/none"), "needs nvidia-cuda-mps-control"
        )
        long = self.new_folder() / ("x" * 80)
        long.mkdir()
        self.assert_refused(
            self.run_sliced("--concurrent --gpus 0", "echo", GPUSLICE_STATE_DIR=str(long)), "too long"
        )
        self.assert_succeeded(self.gpuslice("run", "--concurrent", "--dry-run"))
        self.assertEqual(self.started("daemon"), [])

    def test_a_share_cannot_be_added_later(self):
        job = self.concurrent("--priority low", "a")
        self.assert_refused(self.gpuslice("set", "a", "--compute", "10"), "concurrent jobs take none")
        self.assertEqual(job.ask(f"{GPUSLICE} run --compute 10 true; echo $?"), "125")
        self.assert_succeeded(self.gpuslice("set", "a", "--priority", "normal", "--memory", "1G"))

    def test_a_server_that_does_not_start(self):
        (self.standin / "broken").touch()
        self.assert_refused(
            self.run_sliced("--concurrent --gpus 0", "echo"), "Failed to start : operation not supported"
        )

    def test_a_server_that_a_fault_has_stopped(self):
        self.concurrent()
        (self.standin / "fault").touch()
        self.assert_refused(
            self.run_sliced("--concurrent --gpus 0", "echo"), "GPU fault has stopped the MPS server"
        )

    def test_a_process_that_would_run_without_it(self):
        job = self.concurrent()
        self.assertNotEqual(job.client("env", "-u", "CUDA_MPS_PIPE_DIRECTORY").attempt("alloc plain 2"), 0)
        self.assertIn("CUDA_MPS_PIPE_DIRECTORY has been changed", job.errors())
        daemon = self.started("daemon")[0]
        Process(self, daemon).kill()
        self.eventually(lambda: not Path(f"/proc/{daemon}").exists(), "the daemon was reaped")
        self.assertNotEqual(job.client().attempt("alloc plain 2"), 0)
        self.assertIn("daemon has ended", job.errors())

    def test_the_supervisor_names_a_process_that_has_lost_the_library_too(self):
        self.enforcer = "supervisor"
        job = self.concurrent()
        client = job.client("env", "-u", "CUDA_MPS_PIPE_DIRECTORY", "-u", "LD_PRELOAD")
        self.assert_room(client, 4096 - CONTEXT)
        self.eventually(lambda: f"process {client.pid} has lost" in job.errors(), "it was named")


@unsanitized
class Signals(MpsCase):
    def python(self, before="", after="", prefix=()):
        script = PYTHON_JOB.format(before=before, after=after)
        run = subprocess.Popen(
            [*self.slicing("--concurrent --gpus 0 --name a"), *prefix, sys.executable, "-c", script],
            env=self.environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        self.addCleanup(run.communicate)
        self.addCleanup(run.kill)
        return run, Process(self, int(read_line(run.stdout)))

    def assert_taken_out(self, run, client, status):
        self.assertTrue(client.ends())
        self.assertEqual(run.wait(), status)
        self.assertIn(client.pid, self.started("terminated"))
        self.assertEqual(self.journal("too late"), [])

    def test_a_client_is_taken_out_before_a_signal_ends_it(self):
        self.job("--concurrent --gpus 0")
        for how, number, send in (
            ("kill of run", signal.SIGTERM, lambda run, _, number: run.send_signal(number)),
            ("kill -9 of run", signal.SIGKILL, lambda run, _, number: run.send_signal(number)),
            ("kill of the client", signal.SIGTERM, lambda _, client, number: client.signal(number)),
            ("hang-up", signal.SIGHUP, lambda run, _, number: os.killpg(run.pid, number)),
            (
                "Ctrl-C, which Python sends again",
                signal.SIGINT,
                lambda run, _, number: os.killpg(run.pid, number),
            ),
            ("stop", signal.SIGTERM, lambda *_: self.assert_succeeded(self.gpuslice("stop", "a"))),
        ):
            with self.subTest(how):
                run, client = self.python()
                send(run, client, number)
                self.assert_taken_out(run, client, -number)
                self.eventually(lambda: "a" not in self.slices(), "the slice ended")

    def test_a_thread_that_the_server_waits_for_runs_on_and_further_signals_wait_too(self):
        (self.standin / "locked").touch()
        run, client = self.python(after=IN_A_CALL)
        client.signal(signal.SIGTERM)
        client.signal(signal.SIGTERM)
        self.assertEqual(read_line(run.stdout), "ran on\n")
        client.signal(signal.SIGHUP)
        client.signal(signal.SIGTERM)
        (self.standin / "locked").unlink()
        self.assert_taken_out(run, client, -signal.SIGTERM)

    def test_a_signal_is_not_lost_when_the_keeper_never_answers(self):
        _, client = self.python()
        keeper = self.parent_of(*self.started("daemon"))
        os.kill(keeper, signal.SIGSTOP)
        self.addCleanup(os.kill, keeper, signal.SIGCONT)
        client.signal(signal.SIGTERM)
        self.assertTrue(client.ends())

    def test_a_launcher_that_kills_its_worker_has_it_taken_out_first(self):
        job = self.concurrent()
        client = job.client()
        client.do("alloc plain 2")
        self.assertEqual(job.ask(f"kill -9 {client.pid}; wait $!; echo $?"), "137")
        self.assertEqual(self.started("terminated"), [client.pid])

    def test_the_keeper_does_it_for_a_process_without_the_library(self):
        self.enforcer = "supervisor"
        for send in (lambda run: run.terminate(), lambda _: self.gpuslice("stop", "a")):
            run, client = self.python(prefix=("env", "-u", "LD_PRELOAD"))
            send(run)
            self.assert_taken_out(run, client, -signal.SIGTERM)

    def test_a_signal_that_the_job_handles_leaves_it_on_the_gpu(self):
        # The next signal may come while the handler still writes, which print would not survive.
        handler = r"signal.signal(signal.SIGTERM, lambda *_: os.write(1, b'saved\n'))"
        waiter = "signal.pthread_sigmask(signal.SIG_BLOCK, [15]); "
        waiter += "import threading; threading.Thread(target=lambda: "
        waiter += "[print('saved', flush=True) for _ in iter(lambda: signal.sigwait([15]), 0)]).start()"
        for code in ({"before": handler}, {"after": handler}, {"before": waiter}):
            with self.subTest(code):
                run, client = self.python(**code)
                for send in (
                    run.send_signal,
                    client.signal,
                    lambda number, run=run: os.killpg(run.pid, number),
                ):
                    send(signal.SIGTERM)
                    self.assertEqual(read_line(run.stdout), "saved\n")
                self.assertEqual(self.started("terminated"), [])
                client.kill()
                run.wait()

    def test_stop_takes_out_a_client_that_outlasts_the_grace(self):
        run, client = self.python("signal.signal(signal.SIGTERM, signal.SIG_IGN)")
        self.assert_succeeded(self.gpuslice("stop", "a", "--grace", "100ms"))
        self.assert_taken_out(run, client, -signal.SIGKILL)

    def test_other_slices_get_no_handler(self):
        client = self.job("--memory 1G").client()
        client.do("alloc plain 2")
        caught = Path(f"/proc/{client.pid}/status").read_text().partition("SigCgt:")[2].split()[0]
        self.assertFalse(int(caught, 16) >> (signal.SIGTERM - 1) & 1)


if __name__ == "__main__":
    main("--gpus", "2")
