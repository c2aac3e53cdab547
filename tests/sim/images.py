"""Root folders for containers, made of this machine's programs. They hold nothing of the GPU's driver."""

import re
import shutil
import subprocess
from pathlib import Path


def copy_into(root, path, inside=None):
    place = Path(root, (inside or str(path)).lstrip("/"))
    place.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(path, place)


def libraries_of(program):
    listing = subprocess.run(["ldd", program], capture_output=True, text=True, check=False).stdout
    return [path for path in re.findall(r"(/\S+) \(0x", listing) if not re.search("libcuda|libnvidia", path)]


def glibc_image(root, *programs):
    """The programs go into /bin. The parts of glibc that a driver's libraries link come too."""
    for program in programs:
        path = shutil.which(program)
        copy_into(root, path, f"/bin/{Path(path).name}")
        for library in libraries_of(path):
            copy_into(root, library)
    [libc] = (Path(path) for path in libraries_of(shutil.which("sh")) if "/libc.so" in path)
    for name in ("libdl.so.2", "libm.so.6", "libpthread.so.0", "librt.so.1"):
        copy_into(root, libc.parent / name)
    for name in ("dev/shm", "etc", "proc", "sys", "tmp"):
        Path(root, name).mkdir(parents=True, exist_ok=True)
    return root
