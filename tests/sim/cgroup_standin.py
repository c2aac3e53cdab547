"""A stand-in for /sys/fs/cgroup on a kernel with the dmem controller, with the faults seen on a real one.

Run as a program, it mounts the tree in the caller's mount namespace. A driver is played by writing a line to
the file `.driver` in its root, and `.log` lists every write:

    load REGION BYTES, unload REGION    a driver comes or goes
    charge REGION BYTES                 for the writer's cgroup; EAGAIN past a limit; negative to free
    nvml CGROUP BUS SOFT HARD           nvmlDeviceSetMemoryLimits
    fault NAME, mend                    `deaf`: limits are accepted and ignored; `no-nvml`
    delegate CGROUP UID

A process is where it was moved, or else where its nearest moved ancestor is.
"""

import contextlib
import errno
import os
import re
import stat
from pathlib import Path

import fusepy

ROOT = "/sys/fs/cgroup"
NO_LIMIT = 2**51 - 1
DELEGATED = ("", "cgroup.procs", "cgroup.subtree_control")


def refuse(code):
    raise fusepy.FuseOSError(code)


def parse_amount(text):
    """As the kernel's memparse, which reads 010 as 8 and wraps silently."""
    if text == "max":
        return NO_LIMIT
    match = re.fullmatch(r"(0x[0-9a-f]+|0[0-7]*|[1-9]\d*|)([kmgtpe]?)", text, re.IGNORECASE)
    if not text or not match:
        refuse(errno.EINVAL)
    digits, unit = match.group(1).lower(), match.group(2).lower()
    number = int(digits or "0", 16 if "x" in digits else 8 if digits.startswith("0") else 10)
    return min((number << 10 * " kmgtpe".index(unit or " ")) % 2**64, NO_LIMIT)


def parent_of(pid):
    with contextlib.suppress(OSError):
        state, parent = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[:2]
        return None if state == "Z" else int(parent)


class Cgroup:
    def __init__(self, parent, owner):
        self.parent, self.children = parent, {}
        self.owner, self.delegate = owner, None
        self.passes_dmem = False
        self.settings = None  # by file and region, while it has dmem files
        self.used = {}

    def lineage(self):
        return [self, *self.parent.lineage()] if self.parent else [self]

    def reset(self, has_dmem):
        self.settings = {"dmem.max": {}, "dmem.min": {}} if has_dmem else None

    def limit(self, region):
        return self.settings["dmem.max"].get(region, NO_LIMIT) if self.settings else NO_LIMIT

    def files(self):
        common = ["cgroup.controllers", "cgroup.procs", "cgroup.subtree_control"]
        if not self.parent:
            return [*common, "dmem.capacity", "dmem.current", ".driver", ".log"]
        return common + (["dmem.current", *self.settings] if self.settings else [])

    def walk(self):
        return [self, *(below for child in self.children.values() for below in child.walk())]


