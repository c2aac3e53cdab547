"""top, the report of run, and the exporter."""

import json
import os
import re
import shlex
import shutil
import subprocess
import unittest
import urllib.error
import urllib.parse
from pathlib import Path

from harness import (
    BUILD,
    CLIENT,
    CONTEXT,
    GPUSLICE,
    OUT_OF_MEMORY,
    PATIENCE,
    RAW_CLIENT,
    Case,
    Job,
    fetch,
    main,
    needs_root,
    read_line,
    uuid,
)
from suspending import SuspendingCase

SOURCE = Path(__file__).resolve().parents[2]
DEPLOY = SOURCE / "deploy/monitoring"
EXPORTER = str(BUILD / "gpuslice-exporter")
TOOLS = f"{os.environ['PATH']}:{SOURCE}/build/tools/usr/bin"
PROMETHEUS, PROMTOOL = (shutil.which(name, path=TOOLS) for name in ("prometheus", "promtool"))
HOSTILE = b'a"\\\n\x1b[2J\xff'
HOSTILE_AS_TEXT = r'a"\\x0a\x1b[2J'


class Watched(Case):
    def setUp(self):
        super().setUp()
        self.train = self.job("--gpus 0 --memory 20G --compute 30", "train").client()
        self.train.do("alloc plain 9722")
        # CUDA asks the driver twice before it gives up.
        self.assertEqual(self.train.attempt("alloc plain 20480"), OUT_OF_MEMORY)

    def nest_quotas(self):
        """Of these, only the 8 GiB are set aside."""
        inner = f"{GPUSLICE} run --memory 8G -- {GPUSLICE} run --memory 4G --"
        Job(self, [*self.slicing("--gpus 0 --pool --compute 10"), *inner.split()]).started()

    def add_trouble(self):
        Job(self, [GPUSLICE, "run", "--gpus=1", "--memory=1G", "--name", HOSTILE, "--"]).started()
        (self.state / "slice-broken").mkdir()
        (self.state / "slice-broken/ledger").write_text("not a ledger")


@unittest.skipUnless((BUILD / "gpuslice-top").exists(), "built without ncursesw")
class Top(Watched):
    def tmux(self, *words):
        result = self.command(
            "tmux", "-u", "-f", "/dev/null", "-S", f"{self.state}/tmux", *words, LC_ALL="C.UTF-8"
        )
        self.assert_succeeded(result)
        return result.stdout

    def open_top(self, *settings):
        if not shutil.which("tmux"):
            self.skipTest("needs tmux")
        command = shlex.join(["env", "-u", "NO_COLOR", *settings, GPUSLICE, "top"])
        self.tmux("new-session", "-d", "-x", "80", "-y", "24", f"{command}; echo ended with $?; cat")
        self.addCleanup(self.tmux, "kill-server")
        self.shows("GPU 1")

    def shows(self, pattern):
        self.eventually(
            lambda: re.search(pattern, self.tmux("capture-pane", "-p"), re.M), f"top shows {pattern}"
        )

    def test_it_follows_the_slices_and_the_window(self):
        self.open_top()
        self.shows(r"^A train +10 GiB / 20 GiB +10 GiB +0 / 30% +2 +supervisor$")
        self.shows(r"^\[A{10}a{10}\.{58}\]$")
        self.assertRegex(self.tmux("capture-pane", "-p", "-e"), r"\x1b\[32m")
        self.train.do("alloc plain 10240")
        self.shows("memory ▅+█")
        self.tmux("resize-window", "-x", "122", "-y", "30")
        self.shows(r"^\[A{30}\.{90}\]$")
        self.tmux("resize-window", "-x", "20", "-y", "3")
        self.shows(r"\Agpuslice top   A use$")
        self.tmux("send-keys", "NPage")
        self.shows(r"\A\[A+\.+\]$")
        self.tmux("send-keys", "q")
        self.shows("ended with 0")

    def test_without_colour_and_with_trouble(self):
        self.add_trouble()
        self.open_top("NO_COLOR=1")
        self.shows("its ledger is damaged")
        self.shows(re.escape(HOSTILE_AS_TEXT))
        self.shows("^A train")
        self.assertNotRegex(self.tmux("capture-pane", "-p", "-e"), r"\x1b\[3[0-8]")

    def test_through_a_pipe_it_prints_once(self):
        self.add_trouble()
        self.unmanaged().do("alloc plain 8192")
        result = self.gpuslice("top")
        self.assert_succeeded(result)
        self.assertEqual(result.stdout.count("A train"), 1)
        self.assertRegex(result.stdout, r"\[A+a+#+\.+\]")
        self.assertIn(HOSTILE_AS_TEXT, result.stdout)
        self.assertNotIn("\x1b", result.stdout)

    def test_a_quota_is_promised_unless_another_encloses_it(self):
        self.nest_quotas()
        self.assertIn("of 80 GiB used, 28 GiB promised", self.gpuslice("top").stdout)

    def test_a_share_that_is_not_held_is_not_shown(self):
        self.job("--gpus 0 --compute 40", "static").client(program=RAW_CLIENT).do("alloc plain 2")
        self.assertRegex(self.gpuslice("top").stdout, "B static .* not held")


