"""Finding a template in the search directories."""

import os

from rcd_daemon.cache.disk import Disk
from rcd_protocol import limits
from rcd_protocol.errors import BadRequest, LimitExceeded

LONGEST_PATH = 4096

Dirs = tuple[str, ...]


def check_call(name: str, dirs: Dirs) -> None:
    if len(dirs) > limits.SEARCH_DIRECTORIES:
        raise LimitExceeded(f"more than {limits.SEARCH_DIRECTORIES} search directories")
    if not 0 < len(name) <= LONGEST_PATH or "\0" in name:
        raise BadRequest(f"{name!r:.80} is not a possible name of a template")


def find(disk: Disk, name: str, dirs: Dirs) -> str | None:
    for place, folder in enumerate(dirs, 1):
        # All but the last directory hold overrides, and most names have none.
        if disk.exists(path := os.path.join(folder, name), is_likely=place == len(dirs)):
            return path
    return None
