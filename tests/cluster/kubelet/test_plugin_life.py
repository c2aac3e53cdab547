"""The device plugin through restarts, lost cards and the end of pods."""

import os
import re
import shutil
import subprocess
import types
from pathlib import Path

from harness import CONTEXT, fetch, needs_root, read_line, uuid
from installation import Installation, has_replaced_library
from peer import EXPORTER, LEDGER, PLUGIN, PREFIX, PluginCase, main


class Restarts(PluginCase):
    def test_a_pod_is_held_through_restarts_of_kubelet_and_plugin(self):
        resource = self.start()
        devices = resource.health
        client, _ = self.run_pod("steady", resource, resource.ids(0)[:1])
        client.do("alloc plain 4096")
        self.kubelet.stop()
        self.kubelet.start()
        self.assertEqual(self.registered().health, devices)
        self.plugin.kill()
        self.plugin.wait()
        self.assert_room(client, 6144 - CONTEXT)
        self.assertEqual(self.start().health, devices)
        self.end_plugin(self.plugin)
        self.assertEqual(os.listdir(self.kubelet.sockets), ["kubelet.sock"])
        self.assertEqual(self.used("team/steady/main"), 4096 + CONTEXT)

    def test_it_waits_for_a_kubelet_and_says_why(self):
        self.kubelet.stop()
        self.launch_plugin()
        self.logs("cannot register gpuslice.local/slice-10g: cannot connect to")
        self.assert_succeeded(self.command(PLUGIN, *self.options, "--probe=alive"))
        self.assert_refused(
            self.command(PLUGIN, *self.options, "--probe=ready"), "not ready: cannot register"
        )
        self.kubelet.refusal = "not 100% ready: é"
        self.kubelet.start()
        self.logs("not 100% ready: é")
        self.kubelet.refusal = None
        self.registered().watch.cancel()
        self.assertEqual(len(self.registered().health), 16)
        self.assert_succeeded(self.command(PLUGIN, *self.options, "--probe=ready"))

    def test_a_container_starts_after_a_boot_has_emptied_the_state(self):
        resource = self.start()
        ids = resource.ids(0)[:1]
        grant = resource.allocate(ids)
        shutil.rmtree(self.state)
        self.end_plugin(self.plugin)
        os.unlink(grant.mounts[LEDGER][0])
        os.mkdir(grant.mounts[LEDGER][0])  # As containerd does with a missing source.
        self.start().prestart(ids)
        self.assertEqual(len(self.slices()), 1)
        self.assert_room(self.container(grant.mounts), 10240 - CONTEXT)

    def test_a_second_plugin_is_refused(self):
        resource = self.start()
        result = self.command(PLUGIN, *self.options)
        self.assertEqual(result.returncode, 125)
        self.assertIn("another gpuslice-device-plugin", result.stderr)
        self.assertTrue(resource.socket.exists())

    @needs_root
    def test_a_folder_that_cannot_hold_the_library_is_refused(self):
        self.files.mkdir()
        self.assert_succeeded(self.command("mount", "-t", "tmpfs", "-o", "noexec", "files", self.files))
        self.addCleanup(self.command, "umount", self.files)
        result = self.command(PLUGIN, *self.options)
        self.assertEqual(result.returncode, 125)
        self.assertIn("is mounted noexec", result.stderr)

    def test_a_new_layout_never_promises_what_old_pods_hold(self):
        old = self.start().ids(0)[:3]
        self.kubelet.pods["team", "old", "main"] = {PREFIX + "10g": old}
        self.end_plugin(self.plugin)
        [resource] = self.start("[gpu all]\nslices = 4 x 20g\n", "20g")
        self.assertEqual((len(resource.ids(0)), len(resource.ids(1))), (2, 4))
        self.logs("2 of 4 slices healthy: pods from an earlier configuration")
        self.kubelet.pods.clear()
        self.eventually(lambda: len(resource.ids(0)) == 4, "the whole card is offered")

    def test_the_exporter_keeps_its_labels_while_the_kubelet_is_away(self):
        if not Path(EXPORTER).exists():
            self.skipTest("built without libmicrohttpd")
        resource = self.start()
        self.kubelet.pods["team", "steady", "main"] = {PREFIX + "10g": resource.ids(0)}
        resource.allocate(resource.ids(0))
        words = [EXPORTER, "--listen=127.0.0.1:0", f"--pod-resources={self.kubelet.pods_socket}"]
        exporter = self.enterContext(
            subprocess.Popen(words, env=self.environment, stderr=subprocess.PIPE, bufsize=0)
        )
        self.addCleanup(exporter.terminate)
        url = read_line(exporter.stderr).split()[-1]
        for up in (1, 0):
            self.assertRegex(fetch(url), f'(?s)pod="steady".*\ngpuslice_pod_resources_up {up}')
            self.kubelet.stop()


