"""Model presets."""

from typing import Any

from rcd_daemon.cache.disk import Disk
from rcd_daemon.formats.yaml_file import load_yaml
from rcd_protocol.errors import NotFound

_LOOP_CHARACTERS = 4096  # parsing more would hold up the event loop


def get_presets(disk: Disk, files: list[str]) -> Any:
    for path in files:
        if disk.exists(path):
            text = disk.read_text(path)
            if len(text) > _LOOP_CHARACTERS:
                disk.leave_loop()
            return load_yaml(text, path)
    raise NotFound(f"none of the preset files exists ({', '.join(files) or 'none were given'})")
