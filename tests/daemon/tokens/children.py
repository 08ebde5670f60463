from contextlib import suppress
from pathlib import Path


def daemon_children(daemon):
    """The ids of the processes that count for a daemon."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            parent = int(process.joinpath("stat").read_text().rpartition(")")[2].split()[1])
            if parent == daemon.process.pid and "worker" in (process / "cmdline").read_text():
                found.append(int(process.name))
    return found
