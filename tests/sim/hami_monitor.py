"""HAMi's monitor, as far as the cache file goes. The offsets are HAMi's own, and come from no header here."""

import mmap
import struct

SIZE, SLOTS, SLOT_SIZE = 2_008_952, 1856, 1960
FIELDS = {
    "magic": (0, "i"),
    "major": (4, "i"),
    "minor": (8, "i"),
    "device_num": (56, "Q"),
    "limit": (1600, "Q"),
    "sm_limit": (1728, "Q"),
    "proc_num": (2_008_896, "i"),
    "utilization_switch": (2_008_900, "i"),
    "recent_kernel": (2_008_904, "i"),
    "priority": (2_008_908, "i"),
    "last_kernel_time": (2_008_912, "q"),
}


class Monitor:
    """Maps the file once and takes no lock, like the real one."""

    def __init__(self, path):
        with open(path, "r+b") as file:
            self.map = mmap.mmap(file.fileno(), SIZE)

    def close(self):
        self.map.close()

    def read(self, name, device=0):
        offset, form = FIELDS[name]
        return struct.unpack_from(form, self.map, offset + 8 * device)[0]

    def write(self, name, value, device=0):
        offset, form = FIELDS[name]
        # Not pack_into, which stores zeros first.
        start = offset + 8 * device
        self.map[start : start + struct.calcsize(form)] = struct.pack(form, value)

    def uuid(self, device):
        return self.map[64 + 96 * device : 160 + 96 * device].rstrip(b"\0").decode()

    def column(self, offset, form="Q"):
        starts = (SLOTS + SLOT_SIZE * slot for slot in range(self.read("proc_num")))
        return [struct.unpack_from(form, self.map, start + offset)[0] for start in starts]

    def used(self, device=0):
        """MiB by PID, of the slots that say they are running."""
        rows = zip(self.column(0, "i"), self.column(1928, "i"), self.column(40 + 64 * device), strict=False)
        return {pid: total / 2**20 for pid, status, total in rows if status}

    def parts(self, device=0):
        return [sum(self.column(offset + 64 * device)) / 2**20 for offset in (8, 16, 24)]

    def utilisation(self, device=0):
        return sum(self.column(1176 + 48 * device))