class Clearing(PluginCase):
    def make_old(self, *grants):
        for grant in grants:
            os.utime(grant.mounts[LEDGER][0], (0, 0), follow_symlinks=False)

    def test_only_the_slices_of_finished_containers_go(self):
        resource = self.start()
        ids = resource.ids(0)
        listed, starting, unlisted, finished = (resource.allocate([one]) for one in ids[:4])
        self.kubelet.pods["team", "idle", "main"] = {PREFIX + "10g": ids[:1]}
        init_container = self.container(unlisted.mounts)
        self.make_old(listed, unlisted, finished)

        def remaining():
            return [os.path.lexists(its.mounts[LEDGER][0]) for its in (listed, starting, unlisted, finished)]

        self.after_a_whole_listing()
        self.assertEqual((remaining(), len(self.slices())), ([True, True, True, False], 3))
        init_container.kill()
        self.kubelet.pods.clear()
        self.make_old(starting)
        self.eventually(lambda: not any(remaining()), "all are cleared")
        self.assertEqual(os.listdir(self.state), ["turns"])

    def test_a_spec_goes_with_its_slice_also_after_a_restart(self):
        resource = self.start("[kubernetes]\ndelivery = cdi\n")
        resource.allocate(resource.ids(0))
        self.end_plugin(self.plugin)
        [link] = self.files.glob("*/pod-*")
        os.utime(link, (0, 0), follow_symlinks=False)
        self.assertEqual(len(os.listdir(self.specs)), 1)
        self.start()
        self.assertEqual((os.listdir(self.specs), self.slices()), ([], {}))


@needs_root
class Health(PluginCase):
    def test_a_driver_that_stops_answering_makes_its_cards_unhealthy(self):
        resource = self.start()
        ids = resource.ids(0)
        self.assert_succeeded(self.command("mount", "--bind", "/dev/null", "/dev/nvidiactl"))
        try:
            self.eventually(lambda: set(resource.health.values()) == {"Unhealthy"}, "no device is healthy")
            self.assert_status("FAILED_PRECONDITION", "is unhealthy", resource.allocate, ids[:1])
        finally:
            self.assert_succeeded(self.command("umount", "/dev/nvidiactl"))
        self.eventually(lambda: set(resource.health.values()) == {"Healthy"}, "the cards are back")

    def test_a_hardware_fault_stands_through_a_restart_and_an_applications_does_not_count(self):
        resource = self.start()
        self.report_xid(1, 13)
        self.report_xid(0, 48)
        self.eventually(lambda: not resource.ids(0), "the faulty card is unhealthy")
        self.logs("has 0 of 8 slices healthy: it reported Xid 48")
        self.assertEqual(self.exported_problems(), ['{gpu="0",problem="xid-48"} 1'])
        self.end_plugin(self.plugin)
        resource = self.start()
        self.assertEqual((len(resource.ids(0)), len(resource.ids(1))), (0, 8))
        (self.files / "kubernetes/faults" / uuid(0)).write_text("48 an-earlier-boot\n")
        self.eventually(lambda: len(resource.ids(0)) == 8, "a fault from before the boot is forgotten")
        self.assertEqual(self.exported_problems(), [])

    def exported_problems(self):
        metrics = self.command(EXPORTER, "--once").stdout
        return re.findall("^gpuslice_gpu_problem_info(.*)", metrics, re.M)

    def test_a_card_with_claims_of_the_dra_driver_is_not_offered(self):
        resource = self.start()
        ids = resource.ids(0)[:1]
        resource.allocate(ids)
        claimed = types.SimpleNamespace(name=uuid(0).lower(), cdi="gpuslice.local/claim-1=gpu")
        self.kubelet.claims["team", "other", "main"] = {"claim": [claimed]}
        self.assert_status("FAILED_PRECONDITION", "pods of gpuslice-dra-driver", resource.prestart, ids)
        self.eventually(lambda: not resource.ids(0), "the claimed card is unhealthy")
        self.assertEqual(len(resource.ids(1)), 8)

    def test_one_lost_card_leaves_the_other_and_a_new_one_is_offered(self):
        self.lose(1)
        self.assertEqual(len(self.start().health), 8)
        self.restore(1)
        resource = self.registered()
        self.assertEqual(len(resource.health), 16)
        self.lose(0)
        self.eventually(lambda: len(resource.ids(0, "Unhealthy")) == 8, "the lost card is unhealthy")
        self.assertEqual(len(resource.ids(1)), 8)
        self.logs("has 0 of 8 slices healthy: the driver no longer shows it")

    def test_a_plugin_whose_files_were_replaced_can_read_the_node_again(self):
        installation = Installation(self)
        self.program = installation.program("gpuslice-device-plugin")
        self.lose(1)
        resource = self.start()
        old, _ = self.run_pod("old", resource, resource.ids(0)[:1])
        old.do("alloc plain 4096")
        installation.upgrade()
        self.restore(1)
        resource = self.registered()
        new, _ = self.run_pod("new", resource, resource.ids(0)[1:2])
        self.assertEqual([has_replaced_library(client.pid) for client in (old, new)], [True, False])
        self.assert_room(old, 6144 - CONTEXT)
        self.assert_room(new, 10240 - CONTEXT)

    def lose(self, gpu):
        Path(f"/dev/lost-gpu{gpu}").touch()
        self.addCleanup(self.restore, gpu)

    def restore(self, gpu):
        Path(f"/dev/lost-gpu{gpu}").unlink(missing_ok=True)


if __name__ == "__main__":
    main("--gpus", "2")
