"""The scripts under bench/ that drive a real card, here with stand-ins for their loads and tools."""

import json
import os
import re
import shlex
import shutil
import sys
from pathlib import Path
from xml.etree import ElementTree

from harness import BUILD, CONTEXT, GPUSLICE, LIBRARY, Case, main, needs_root, unsanitized

HERE = Path(__file__).resolve().parent
BENCH = HERE.parents[1] / "bench"


@unsanitized
class RealWork(Case):
    def play(self, tolerance=100, fault=""):
        """No share can be missed by 100 points, so by default the machine's speed does not matter."""
        options = ["--seconds", "1", "--tolerance", str(tolerance), "--loads", HERE / "bench/loads.py"]
        result = self.command(
            sys.executable, "-B", BENCH / "real_work.py", GPUSLICE, *options, TEST_FAULT=fault
        )
        self.eventually(lambda: not self.slices() and self.used_on_card() == 0, "every job has ended")
        return result

    def test_it_resizes_one_job_lets_one_leak_and_kills_one(self):
        result = self.play()
        self.assert_succeeded(result)
        shares = [int(share) for share in re.findall(r"ok +\w+ at (\d+)%", result.stdout)]
        self.assertEqual(shares, [30, 25, 25, 45, 25, 25, 45, 25, 25, 45, 25])
        self.assertIn("training has a quota of 20480 MiB", result.stdout)
        self.assertIn(f"leaking 15360 MiB; its peak was {4096 + CONTEXT + 15360} MiB of 20480", result.stdout)
        self.assertIn(f"the card has its {4096 + CONTEXT} MiB back", result.stdout)
        self.assertEqual(len(re.findall(r"ok +\w+: (\d+) of \1 equal", result.stdout)), 3)

    def test_a_lost_share_and_a_wrong_result_fail_it(self):
        result = self.play(tolerance=3, fault="slow-and-wrong")
        self.assertEqual(result.returncode, 1)
        self.assertRegex(result.stdout, "FAILED training at 45%")
        self.assertEqual(re.findall(r"FAILED (\w+): \d+ of", result.stdout), ["training"])

    def test_a_load_that_is_at_fault_stops_it_with_the_reason(self):
        for fault, reason in (
            ("crash", "ended with status 3"),
            ("random", "does not repeat its own results"),
        ):
            result = self.play(fault=fault)
            self.assertEqual(result.returncode, 1)
            self.assertIn(f"FAILED: training {reason}", result.stdout)


@unsanitized
class Peers(Case):
    def setUp(self):
        super().setUp()
        self.tools = self.new_folder()
        control = self.tools / "nvidia-cuda-mps-control"
        control.write_text(f'#!/bin/sh\necho "$*$(cat)" >>{self.tools}/told\necho $TEST_MPS_SERVER\n')
        control.chmod(0o755)

    def compare(self, *options, **environment):
        command = [BENCH / "peers.py", GPUSLICE, "--yardstick", HERE / "bench/yardstick.py", *options]
        paths = {"PATH": f"{self.tools}:{os.environ['PATH']}", "PYTHONPATH": str(HERE)}
        return self.command(sys.executable, "-B", *command, **paths, **environment)

    @needs_root
    def test_each_limiter_is_set_up_for_its_own_column_only(self):
        library = self.tools / "a {folder}'s libvgpu.so"
        library.symlink_to(LIBRARY)
        result = self.compare(
            "--library", library, "--mps", "--suite", "memory", "--suite", "pair", TEST_MPS_SERVER="7"
        )
        self.assert_succeeded(result)
        rows = [json.loads(line) for line in result.stdout.splitlines() if line.startswith("[")]
        # A job with no environment is held through the preload file. The simulator has no MPS.
        granted = {"gpuslice": 4096 - CONTEXT, library.name: 4096 - CONTEXT, "mps": 8192}
        expected = [
            [suite, name, granted[name], (suite, name) == ("pair", "gpuslice")]
            for suite in ("memory", "pair")
            for name in granted
        ]
        self.assertEqual([row[:4] for row in rows], expected)
        for variable, column in (("LD_PRELOAD", "gpuslice"), ("CUDA_MPS_PIPE_DIRECTORY", "mps")):
            self.assertEqual({row[1] for row in rows if variable in row[4]}, {column})
        self.assertEqual((self.tools / "told").read_text().split(), ["-d", "get_server_list", "quit"])

    def test_each_side_of_a_service_gets_its_priority(self):
        echo = self.tools / "echo.py"
        echo.write_text("import sys; print(*sys.argv[1:], sep='\\n')")
        options = "--mps", "--suite", "latency", "--seconds", "8", "--yardstick", echo
        lines = self.compare(*options, TEST_MPS_SERVER="7").stdout.split("latency\n")[1].splitlines()
        columns = dict(line.split("=", 1) for line in lines)
        self.assertEqual(list(columns), ["bare", "gpuslice", "priority", "mps", "--seconds"])
        self.assertEqual([side.count("PRIORITY=1") for side in columns["mps"].split("::")], [0, 1])
        for side, priority in zip(columns["priority"].split("::"), ("high", "low"), strict=True):
            listed = self.command(
                *shlex.split(side.format(mib=1024, percent=50)), GPUSLICE, "status", "--json"
            )
            self.assertEqual(json.loads(listed.stdout)["slices"][0]["priority"], priority)

    def test_mps_without_a_server_is_not_measured(self):
        result = self.compare("--mps")
        self.assertEqual((result.returncode, result.stdout.strip()), (1, ""))
        self.assertIn("started no server", result.stderr)
        self.assertEqual((self.tools / "told").read_text().split()[-1], "quit")


@unsanitized
class Launch(Case):
    def test_it_finds_the_driver_s_own_function_behind_the_library(self):
        if not (BUILD / "bench-launch").exists():
            self.skipTest("needs cuda.h")
        result = self.run_sliced("--memory 1G", BUILD / "bench-launch")
        self.assert_succeeded(result)
        self.assertRegex(result.stdout, r"^the driver alone \d+ ns, added -?\d+ ns, \d+\.\d+x$")


class Plot(Case):
    def draw(self, *options):
        if not shutil.which("gnuplot"):
            self.skipTest("needs gnuplot")
        self.picture = self.new_folder() / "peers.svg"
        return self.command(sys.executable, "-B", BENCH / "plot.py", "--output", self.picture, *options)

    def test_the_manual_s_picture_shows_the_figures_of_its_tables(self):
        def words(picture):
            labels = ElementTree.parse(picture).iterfind(".//{*}text")
            return ["".join(label.itertext()).strip() for label in labels]

        self.assert_succeeded(self.draw())
        drawn, shown = words(self.picture), words(BENCH.parent / "docs/peers.svg")
        self.assertGreater(len(drawn), 40)
        # Releases of gnuplot draw in different orders.
        self.assertCountEqual(shown, drawn, "run bench/plot.py")

    def test_a_missing_row_is_named(self):
        result = self.draw("--page", BENCH / "README.md")
        self.assertEqual((result.returncode, self.picture.exists()), (1, False))
        self.assertIn("Density has no row for token", result.stderr)


if __name__ == "__main__":
    main()
