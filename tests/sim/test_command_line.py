"""`gpuslice run` and `status`: bad input, and standing in for `env`."""

import json
import os
import signal
import subprocess

from harness import (
    CLIENT,
    CONTEXT,
    GPUSLICE,
    PATIENCE,
    Case,
    Process,
    main,
    read_line,
    under_each_enforcer,
    uuid,
)


class Options(Case):
    def test_spellings_of_a_size(self):
        sizes = dict.fromkeys(["8G", "8g", "8Gi", "8GiB", "8GB", "8 GB", "8192m", "10%", "0=8G"], 8 << 30)
        for text, size in (sizes | {"1.5G": 3 << 29}).items():
            with self.subTest(text):
                result = self.gpuslice("run", "--memory", text, "--dry-run", "--json", "--", "true")
                self.assertEqual(json.loads(result.stdout)["gpus"][0]["memory_bytes"], size)

    def test_a_dry_run_describes_the_slice_and_runs_nothing(self):
        result = self.run_sliced("--memory 8G --name dry --dry-run --json", "echo", "ran")
        described = json.loads(result.stdout)
        self.assertEqual((described["name"], described["enforcer"]), ("dry", "supervisor"))
        self.assertEqual([gpu["uuid"] for gpu in described["gpus"]], [uuid(0)])
        self.assertIn("compute_percent", described["gpus"][0])
        self.assertEqual(self.slices(), {})

    def test_bad_input_is_one_line_and_125(self):
        for options, pattern in [
            ("--memory 8", "8 ?[GM]"),
            ("--memory 8X", "8X"),
            ("--memory -1G", "-1G"),
            ("--memory ''", "size|memory"),
            ("--memory 101%", "101|100"),
            ("--memory 81G", "80"),
            ("--memory 99999999999999999999G", "9999"),
            ("--memory 3=8G", "3"),
            ("--compute 0.3", "0.3"),
            ("--gpus 7", "7"),
            ("--gpus ''", "GPU|gpus"),
            ("--gpus -1", "-1"),
            ("--gpus 0,0", "0"),
            ("--gpus GPU-ffff", "GPU-ffff"),
            ("--name ''", "name"),
            ("--join", "--name"),
            ("--enforce magic", "magic"),
            ("--memory 8G --enforce dmem", "dmem"),
            ("--memroy 8G", "memroy"),
        ]:
            with self.subTest(options):
                self.assert_refused(self.run_sliced(options, "echo", "ran"), pattern)

    def test_a_name_is_not_a_path(self):
        result = self.run_sliced("--name ../up", "printenv", "GPUSLICE_SLICE")
        self.assertEqual(os.path.dirname(os.path.normpath(result.stdout)), str(self.state))

    def test_no_command(self):
        self.assert_refused(self.gpuslice("run", "--memory", "8G"), "(?i)command")

    def test_no_visible_device(self):
        for visible in ("", "-1"):
            result = self.run_sliced("--memory 8G", "echo", "ran", CUDA_VISIBLE_DEVICES=visible)
            self.assert_refused(result, "CUDA_VISIBLE_DEVICES")

    def test_a_missing_driver(self):
        if self.command(CLIENT, "nvml 0", LD_LIBRARY_PATH="").returncode != 2:
            self.skipTest("this machine has a real driver")
        self.assert_refused(self.run_sliced("--memory 8G", "echo", "ran", LD_LIBRARY_PATH=""), "driver")

    def test_an_unusable_state_folder(self):
        for folder in ("/proc/gpuslice", "/dev/null"):
            self.assert_refused(
                self.run_sliced("--memory 8G", "echo", "ran", GPUSLICE_STATE_DIR=folder), folder
            )

    def test_handing_work_to_something_outside_draws_a_warning(self):
        folder = self.new_folder()
        for program in ("docker", "sbatch", "ssh"):
            (folder / program).symlink_to("/bin/true")
            with self.subTest(program):
                result = self.run_sliced("--memory 8G", str(folder / program), "run")
                self.assert_succeeded(result)
                self.assertIn(program, result.stderr)


@under_each_enforcer
class LikeEnv:
    def test_exit_status(self):
        for command in (
            ["true"],
            ["sh", "-c", "exit 42"],
            ["/no/such"],
            ["/dev/null"],
            ["sh", "-c", "kill $$"],
        ):
            with self.subTest(command):
                self.assertEqual(
                    self.run_sliced("--memory 2G", *command).returncode,
                    self.command("env", *command).returncode,
                )

    def test_signals_reach_the_command(self):
        for name in ("HUP", "TERM", "USR1"):
            with self.subTest(name):
                job = self.job("--memory 2G")
                job.ask(f"trap 'exit 9' {name}; echo; while :; do sleep 0.01; done")
                job.popen.send_signal(signal.Signals[f"SIG{name}"])
                self.assertEqual(job.finish(), 9)

    def test_killing_run_kills_the_command(self):
        job = self.job("--memory 2G")
        command = Process(self, int(job.ask("echo $$; exec sleep 600")))
        job.popen.kill()
        self.assertTrue(command.ends())

    def test_the_command_inherits_signal_settings_and_umask(self):
        probe = ["grep", "-E", "^(Umask|SigBlk|SigIgn)", "/proc/self/status"]
        setup = ["env", "--ignore-signal=HUP,PIPE", "--block-signal=USR2"]
        sliced = self.command(*setup, *self.slicing("--memory 2G"), *probe)
        self.assertEqual(sliced.stdout, self.command(*setup, *probe).stdout)

    def test_the_terminal_is_the_commands(self):
        ours, theirs = os.openpty()
        terminal = self.keep(open(ours, "r+b", buffering=0))
        script = "trap 'exit 9' INT; read word </dev/tty; echo got $word; while :; do sleep 0.01; done"
        command = [
            "env",
            "--default-signal",
            "setsid",
            "--ctty",
            *self.slicing("--memory 2G"),
            "sh",
            "-c",
            script,
        ]
        with subprocess.Popen(
            command, stdin=theirs, stdout=theirs, stderr=theirs, env=self.environment
        ) as run:
            os.close(theirs)
            try:
                terminal.write(b"hello\n")
                self.assertEqual([read_line(terminal).strip() for _ in range(2)], ["hello", "got hello"])
                terminal.write(b"\x03")
                self.assertEqual(run.wait(PATIENCE), 9)
            finally:
                run.kill()

    def test_a_background_child_does_not_hold_runs_output_open(self):
        result = self.run_sliced("--memory 2G", "sh", "-c", "sleep 600 >/dev/null 2>&1 & echo $!")
        self.assertFalse(Process(self, int(result.stdout)).ends(patience=0))

    def test_status_shows_the_slice_while_it_lives(self):
        job = self.job("--memory 2G", "trainer")
        client = job.client()
        client.do("rounds plain 1000 1")
        client.do("alloc plain 100")
        client.attempt("alloc plain 4096")
        shown = self.slices()["trainer"]
        (gpu,) = shown["gpus"]
        self.assertEqual(shown["enforcer"], self.enforcer)
        self.assertIn(client.pid, [process["pid"] for process in shown["processes"]])
        self.assertEqual(
            [gpu[field] >> 20 for field in ("memory_bytes", "used_bytes", "peak_bytes")],
            [2048, CONTEXT + 100, CONTEXT + 1000],
        )
        self.assertGreater(gpu["refusals"], 0)
        self.assertRegex(self.command(GPUSLICE, "status").stdout, f"trainer.*{self.enforcer}")
        client.kill()
        job.finish()
        self.eventually(lambda: not self.slices(), "the slice is gone")


if __name__ == "__main__":
    main()
