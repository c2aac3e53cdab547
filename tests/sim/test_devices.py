"""gpuslice devices, on the simulator and on stand-in machines."""

import json
import os

from harness import CARD, Case, as_user, main, needs_root, uuid
from machines import Machine

GIB = 1 << 30


class Devices(Case):
    def setUp(self):
        super().setUp()
        self.machine = Machine(self.new_folder())

    def listed(self, *fields, **environment):
        result = self.gpuslice("devices", "--json", "--root", self.machine, **environment)
        self.assert_succeeded(result)
        return [tuple(device[field] for field in fields) for device in json.loads(result.stdout)["devices"]]

    def test_nvml_describes_this_machine(self):
        first, second = json.loads(self.gpuslice("devices", "--json").stdout)["devices"][:2]
        self.assertEqual(
            first,
            {
                "vendor": "nvidia",
                "index": 0,
                "model": "Simulated GPU 80GB",
                "uuid": uuid(0),
                "pci_address": "0000:01:00.0",
                "memory_bytes": CARD << 20,
                "device_nodes": ["/dev/nvidia0"],
                "enforcers": ["supervisor", "library"],
                "virtual": False,
                "mig": False,
            },
        )
        self.assertEqual((second["mig"], second["enforcers"]), (True, []))
        self.assertRegex(
            self.gpuslice("devices").stdout, r"(?s)80 GiB.*supervisor, library.*none: it is in MIG"
        )

    def test_proc_answers_where_nvml_does_not(self):
        self.machine.add_nvidia_module(uuid(9)).write("/usr/lib64/libnvidia-ml.so.1", "no library")
        self.assertEqual(
            self.listed("index", "model", "uuid", "pci_address", "memory_bytes", "device_nodes"),
            [(0, "NVIDIA H100", uuid(9), "0000:4b:00.0", None, ["/dev/nvidia3"])],
        )

    def test_a_driver_container_has_its_own_nvml(self):
        self.machine.add_nvidia_libraries()
        self.assertEqual(self.listed("uuid", LD_LIBRARY_PATH=""), [(uuid(0),), (uuid(1),)])

    def test_amd_and_intel_cards_are_held_by_dmem_alone(self):
        self.machine.add_amd().add_intel()
        self.assertEqual(
            self.listed("vendor", "index", "model", "uuid", "device_nodes"),
            [
                (
                    "amd",
                    0,
                    "AMD Instinct MI300X",
                    "GPU-1a2b3c4d5e6f7081",
                    ["/dev/dri/card2", "/dev/dri/renderD130"],
                ),
                ("amd", 1, "1002:744c", None, ["/dev/dri/card1", "/dev/dri/renderD129"]),
                ("intel", 0, "8086:e20b", None, ["/dev/dri/card0", "/dev/dri/renderD128"]),
            ],
        )
        self.assertEqual(self.listed("memory_bytes", "enforcers"), [(192 * GIB, []), (None, []), (None, [])])
        self.machine.write(
            "/sys/fs/cgroup/dmem.capacity",
            f"drm/0000:43:00.0/vram {192 * GIB}\ndrm/0000:03:00.0/vram0 {12 * GIB}\n",
        )
        self.assertEqual(
            self.listed("memory_bytes", "enforcers"),
            [(192 * GIB, ["dmem"]), (None, []), (12 * GIB, ["dmem"])],
        )

    def test_npus_go_by_physical_id(self):
        self.machine.add_ascend().add_dcmi()
        self.assertEqual(
            self.listed(
                "index", "virtual", "model", "pci_address", "memory_bytes", "device_nodes", "enforcers"
            ),
            [
                (0, False, "Ascend 910B2", "0000:82:00.0", 32 * GIB, ["/dev/davinci0"], []),
                (5, False, "Ascend 910B1", "0000:81:00.0", 64 * GIB, ["/dev/davinci5"], []),
                (100, True, None, None, None, ["/dev/vdavinci100"], []),
            ],
        )

    def test_npus_are_listed_although_dcmi_crashes(self):
        self.machine.add_ascend().add_dcmi()
        self.assertEqual(
            self.listed("index", "model", TEST_DCMI_CRASHES="1"), [(0, None), (5, None), (100, None)]
        )

    def test_a_model_stays_text(self):
        self.machine.add_drm_card("amdgpu", "0000:43:00.0", 0, product_name='a "b"\x1b[2J')
        self.assertEqual(self.listed("model"), [('a "b"\\x1b[2J',)])
        self.assertNotIn("\x1b", self.gpuslice("devices", "--root", self.machine).stdout)

    def test_a_link_does_not_lead_out_of_the_root(self):
        self.machine.link("/dev", Machine(self.new_folder()).add_ascend().root / "dev")
        self.assert_refused(
            self.gpuslice("devices", "--root", self.machine), "no NVIDIA, AMD, Intel or Ascend"
        )

    def test_bad_roots_are_named(self):
        self.assert_refused(self.gpuslice("devices", "--root", "/no/such"), "root '/no/such': No such file")
        self.assert_refused(self.gpuslice("devices", "--root", os.devnull), "Not a directory")
        self.assert_refused(self.gpuslice("devices", "--root="), "root ''")
        self.assert_refused(self.gpuslice("devices", "/"), "unexpected '/'")

    @needs_root
    def test_a_folder_that_cannot_be_read_is_not_taken_for_an_empty_one(self):
        self.share_state_between_users()
        self.user = as_user(4001)
        self.machine.add_amd().add_ascend()
        for folder in ("dev", "sys", ""):
            with self.subTest(folder):
                (self.machine.root / folder).chmod(0o700)
                self.assert_refused(self.gpuslice("devices", "--root", self.machine), "Permission denied")
                (self.machine.root / folder).chmod(0o755)


if __name__ == "__main__":
    main("--gpus", "2", "--mig", "1")
