"""suspend and resume by hand, and each reason to refuse."""

import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

from harness import (
    BUILD,
    CARD,
    CONTEXT,
    GPUSLICE,
    PATIENCE,
    RAW_CLIENT,
    as_user,
    main,
    needs_root,
    read_line,
    unsanitized,
)
from suspending import SuspendingCase

EXITING = """
import ctypes, os, sys
cuda, libc = ctypes.CDLL("libcuda.so.1"), ctypes.CDLL(None)
libc.strdup.restype = ctypes.c_void_p
at_exit = lambda function, argument: libc["__cxa_atexit"](function, ctypes.c_void_p(argument), None)
context = ctypes.c_void_p()
at_exit(libc.puts, libc.strdup(b"last handler"))
assert cuda.cuInit(0) == cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
for function in (cuda.cuMemFree_v2, cuda.cuDevicePrimaryCtxRelease_v2, cuda.cuMemFree_v2):
    at_exit(function, 0)
print("ready", flush=True)
sys.stdin.readline()
if not os.fork():
    libc.exit(3)
sys.exit(os.waitstatus_to_exitcode(os.wait()[1]) + 4)
"""


MAPPING = """
import ctypes, mmap, os, sys
cuda, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
assert cuda.cuInit(0) == cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
print("ready", flush=True)
sys.stdin.readline()
own = mmap.mmap(-1, 4096, mmap.MAP_PRIVATE | mmap.MAP_POPULATE)
own[0] = 7
if not os.fork():
    os._exit(own[0])
print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
sys.stdin.readline()
"""


QUERYING = """
import ctypes as c, sys
cuda, context, found = c.CDLL("libcuda.so.1"), c.c_void_p(), c.c_void_p()
assert cuda.cuInit(0) == cuda.cuDevicePrimaryCtxRetain(c.byref(context), 0) == 0
assert cuda.cuGetProcAddress(b"cuStreamIsCapturing", c.byref(found), 12000, 0) == 0
by_dlsym, by_look_up = cuda.cuStreamIsCapturing, c.CFUNCTYPE(c.c_int, c.c_void_p, c.c_void_p)(found.value)
assert cuda.cuCtxSetCurrent(context) == 0
print("ready", flush=True)
for function in (by_dlsym, by_look_up):
    sys.stdin.readline()
    print(function(None, c.byref(c.c_int())), flush=True)
"""


CHILDREN_CALLING = """
import ctypes as c, os, signal, sys
cuda, context, n = c.CDLL("libcuda.so.1"), c.c_void_p(), c.c_int()
assert cuda.cuInit(0) == cuda.cuDevicePrimaryCtxRetain(c.byref(context), 0) == 0
assert cuda.cuCtxSetCurrent(context) == 0
print("ready", flush=True)
sys.stdin.readline()
for call in ("cuCtxSynchronize()", "cuDeviceGetCount(c.byref(n))", "cuStreamIsCapturing(None, c.byref(n))"):
    if not os.fork():
        signal.alarm(20)
        os._exit(eval("cuda." + call))
    print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
"""


FORKING_AT_THE_WORST_TIME = """
import ctypes as c, os, sys, time
cuda, context = c.CDLL("libcuda.so.1"), c.c_void_p()
assert cuda.cuInit(0) == cuda.cuDevicePrimaryCtxRetain(c.byref(context), 0) == 0
adding = c.c_int.in_dll(c.CDLL(None), "adding_exit_handler")
print("ready", flush=True)
while not adding.value:
    time.sleep(0.001)
if not os.fork():
    os._exit(adding.value)
print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
sys.stdin.readline()
"""