class Tree(fusepy.Operations):
    def __init__(self):
        self.root = Cgroup(None, 0)
        self.regions, self.moved, self.handles = {}, {}, []
        self.faults, self.log = set(), []

    def find(self, path):
        """The cgroup, and the name of its file or "" for its folder."""
        cgroup, parts = self.root, Path(path).parts[1:]
        for position, part in enumerate(parts):
            if part in cgroup.children:
                cgroup = cgroup.children[part]
            elif position == len(parts) - 1 and part in cgroup.files():
                return cgroup, part
            else:
                refuse(errno.ENOENT)
        return cgroup, ""

    def place_of(self, pid):
        while pid and pid not in self.moved:
            pid = parent_of(pid)
        return self.moved.get(pid, self.root)

    def members(self, cgroup):
        pids = (int(name) for name in os.listdir("/proc") if name.isdigit())
        return [pid for pid in pids if self.place_of(pid) is cgroup and parent_of(pid) is not None]

    def getattr(self, path, _handle=None):
        cgroup, name = self.find(path)
        owner = cgroup.delegate if cgroup.delegate is not None and name in DELEGATED else cgroup.owner
        mode = stat.S_IFDIR | 0o755 if not name else stat.S_IFREG | (0o666 if name == ".driver" else 0o644)
        return {"st_mode": mode, "st_uid": owner, "st_nlink": 1}

    def readdir(self, path, _handle):
        cgroup, _ = self.find(path)
        return [".", "..", *cgroup.children, *cgroup.files()]

    def mkdir(self, path, _mode):
        parent, _ = self.find(Path(path).parent)
        child = parent.children[Path(path).name] = Cgroup(parent, fusepy.fuse_get_context()[0])
        child.reset(parent.passes_dmem)

    def rmdir(self, path):
        cgroup, _ = self.find(path)
        if cgroup.children or self.members(cgroup):
            refuse(errno.EBUSY)
        del cgroup.parent.children[Path(path).name]

    def truncate(self, _path, _length, _handle=None):
        pass

    def open(self, path, _flags):
        self.handles.append(self.find(path)[0].settings)
        return len(self.handles) - 1

    def opened(self, path, handle):
        cgroup, name = self.find(path)
        if name.startswith("dmem.") and self.handles[handle] is not cgroup.settings:
            refuse(errno.ENODEV)
        return cgroup, name

    def lines(self, cgroup, name):
        if name == "cgroup.controllers":
            return ["cpu dmem" if cgroup.settings or not cgroup.parent else "cpu"]
        if name == "cgroup.subtree_control":
            return ["cpu dmem" if cgroup.passes_dmem else "cpu"]
        if name == "cgroup.procs":
            return self.members(cgroup)
        if name.startswith("."):
            return self.log
        amounts = {"dmem.capacity": self.regions, "dmem.current": cgroup.used, **(cgroup.settings or {})}[
            name
        ]
        values = {
            region: amounts.get(region, NO_LIMIT if name == "dmem.max" else 0) for region in self.regions
        }
        return [f"{region} {'max' if value == NO_LIMIT else value}" for region, value in values.items()]

    def read(self, path, size, offset, handle):
        text = "".join(f"{line}\n" for line in self.lines(*self.opened(path, handle)))
        return text.encode()[offset : offset + size]

    def write(self, path, data, _offset, handle):
        cgroup, name = self.opened(path, handle)
        text = data.decode().strip()
        self.log.append(f"{path}: {text}")
        if name == ".driver":
            verb, *words = text.split()
            getattr(self, f"driver_{verb}")(*words)
        elif name == "cgroup.procs":
            self.move(int(text), cgroup)
        elif name == "cgroup.subtree_control" and text in ("+dmem", "-dmem"):
            self.pass_dmem(cgroup, text == "+dmem")
        else:
            words = re.split(r"[ \t]", text, maxsplit=1)
            if len(words) != 2 or name not in (cgroup.settings or ()):
                refuse(errno.EINVAL)
            self.set_amount(cgroup, name, words[0], parse_amount(words[1]))
        return len(data)

    def set_amount(self, cgroup, name, region, amount):
        if region not in self.regions:
            refuse(errno.EINVAL)
        if "deaf" not in self.faults and (name != "dmem.max" or amount >= cgroup.used.get(region, 0)):
            cgroup.settings[name][region] = amount

    def move(self, pid, cgroup):
        if cgroup.parent and cgroup.passes_dmem:
            refuse(errno.EBUSY)
        source = self.place_of(pid)
        if source is not self.root:
            self.moved |= dict.fromkeys(self.members(source), source)
        self.moved[pid] = cgroup

    def pass_dmem(self, cgroup, passes):
        if passes and cgroup.parent and not cgroup.settings:
            refuse(errno.ENOENT)
        if passes and cgroup.parent and self.members(cgroup):
            refuse(errno.EBUSY)
        if not passes and any(child.passes_dmem for child in cgroup.children.values()):
            refuse(errno.EBUSY)
        if passes != cgroup.passes_dmem:
            cgroup.passes_dmem = passes
            for child in cgroup.children.values():
                child.reset(passes)

    def driver_load(self, region, capacity):
        self.regions[region] = int(capacity)

    def driver_unload(self, region):
        del self.regions[region]
        for cgroup in self.root.walk():
            for amounts in (cgroup.used, *(cgroup.settings or {}).values()):
                amounts.pop(region, None)

    def driver_charge(self, region, amount):
        lineage = self.place_of(fusepy.fuse_get_context()[2]).lineage()
        if any(cgroup.used.get(region, 0) + int(amount) > cgroup.limit(region) for cgroup in lineage):
            refuse(errno.EAGAIN)
        for cgroup in lineage:
            cgroup.used[region] = cgroup.used.get(region, 0) + int(amount)

    def driver_nvml(self, folder, bus, soft, hard):
        cgroup, _ = self.find(folder.removeprefix(ROOT))
        region = next((name for name in self.regions if f":{bus}:" in name.upper()), None)
        if "no-nvml" in self.faults or fusepy.fuse_get_context()[0] != 0:
            refuse(errno.EPERM)
        self.set_amount(cgroup, "dmem.min", region, int(soft))
        self.set_amount(cgroup, "dmem.max", region, int(hard))

    def driver_fault(self, name):
        self.faults.add(name)

    def driver_mend(self):
        self.faults.clear()

    def driver_delegate(self, path, user):
        self.find(path)[0].delegate = int(user)

    def getxattr(self, path, name, _position=0):
        if name != "trusted.delegate" or self.find(path)[0].delegate is None:
            refuse(errno.ENODATA)
        return b"1"


if __name__ == "__main__":
    uncached = {"direct_io": True, "attr_timeout": 0, "entry_timeout": 0, "negative_timeout": 0}
    fusepy.FUSE(
        Tree(), ROOT, foreground=True, nothreads=True, allow_other=True, default_permissions=True, **uncached
    )
