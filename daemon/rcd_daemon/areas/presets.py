"""Model presets."""

import os
from typing import Any

from rcd_daemon.cache.disk import Disk
from rcd_daemon.formats.json_file import load_json
from rcd_daemon.formats.toml_file import load_toml
from rcd_daemon.formats.yaml_file import load_yaml
from rcd_protocol.errors import BadFile, NotFound

_LOOP_CHARACTERS = 4096  # parsing more would hold up the event loop
_LOADERS = {".json": load_json, ".toml": load_toml, ".yaml": load_yaml, ".yml": load_yaml}


def get_presets(disk: Disk, files: list[str]) -> Any:
    for path in files:
        if disk.exists(path):
            text = disk.read_text(path)
            if len(text) > _LOOP_CHARACTERS:
                disk.leave_loop()
            return _load(text, path)
    raise NotFound(f"none of the preset files exists ({', '.join(files) or 'none were given'})")


def _load(text: str, path: str) -> Any:
    if load := _LOADERS.get(os.path.splitext(path)[1].lower()):
        return load(text, path)
    presets = load_yaml(text, path)
    if isinstance(presets, str) and "=" in presets:  # YAML reads TOML, INI or dotenv as a string
        raise BadFile(f"{path}: not a YAML map or list; other formats end in .json or .toml")
    return presets