class Moves(SuspendingCase):
    def python(self, script, **more):
        """In the slice `a`, once it has printed its first line."""
        command = [*self.slicing("--name a --memory 2G"), sys.executable, "-c", script]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        job = subprocess.Popen(command, env=self.environment, **pipes, **more)
        self.addCleanup(job.__exit__, None, None, None)
        self.addCleanup(job.kill)
        read_line(job.stdout)
        return job

    def test_all_processes_leave_and_come_back_under_their_quota(self):
        for self.enforcer in ("library", "supervisor"):
            name = self.enforcer
            job, first = self.holding("--memory 4G", name, 1000)
            second = job.client()
            second.do("alloc vmm 500")
            before = self.used_on_card()
            for _ in range(2):
                self.suspend(name)
                entry = self.slices()[name]
                self.assertEqual((entry["state"], entry["suspended_by"]), ("suspended", "hand"))
                self.assertEqual(entry["gpus"][0]["suspended_bytes"] >> 20, 1500 + 2 * CONTEXT)
                self.assertEqual((self.used(name), before - self.used_on_card()), (0, 1500 + 2 * CONTEXT))
                self.resume(name)
            self.assertEqual((self.state_of(name), self.used(name)), ("running", 1500 + 2 * CONTEXT))
            self.assert_room(second, 4096 - 1500 - 2 * CONTEXT)
            first.do("free 0")
            self.assertEqual(self.used(name), 500 + 2 * CONTEXT)

    def test_its_room_goes_to_others_and_its_calls_wait(self):
        job, client = self.holding("--memory 60G --compute 80", "a")
        self.suspend("a")
        self.suspend("a")
        self.assertIn("suspended by hand", self.gpuslice("status").stdout)
        if (top := BUILD / "gpuslice-top").exists():
            self.assertRegex(self.command(top).stdout, "(?s) 0 B promised.*suspended by hand, with 618 MiB")
        if (exporter := BUILD / "gpuslice-exporter").exists():
            metrics = self.command(exporter, "--once").stdout
            self.assertRegex(metrics, f'(?s)state="suspended"}} 1\n.*suspended_bytes{{[^}}]*}} {618 << 20}\n')
        other = self.job("--memory 100% --compute 100", "b")
        newcomer = job.client()
        client.send("free 0")
        newcomer.send("alloc plain 10")
        self.eventually(lambda: job.errors().count("gpuslice resume brings it back") == 2, "both say so")
        self.assert_refused(self.gpuslice("resume", "a"), "'b' of .* has .*--wait")
        self.assert_refused(self.gpuslice("resume", "a", "--wait=0"), "'b' of")
        self.assert_waits(client)
        waiter = self.in_background("resume", "a", "--wait")
        self.assertIn("waiting", waiter.stderr.readline())
        other.finish()
        self.assertEqual((waiter.wait(PATIENCE), client.answer().code, newcomer.answer().code), (0, 0, 0))
        self.assert_refused(self.run_sliced("--memory 30G", "echo"), "'a' of .* has 60 GiB")
        self.resume("a")

    def test_resume_needs_the_quota_as_it_is_now(self):
        _, client = self.holding("--memory 4G", "a", 2000)
        self.suspend("a")
        self.assert_succeeded(self.gpuslice("set", "a", "--memory", "2G"))
        self.assert_refused(self.gpuslice("resume", "a"), "needs 2.45 GiB.*leaves 2 GiB.*gpuslice set")
        self.job("--memory 70G", "b")
        self.assert_succeeded(self.gpuslice("set", "a", "--memory", "20G"))
        waiter = self.in_background("resume", "a", "--wait")
        self.assertIn("not 20 GiB", waiter.stderr.readline())
        self.assert_succeeded(self.gpuslice("set", "a", "--memory", "3G"))
        self.assertEqual(waiter.wait(PATIENCE), 0)
        self.assert_room(client, 3072 - 2000 - CONTEXT)

    def test_a_slice_without_a_quota_needs_what_it_held_to_be_free(self):
        _, client = self.holding("", "a", 30000)
        self.suspend("a")
        outsider = self.unmanaged()
        outsider.do("alloc plain 60000")
        self.assert_refused(self.gpuslice("resume", "a"), "unmanaged processes hold")
        outsider.do("free 0")
        self.resume("a")
        self.assert_works(client)

    def test_a_slice_takes_those_inside_it_along(self):
        outer = self.job("--memory 4G", "outer")
        inner = outer.client(*self.slicing("--name inner --memory 2G"))
        inner.do("alloc plain 1000")
        self.suspend("outer")
        self.assertEqual(self.used("inner"), 0)
        self.assert_refused(self.gpuslice("suspend", "inner"), "'outer' around it is suspended")
        self.resume("outer")
        self.suspend("inner")
        sibling = outer.client()
        sibling.do("alloc plain 3000")
        self.assert_refused(self.gpuslice("resume", "inner"), "quota of slice 'outer'")
        sibling.do("free 0")
        self.resume("inner")
        self.assert_works(inner)

    @unsanitized
    def test_a_suspended_job_forks_and_exits_with_its_handlers_run(self):
        job = self.python(EXITING)
        self.suspend("a")
        output = job.communicate(b"\n", PATIENCE)[0]
        self.assertEqual((job.returncode, output), (7, b"last handler\n" * 2))

    @unsanitized
    def test_the_child_of_a_suspended_job_gets_an_error_from_the_driver_and_never_waits(self):
        job = self.python(CHILDREN_CALLING)
        self.suspend("a")
        self.assertEqual(job.communicate(b"\n", PATIENCE)[0].split(), [b"4"] * 3)

    @unsanitized
    def test_no_child_is_born_while_a_suspension_has_the_lock_for_exit_handlers(self):
        self.environment["LD_PRELOAD"] = str(BUILD / "libslow-exit-handlers.so")
        job = self.python(FORKING_AT_THE_WORST_TIME)
        self.suspend("a")
        self.assertEqual(read_line(job.stdout), "0\n")

    @unsanitized
    def test_what_the_job_maps_during_a_checkpoint_reaches_its_children(self):
        job = self.python(MAPPING)
        self.hold("checkpoint")
        self.in_background("suspend", "a")
        self.reaches("checkpoint")
        job.stdin.write(b"\n")
        self.assertEqual(read_line(job.stdout), "7\n")
        self.release("checkpoint")

    @unsanitized
    def test_a_query_that_has_no_wrapper_waits_too(self):
        job = self.python(QUERYING, stderr=subprocess.PIPE)
        for _ in range(2):
            self.suspend("a")
            job.stdin.write(b"\n")
            self.assertIn("is suspended, and waits", read_line(job.stderr))
            self.resume("a")
            self.assertEqual(read_line(job.stdout), "0\n")

    def test_a_slice_comes_back_into_a_pool_that_was_lowered_below_its_quota(self):
        pool = self.job("--memory 8G --pool", "pool")
        client = pool.client(*self.slicing("--name a --memory 6G"))
        client.do("alloc plain 100")
        self.suspend("a")
        self.assert_succeeded(self.gpuslice("set", "pool", "--memory", "2G"))
        self.resume("a")
        self.assert_room(client, 2048 - 100 - CONTEXT)

    def test_stop_resumes_first_where_there_is_room(self):
        for name, rival in (("saves", "1G"), ("cannot", "100%")):
            _, client = self.holding("--memory 2G", name)
            self.suspend(name)
            other = self.job(f"--memory {rival}")
            self.hold("unlock")
            stop = self.in_background("stop", name)
            if name == "saves":
                self.reaches("unlock")
                self.assertEqual(self.used(name), 100 + CONTEXT)
            self.release("unlock")
            self.assertEqual(stop.wait(PATIENCE), 0)
            self.assertEqual("cannot save" in stop.stderr.read(), name == "cannot")
            self.assertTrue(client.ends())
            other.finish()

    def test_stop_resumes_the_slices_inside_too(self):
        inner = (*self.slicing("--name middle --memory 4G"), *self.slicing("--name inner --memory 2G"))
        _, client = self.holding("--memory 8G", "outer", 100, *inner)
        for name in ("inner", "middle", "outer"):
            self.suspend(name)
        self.hold("unlock")
        stop = self.in_background("stop", "outer")
        self.reaches("unlock")
        self.assertEqual(self.used("inner"), 100 + CONTEXT)
        self.release("unlock")
        self.assertEqual((stop.wait(PATIENCE), stop.stderr.read()), (0, ""))
        self.assertTrue(client.ends())

    def test_a_long_move_shows_progress_on_a_terminal(self):
        self.holding("--memory 2G", "a")
        self.hold("checkpoint")
        ours, theirs = pty.openpty()
        with subprocess.Popen([GPUSLICE, "suspend", "a"], env=self.environment, stderr=theirs) as command:
            os.close(theirs)
            self.assertRegex(os.read(ours, 200).decode(), "moving to host memory: .* of 618 MiB")
            self.release("checkpoint")
        os.close(ours)
        self.assertEqual(command.returncode, 0)

    @needs_root
    def test_the_owner_and_root_may_and_nobody_else(self):
        self.share_state_between_users()
        self.user = as_user(4001)
        _, client = self.holding("--memory 2G", "a")
        self.suspend("a")
        self.user = as_user(4002)
        self.assertEqual(self.state_of("a"), "suspended")
        self.assert_refused(self.gpuslice("resume", "a"), "only they or root")
        self.job(f"--memory {CARD // 2}M")
        self.user = ()
        self.assert_succeeded(self.gpuslice("resume", "a", "--user", "4001"))
        self.assert_works(client)


