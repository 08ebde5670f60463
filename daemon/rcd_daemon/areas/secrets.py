"""The names of secrets. Their values go no further than `env_file.key_names`."""

from rcd_daemon.cache.disk import Disk
from rcd_daemon.formats import env_file

_LOOP_LINES = 200  # parsing more would hold up the event loop


def secret_keys(disk: Disk, files: list[str]) -> list[str]:
    return list(dict.fromkeys(name for path in files for name in disk.use(_names, path)))


def _names(disk: Disk, path: str) -> list[str]:
    text = disk.read_text(path) if disk.exists(path) else ""
    if text.count("\n") > _LOOP_LINES:
        disk.leave_loop()
    return list(env_file.key_names(text, path))
