"""Ascend and AMD devices in real containers, on stand-in nodes, and every spec against CDI's schema."""

import importlib.util
import json
import os
import unittest
from pathlib import Path

from engine import REPOSITORY, SPECS, Containers, Rootful, main, needs_path
from machines import ADDRESSES, ASCEND_SHARED_NODES, Machine

SCHEMA = Path(os.environ.get("TEST_CDI_SCHEMA", REPOSITORY.parent / "shared/oracles/cdi"))
HOST_ADDRESSES = Path("/etc/hccn.conf")


def reading(*nodes):
    """A script that prints 1 for each node that can be read."""
    return "".join(f"test -c /dev/{node} && head -c 1 /dev/{node} | wc -c; " for node in nodes)


class OwnRoot(Containers):
    """The nodes are in the rig's own /dev, so that podman needs no root."""

    def setUp(self):
        super().setUp()
        names = ["davinci0", "davinci5", *ASCEND_SHARED_NODES]
        Machine("/").nodes(*names)
        for name in names:
            self.addCleanup(os.unlink, f"/dev/{name}")
        self.addCleanup(HOST_ADDRESSES.unlink, missing_ok=True)

    def examine(self, client):
        report = json.loads(self.gpuslice("doctor", "--json", "--pid", str(client.pid)).stdout)
        [check] = (check for check in report["checks"] if check["id"] == "hccn_conf")
        return check["status"], report["ok"], report["verdict"]

    def test_an_npu_reads_the_hosts_addresses_and_cannot_write_them(self):
        HOST_ADDRESSES.write_text(ADDRESSES)
        HOST_ADDRESSES.chmod(0o666)
        self.generate()
        self.assertEqual(self.output_of("npu=0", "cat /etc/hccn.conf"), ADDRESSES)
        self.assertIn("Read-only", self.contain("npu=0", "sh", "-c", "echo >/etc/hccn.conf").stderr)

    def test_an_npu_starts_on_a_host_without_addresses(self):
        self.generate()
        script = reading("davinci5", *ASCEND_SHARED_NODES) + "test ! -e /etc/hccn.conf -a ! -e /dev/davinci0"
        self.assertEqual(self.output_of("npu=5", script), "1\n" * 7)

    def test_the_doctor_reports_addresses_that_the_host_has_and_the_container_lacks(self):
        self.generate()
        early = self.container("npu=0")
        self.assertEqual(self.examine(early)[:2], ("ok", True))
        HOST_ADDRESSES.write_text(ADDRESSES)
        status, ok, verdict = self.examine(early)
        self.assertEqual((status, ok), ("fail", False))
        self.assertRegex(verdict, "^the host has /etc/hccn.conf and the container lacks it.*cdi generate")
        self.generate()
        late = self.container("npu=0")
        self.assertEqual(self.examine(late)[:2], ("ok", True))
        HOST_ADDRESSES.unlink()
        HOST_ADDRESSES.write_text("address_0=192.0.2.11\n")
        self.assertEqual(self.examine(late)[:2], ("warn", True))
        self.assertEqual(self.examine(self.container("gpu=0-10g"))[0], "skipped")


class AnotherRoot(Rootful):
    def setUp(self):
        super().setUp()
        self.generate("--root", Machine(self.new_folder()).add_ascend().add_amd().add_intel())

    def test_an_npu_has_its_driver_and_both_tables(self):
        script = (
            "/usr/local/bin/npu-smi; cat /etc/hccn.conf /etc/hccl_rootinfo.json; ls /usr/local/Ascend/driver"
        )
        self.assertEqual(
            self.output_of("npu=all", reading("davinci0", "davinci5") + script),
            f'1\n1\nnpu-smi ran\n{ADDRESSES}{{"version": "2.0"}}\ninclude\nlib64\ntopo\n',
        )

    def test_a_vnpu_goes_by_the_name_of_a_whole_one(self):
        output = self.output_of("npu=vnpu100", reading("davinci100") + "ls /dev/*davinci*")
        self.assertEqual(output.split(), ["1", "/dev/davinci100", "/dev/davinci_manager"])

    def test_a_drm_card_has_its_own_nodes_and_no_others(self):
        for name in ("0", "GPU-1a2b3c4d5e6f7081"):
            output = self.output_of(f"amdgpu={name}", reading("kfd", "dri/renderD130") + "ls /dev/dri")
            self.assertEqual(output.split(), ["1", "1", "card2", "renderD130"])
        self.assertEqual(self.output_of("intelgpu=0", "ls /dev/dri").split(), ["card0", "renderD128"])


@needs_path(SCHEMA, "CDI's schema")
@unittest.skipUnless(importlib.util.find_spec("jsonschema"), "needs jsonschema")
class Schema(Rootful):
    def test_every_spec_passes(self):
        import jsonschema

        schema = json.loads((SCHEMA / "schema.json").read_text())
        definitions = json.loads((SCHEMA / "defs.json").read_text())
        resolver = jsonschema.RefResolver("", schema, store={"defs.json": definitions})
        validator = jsonschema.Draft7Validator(schema, resolver=resolver)
        machine = (
            Machine(self.new_folder()).add_ascend().add_dcmi().add_amd().add_intel().add_nvidia_libraries()
        )
        machine.nodes("nvidiactl", "nvidia-uvm", "nvidia0", "nvidia1")
        for root, count in (("/", 2), (machine, 5)):
            self.generate("--root", root, config="[gpu 0]\nreserve = 1G\n")
            specs = [json.loads(path.read_text()) for path in SPECS.glob("*.json")]
            self.assertEqual(len(specs), count)
            for spec in specs:
                validator.validate(spec)
        self.assertFalse(
            validator.is_valid(spec | {"containerEdits": {"mounts": [{}]}}), "it would pass anything"
        )


if __name__ == "__main__":
    main()
