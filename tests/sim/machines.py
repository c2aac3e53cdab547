"""Stand-in machines: the files that each vendor's driver leaves in /dev, /proc, /sys and /usr."""

import os
import shutil
import stat
from pathlib import Path

from harness import BUILD

MULTIARCH = f"/usr/lib/{os.uname().machine}-linux-gnu"
ADDRESSES = "address_0=192.0.2.10\nnetmask_0=255.255.255.0\n"
ASCEND_FILES = {
    "/usr/local/Ascend/driver/lib64/driver/libascend_hal.so": "",
    "/usr/local/Ascend/driver/include/dsmi_common_interface.h": "",
    "/usr/local/Ascend/driver/topo/950.json": "{}",
    "/usr/local/dcmi/dcmi_interface_api.h": "",
    "/usr/local/bin/npu-smi": "#!/bin/sh\necho npu-smi ran\n",
    "/etc/hccl_rootinfo.json": '{"version": "2.0"}\n',
    "/etc/hccn.conf": ADDRESSES,
}
ASCEND_SHARED_NODES = ["davinci_manager", "devmm_svm", "hisi_hdc", "uburma/udma0", "uburma/udma1", "ummu/tid"]


class Machine:
    def __init__(self, root):
        self.root = Path(root)

    def __fspath__(self):
        return str(self.root)

    def place(self, path):
        place = self.root / path.lstrip("/")
        place.parent.mkdir(parents=True, exist_ok=True)
        return place

    def write(self, path, text=""):
        self.place(path).write_text(text)
        self.place(path).chmod(0o755)

    def link(self, path, target):
        self.place(path).symlink_to(target)

    def nodes(self, *names):
        """Each is /dev/zero by another name, or an empty file where nodes cannot be made."""
        for name in names:
            place = self.place(f"/dev/{name}")
            try:
                os.mknod(place, stat.S_IFCHR, os.makedev(1, 5))
            except PermissionError:
                place.touch()
            place.chmod(0o666)

    def add_ascend(self):
        self.nodes("davinci0", "davinci5", "vdavinci100", *ASCEND_SHARED_NODES)
        for path, text in ASCEND_FILES.items():
            self.write(path, text)
        return self

    def add_dcmi(self):
        shutil.copy(BUILD / "libdcmi-standin.so", self.place("/usr/local/dcmi/libdcmi.so"))
        return self

    def add_drm_card(self, driver, address, number, **files):
        folder = f"/sys/module/{driver}/drivers/pci:{driver}/{address}"
        names = [f"card{number}", f"renderD{128 + number}"]
        for name, text in files.items():
            self.write(f"{folder}/{name}", f"{text}\n")
        for name in [*names, f"controlD{64 + number}"]:
            self.write(f"{folder}/drm/{name}/dev")
        self.nodes(*(f"dri/{name}" for name in names))

    def add_amd(self):
        self.nodes("kfd")
        self.add_drm_card("amdgpu", "0000:c1:00.0", 1, vendor="0x1002", device="0x744c")
        self.add_drm_card(
            "amdgpu",
            "0000:43:00.0",
            2,
            product_name="AMD Instinct MI300X",
            unique_id="1a2b3c4d5e6f7081",
            mem_info_vram_total=192 << 30,
        )
        return self

    def add_intel(self):
        self.add_drm_card("xe", "0000:03:00.0", 0, vendor="0x8086", device="0xe20b")
        return self

    def add_nvidia_module(self, uuid):
        """The kernel's side alone. The card's node is not numbered as the card is."""
        self.nodes("nvidiactl", "nvidia-uvm", "nvidia-uvm-tools", "nvidia3")
        self.write(
            "/proc/driver/nvidia/gpus/0000:4b:00.0/information",
            f"Model: \t\t NVIDIA H100\nGPU UUID: \t {uuid}\nDevice Minor: \t 3\n",
        )
        return self

    def add_nvidia_libraries(self, folder="/usr/lib64", version="580.65.06"):
        """The simulator's, named as NVIDIA's installer names its own."""
        for name in ("libcuda", "libnvidia-ml"):
            shutil.copy(BUILD / f"sim/{name}.so.1", self.place(f"{folder}/{name}.so.{version}"))
            self.link(f"{folder}/{name}.so.1", f"{name}.so.{version}")
        self.link(f"{folder}/libcuda.so", "libcuda.so.1")
        self.write(f"{folder}/libnvidia-gpucomp.so.{version}")
        shutil.copy(BUILD / "sim/nvidia-smi", self.place("/usr/bin/nvidia-smi"))
        return self
