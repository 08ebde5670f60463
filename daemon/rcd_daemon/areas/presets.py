"""Model presets."""

from typing import Any

from rcd_daemon.cache.disk import Disk
from rcd_daemon.formats.yaml_file import load_yaml
from rcd_protocol.errors import NotFound


def get_presets(disk: Disk, files: list[str]) -> Any:
    for path in files:
        if disk.exists(path):
            return load_yaml(disk.read_text(path), path)
    raise NotFound(f"none of the preset files exists ({', '.join(files) or 'none were given'})")
