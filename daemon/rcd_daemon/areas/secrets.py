"""The names of secrets. Their values go no further than `env_file.key_names`."""

from rcd_daemon.cache.disk import Disk
from rcd_daemon.formats import env_file


def secret_keys(disk: Disk, files: list[str]) -> list[str]:
    return list(dict.fromkeys(name for path in files for name in disk.use(_names, path)))


def _names(disk: Disk, path: str) -> list[str]:
    return list(env_file.key_names(disk.read_text(path), path)) if disk.exists(path) else []