class Refusals(SuspendingCase):
    def test_a_driver_without_the_calls(self):
        folder = self.new_folder()
        driver = (BUILD / "sim/libcuda.so.1").read_bytes()
        (folder / "libcuda.so.1").write_bytes(driver.replace(b"cuCheckpointProcess", b"cuCheckpointAbsent_"))
        _, client = self.holding("--memory 2G", "a", 100, "env", f"LD_LIBRARY_PATH={folder}")
        self.refuses_suspension("a", client, "without the checkpoint calls")

    def test_managed_memory_in_one_process_keeps_all_running(self):
        job, client = self.holding("--memory 4G", "a")
        other = job.client()
        other.do("alloc managed 2")
        self.refuses_suspension("a", client, f"process {other.pid} holds managed memory")
        other.do("free 0")
        self.suspend("a")

    @unsanitized
    def test_a_process_whose_calls_may_pass_the_gate_by(self):
        client = self.job("--memory 2G", "a").client()
        for step in ("deepbind", "alloc plain 10"):
            client.do(step)
        self.refuses_suspension("a", client, "RTLD_DEEPBIND")

    def test_mps(self):
        _, client = self.holding("--memory 2G", "a", 100, "env", f"CUDA_MPS_PIPE_DIRECTORY={self.steps}")
        self.refuses_suspension("a", client, "MPS")

    def test_memory_shared_with_another_slice_on_either_side(self):
        _, owner = self.holding("--memory 2G", "owner")
        _, guest = self.holding("--memory 2G", "guest")
        opened = guest.do(f"ipc-open {owner.do('ipc-get 0').handle}")
        self.refuses_suspension("owner", owner, "shares GPU memory")
        self.refuses_suspension("guest", guest, "shares GPU memory")
        guest.do(f"free {opened.id}")
        owner.do("free 0")
        for name in ("owner", "guest"):
            self.suspend(name)
            self.resume(name)

    def test_exported_memory(self):
        job, client = self.holding("--memory 4G", "a")
        client.do(f"export {client.do('alloc vmm 10').id} {job.sockets[0]}")
        self.refuses_suspension("a", client, "shares .*GPU memory")
        job.client().do(f"import {job.sockets[1]}")
        client.do("free 1")
        self.refuses_suspension("a", client, "shares .*GPU memory")

    def test_a_process_without_the_library(self):
        for self.enforcer in ("library", "supervisor"):
            job, client = self.holding("--memory 4G", self.enforcer)
            bare = job.client("env", "-u", "LD_PRELOAD")
            bare.do("alloc plain 10")
            self.refuses_suspension(self.enforcer, client, f"process {bare.pid} is not metered")
            bare.kill()
        self.suspend("supervisor")
        self.assertNotEqual(job.client("env", "-u", "LD_PRELOAD").attempt("alloc plain 10"), 0)
        self.assertIn("is suspended", job.errors())

    def test_a_process_without_cuda(self):
        job, client = self.holding("--memory 4G", "a")
        job.client(program=f"{RAW_CLIENT}-dynamic").do("alloc plain 10")
        self.refuses_suspension("a", client, "without CUDA")

    def test_a_stopped_process(self):
        _, client = self.holding("--memory 2G", "a")
        client.signal(signal.SIGSTOP)
        self.eventually(lambda: ") T" in Path(f"/proc/{client.pid}/stat").read_text(), "it has stopped")
        self.assert_refused(self.gpuslice("suspend", "a"), f"kill -CONT {client.pid}")
        client.signal(signal.SIGCONT)
        self.assert_works(client)

    def test_one_failure_in_the_driver_brings_the_others_back(self):
        job, client = self.holding("--memory 4G", "a")
        own_steps = self.new_folder(0o777)
        failing = job.client("env", f"SIM_CHECKPOINT_FOLDER={own_steps}")
        failing.do("alloc plain 10")
        for step, reason in (("lock", "did not end in time"), ("checkpoint", "CUDA error 801")):
            (own_steps / f"fail-{step}").touch()
            self.refuses_suspension("a", client, reason)
            self.assert_works(failing)
            (own_steps / f"fail-{step}").unlink()

    def test_too_little_memory_on_the_machine(self):
        _, client = self.holding("--memory 4G", "a", 2000 - CONTEXT)
        self.holding("--memory 4G", "b", 2000 - CONTEXT)
        self.host_has(10000, 2999)
        self.refuses_suspension("a", client, "too little host memory.*the machine has 1.95 GiB")
        self.host_has(10000, 4999)
        self.hold("checkpoint")
        first = self.in_background("suspend", "b")
        self.reaches("checkpoint")
        self.refuses_suspension("a", client, "other suspensions are taking")
        self.release("checkpoint")
        self.assertEqual(first.wait(PATIENCE), 0)
        self.host_has(10000, 3000)
        self.suspend("a")

    def test_too_little_memory_in_a_cgroup_above_the_job(self):
        _, client = self.holding("--memory 4G", "a", 2000 - CONTEXT)
        if ":memory:" in Path("/proc/self/cgroup").read_text():
            folder, files = Path("/sys/fs/cgroup/memory"), ("limit_in_bytes", "usage_in_bytes", "total_")
        else:
            folder, files = Path("/sys/fs/cgroup"), ("max", "current", "")
        folder.mkdir(exist_ok=True)
        (folder / f"memory.{files[0]}").write_text(f"{10000 << 20}\n")
        (folder / f"memory.{files[1]}").write_text(f"{7500 << 20}\n")
        self.refuses_suspension("a", client, f"too little host memory.*cgroup {folder} has 1.46 GiB")
        (folder / "memory.stat").write_text(f"anon 1\n{files[2]}inactive_file {500 << 20}\n")
        self.suspend("a")

    def test_a_queued_slice_and_bad_words(self):
        self.job("--memory 100%")
        self.launch("--memory 1G --wait", "queued")
        self.eventually(lambda: "queued" in self.slices(), "it queues")
        self.assert_refused(self.gpuslice("suspend", "queued"), "still queued")
        self.assert_refused(self.gpuslice("resume", "queued"), "still queued")
        self.assert_refused(self.gpuslice("resume", "nobody"), "no slice named")
        self.assert_refused(self.gpuslice("resume", "queued", "--wait=soon"), "--wait")


if __name__ == "__main__":
    main()