class Report(Case):
    def test_it_gives_the_peak_and_keeps_the_exit_status(self):
        script = f"{CLIENT} 'alloc plain {2048 - CONTEXT}' 'alloc plain 8192'; exit 3"
        result = self.run_sliced("--gpus 0 --memory 4G --report", "sh", "-c", script)
        self.assertEqual(result.returncode, 3)
        self.assertRegex(result.stderr, "peak memory 2 GiB of 4 GiB, 2 refused; GPU time 0.00 s")

    def test_it_gives_gpu_time_under_a_share(self):
        result = self.run_sliced(
            "--gpus 0 --compute 30 --report", str(BUILD / "pacing/paced-program"), "every_launch", "linked"
        )
        self.assert_succeeded(result)
        self.assertGreater(float(re.search(r"GPU time ([\d.]+) s", result.stderr)[1]), 0)

    def test_a_command_that_is_killed_is_reported_and_only_on_request(self):
        for options, expected in (("--report", True), ("", False)):
            result = self.run_sliced(f"--gpus 0 {options}", "sh", "-c", "kill -9 $$")
            self.assertEqual((result.returncode, "peak memory" in result.stderr), (-9, expected))


@unittest.skipUnless(os.path.exists(EXPORTER), "built without libmicrohttpd")
class Exporter(Watched, SuspendingCase):
    def start(self, *words):
        server = subprocess.Popen(words, env=self.environment, stderr=subprocess.PIPE, bufsize=0)
        self.addCleanup(server.communicate, timeout=PATIENCE)
        self.addCleanup(server.kill)
        return server

    def serve(self, *options):
        self.server = self.start(EXPORTER, "--listen", "127.0.0.1:0", *options)
        while not (found := re.search(r"127.0.0.1:\d+", read_line(self.server.stderr))):
            pass
        return found[0]

    def cards(self, *options):
        result = self.command(EXPORTER, "--once", *options)
        self.assert_succeeded(result)
        return re.findall(r"^gpuslice_(gpu_problem_info.*|gpus_readable.*)", result.stdout, re.M)

    def test_a_card_that_is_lost_or_in_a_bad_state(self):
        problem = 'gpu_problem_info{{gpu="{}",problem="{}"}} 1'.format
        self.assertEqual(self.cards("--check-gpus"), ["gpus_readable 2"])
        self.arrange("mode-gpu0", "3")
        self.arrange("lost-gpu1")
        self.assertEqual(
            self.cards("--check-gpus"), [problem(0, "exclusive"), problem(1, "lost"), "gpus_readable 1"]
        )
        self.arrange("driver-mismatch")
        self.assertEqual(self.cards("--check-gpus"), [problem("all", "driver"), "gpus_readable 0"])
        self.assertEqual(self.cards(), [])

    @needs_root
    def test_another_user_cannot_feign_a_kubernetes_drivers_note(self):
        for index in (0, 1):
            (self.state / f"problem-{index}").write_text("xid-79")
        os.chown(self.state / "problem-0", 4001, 4001)
        self.assertEqual(self.cards(), ['gpu_problem_info{gpu="1",problem="xid-79"} 1'])

    def test_figures_of_running_slices_only(self):
        self.add_trouble()
        self.launch("--gpus 0 --memory 70G --wait", "queued")
        address = self.serve()
        self.eventually(lambda: 'state="waiting"' in fetch(f"http://{address}/metrics"), "a slice waits")
        text = fetch(f"http://{address}/metrics")
        found = re.findall(rf'^gpuslice_(\w+){{slice="train",.*gpu_uuid="{uuid(0)}"}} (.*)', text, re.M)
        self.assertEqual(
            {name: float(value) for name, value in found},
            {
                "memory_quota_bytes": 20 << 30,
                "memory_used_bytes": 10 << 30,
                "memory_suspended_bytes": 0,
                "memory_peak_bytes": 10 << 30,
                "memory_refusals_total": 2,
                "gpu_time_seconds_total": 0,
                "compute_share_ratio": 0.3,
                "compute_used_seconds_total": 0,
                "compute_throttled_seconds_total": 0,
                "compute_held_seconds_total": 0,
            },
        )
        self.assertEqual(text.count('slice="queued"'), 1)
        self.assertIn("\ngpuslice_damaged_ledgers 1\n", text)
        with self.assertRaisesRegex(urllib.error.HTTPError, "404"):
            fetch(f"http://{address}/other")
        self.server.terminate()
        self.assertEqual(self.server.wait(PATIENCE), 0)

    def test_bad_input_is_named(self):
        for address in ("9478", ":", "127.0.0.1:70000", "127.0.0.1:http"):
            self.assert_refused(self.command(EXPORTER, "--listen", address), "an IP address and a port")
        self.assert_refused(self.command(EXPORTER, "--listen", self.serve()), "Address already in use")
        self.assert_refused(self.command(EXPORTER, "--port"), "there is no option --port")

    @unittest.skipUnless(PROMTOOL, "needs promtool")
    def test_promtool_accepts_the_output_and_the_rules(self):
        self.add_trouble()
        self.assert_succeeded(
            self.command(
                "bash", "-o", "pipefail", "-c", '"$0" --once | "$1" check metrics', EXPORTER, PROMTOOL
            )
        )
        self.assert_succeeded(self.command(PROMTOOL, "check", "rules", str(DEPLOY / "alerts.yml")))

    @unittest.skipUnless(PROMTOOL, "needs promtool")
    def test_the_alerts_fire_when_they_should_and_only_then(self):
        self.assert_succeeded(self.command(PROMTOOL, "test", "rules", SOURCE / "tests/sim/alerts_test.yml"))

    def test_the_rules_and_the_dashboard_name_real_metrics(self):
        exported = set(re.findall(r"# TYPE (\w+)", self.command(EXPORTER, "--once").stdout))
        for name in ("alerts.yml", "dashboard.json"):
            self.assertEqual(set(re.findall(r"gpuslice_\w+", (DEPLOY / name).read_text())) - exported, set())

    @unittest.skipUnless(PROMETHEUS, "needs prometheus")
    def test_prometheus_scrapes_it_alerts_and_answers_the_dashboard(self):
        self.add_trouble()
        self.nest_quotas()
        self.holding("--gpus 0 --memory 1G", "away")
        self.suspend("away")
        self.job("--gpus 0 --priority low").client().send("launch 12000 100000")
        self.job("--gpus 0 --compute 50 --priority high").client().send("launch 1000 1000000")
        self.arrange("lost-gpu1")
        folder = self.new_folder()
        target = self.serve("--check-gpus")
        (folder / "config").write_text(
            json.dumps(
                {
                    "global": {"scrape_interval": "200ms", "evaluation_interval": "200ms"},
                    "rule_files": [str(DEPLOY / "alerts.yml")],
                    "scrape_configs": [{"job_name": "gpuslice", "static_configs": [{"targets": [target]}]}],
                }
            )
        )
        server = self.start(
            PROMETHEUS,
            f"--config.file={folder}/config",
            f"--storage.tsdb.path={folder}/data",
            "--web.listen-address=127.0.0.1:0",
        )
        log = ""
        while "ready to receive" not in log or "Listening on" not in log:
            log += read_line(server.stderr, log.__str__)
        address = re.search(r"address=(127.0.0.1:[1-9]\d*)", log)[1]

        def query(expression):
            return json.loads(fetch(f"http://{address}/api/v1/query?query={urllib.parse.quote(expression)}"))[
                "data"
            ]["result"]

        self.eventually(
            lambda: query('ALERTS{alertname="GpusliceAllocationsRefused",slice="train"}'), "it alerts"
        )
        self.assertEqual(
            {row["metric"]["slice"] for row in query('gpuslice_memory_quota_bytes{parent_id=""}')},
            {"train", "away", HOSTILE_AS_TEXT + r"\xff"},
        )
        expressions = [
            re.sub(r"\$\w+", ".*", target["expr"].replace("$__rate_interval", "1m"))
            for panel in json.loads((DEPLOY / "dashboard.json").read_text())["panels"]
            for target in panel["targets"]
        ]
        for expression in expressions:
            self.eventually(lambda expression=expression: query(expression), f"{expression} has data")
        promised = {row["metric"]["gpu_uuid"]: int(row["value"][1]) for row in query(expressions[0])}
        self.assertEqual(promised, {uuid(0): 28 << 30, uuid(1): 1 << 30})


if __name__ == "__main__":
    main("--gpus", "2")
