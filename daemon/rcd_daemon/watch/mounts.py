"""The mount table: which file system a path is on, and whether a process shares this view."""

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

# Every change to these passes through this kernel, so inotify reports it. Elsewhere events go
# missing without an error, and a probe can mislead: some shares report all but deletions.
LOCAL_FILE_SYSTEMS = frozenset(
    {"bcachefs", "btrfs", "devtmpfs", "erofs", "ext2", "ext3", "ext4", "f2fs", "jfs", "overlay"}
    | {"ramfs", "rootfs", "squashfs", "tmpfs", "xfs", "zfs"}
)

# Their files change without a trace in stat, and /proc/self would be the daemon.
VIRTUAL_FILE_SYSTEMS = frozenset({"cgroup", "cgroup2", "debugfs", "proc", "sysfs", "tracefs"})


class Mount(NamedTuple):
    id: int
    device: int
    path: str
    file_system: str


def _mounts(pid: int | str) -> Iterator[Mount]:
    with open(f"/proc/{pid}/mountinfo", "rb") as table:
        lines = table.readlines()
    for line in lines:
        fields = line.split(b" ")
        path = re.sub(rb"\\([0-7]{3})", lambda octal: bytes([int(octal[1], 8)]), fields[4])
        device = os.makedev(*map(int, fields[2].split(b":")))
        file_system = fields[fields.index(b"-", 6) + 1]
        yield Mount(int(fields[0]), device, os.fsdecode(path), os.fsdecode(file_system))


def shares_view(pid: int) -> bool:
    """Whether a process has this one's mount namespace and root directory.

    Mount ids are unique across namespaces, and the paths are relative to the process's root.
    Unlike /proc/PID/ns, the table is also readable for a process that has dropped privileges.
    """
    try:
        return not set(_mounts("self")).isdisjoint(_mounts(pid))
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return False


class MountTable:
    def __init__(self) -> None:
        # Polling this for POLLPRI tells, once, that the table has changed.
        self.signal = os.open("/proc/self/mountinfo", os.O_RDONLY)
        self.reload()

    def reload(self) -> None:
        mounts = list(_mounts("self"))
        # The path is known before anything is touched, which a hung server could block. The device
        # is still right after a folder above a mount point was renamed.
        self.by_path = {mount.path: mount.file_system for mount in mounts}
        self.by_device = {mount.device: mount.file_system for mount in mounts}
