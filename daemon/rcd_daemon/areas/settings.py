"""An agent's settings: stored values over environment entries over defaults."""

import json
import os
from typing import Any

from rcd_daemon.cache.disk import Disk
from rcd_daemon.cache.observe import DIRECTORY, MISSING
from rcd_daemon.formats import env_file
from rcd_daemon.formats.json_file import load_json
from rcd_protocol.errors import BadFile

_BOOLEANS = {
    **dict.fromkeys(("true", "1", "yes", "on"), True),
    **dict.fromkeys(("false", "0", "no", "off"), False),
}
_EXPECTED = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    list: "a JSON array",
    dict: "a JSON object",
}


def get_settings(
    disk: Disk, directory: str, defaults: dict[str, Any] | None = None, env_prefix: str = ""
) -> dict[str, Any]:
    if (kind := disk.locate(directory)[0]) not in (DIRECTORY, MISSING):
        raise BadFile(f"{directory} is a {kind}; get_settings takes the directory of settings.json")
    defaults = defaults or {}
    stored = disk.use(_stored, os.path.join(directory, "settings.json"))
    env_path = os.path.join(directory, ".env")
    # A host that memoises on its settings expects these two to count as well.
    disk.follow(env_path)
    disk.follow(os.path.join(directory, "secrets.env"))
    unset = {key: default for key, default in defaults.items() if key not in stored}
    from_env = _from_env(disk, env_path, env_prefix, unset) if env_prefix and unset else {}
    return defaults | from_env | stored


def _stored(disk: Disk, path: str) -> dict[str, Any]:
    if not disk.exists(path):
        return {}
    stored = load_json(disk.read_text(path), path)
    if not isinstance(stored, dict):
        raise BadFile(f"{path}, line 1: the settings must be a JSON object")
    return stored


def _from_env(disk: Disk, path: str, prefix: str, defaults: dict[str, Any]) -> dict[str, Any]:
    if not disk.exists(path):
        return {}
    entries = {}
    for entry in env_file.entries(disk.read_text(path), path):
        disk.leave_loop_if_slow()
        if entry.value is not None:
            entries[entry.key] = entry
        elif entry.key is None and entry.written.removeprefix("export").lstrip().startswith(prefix):
            raise BadFile(f"{path}, line {entry.line}: expected NAME=value")
    found = {}
    for key, default in defaults.items():
        names = prefix + key, prefix + key.upper(), (prefix + key).upper()
        match = next((entries[name] for name in names if name in entries), None)
        # `NAME=` is how a sample file leaves a setting open. Only a string can be empty.
        if match and (isinstance(default, str) or not _is_empty(match)):
            try:
                found[key] = _cast(match.value or "", type(default))
            except (KeyError, ValueError, RecursionError):
                expected = _EXPECTED[type(default)]
                raise BadFile(
                    f"{path}, line {match.line}: {match.key} must be {expected}"
                ) from None
    return found


def _is_empty(entry: env_file.Assignment) -> bool:
    return not (entry.value or "").strip()


def _cast(text: str, kind: type) -> Any:
    if kind is bool:
        return _BOOLEANS[text.strip().lower()]
    if kind in (int, float):
        return kind(text)
    if kind in (list, dict):
        if type(value := json.loads(text)) is not kind:
            raise ValueError
        return value
    return text
