"""The mount table: which file system a path is on."""

import os
import re

# Every change to these passes through this kernel, so inotify reports it. Elsewhere events go
# missing without an error, and a probe can mislead: some shares report all but deletions.
LOCAL_FILE_SYSTEMS = frozenset(
    {"bcachefs", "btrfs", "devtmpfs", "erofs", "ext2", "ext3", "ext4", "f2fs", "jfs", "overlay"}
    | {"ramfs", "rootfs", "squashfs", "tmpfs", "xfs", "zfs"}
)

# Their files change without a trace in stat, and /proc/self would be the daemon.
VIRTUAL_FILE_SYSTEMS = frozenset({"cgroup", "cgroup2", "debugfs", "proc", "sysfs", "tracefs"})


class MountTable:
    def __init__(self) -> None:
        # Polling this for POLLPRI tells, once, that the table has changed.
        self.signal = os.open("/proc/self/mountinfo", os.O_RDONLY)
        self.reload()

    def reload(self) -> None:
        # Looking up by path needs no system call, which a hung file server could block. Looking up
        # by device is still right after a folder above a mount point was renamed.
        self.by_path: dict[str, str] = {}
        self.by_device: dict[int, str] = {}
        with open(self.signal, "rb", closefd=False) as table:  # a new descriptor may not be had
            table.seek(0)
            lines = table.readlines()
        for line in lines:
            fields = line.split(b" ")
            path = re.sub(rb"\\([0-7]{3})", lambda octal: bytes([int(octal[1], 8)]), fields[4])
            device = os.makedev(*map(int, fields[2].split(b":")))
            file_system = os.fsdecode(fields[fields.index(b"-", 6) + 1])
            self.by_path[os.fsdecode(path)] = self.by_device[device] = file_system
