"""The daemon's settings file."""

import os
import tomllib
from pathlib import Path
from typing import Any, NamedTuple

from rcd_protocol import location
from rcd_protocol.errors import BadFile

_TABLES = ("cache", "sessions", "endpoints")


class CacheConfig(NamedTuple):
    max_megabytes: int = 128
    max_watches: int = 65_536  # the user's other programs need some too
    inotify: bool = True


def load() -> dict[str, Any]:
    path = location.config_path()
    try:
        config = tomllib.loads(Path(path).read_text("utf-8-sig"))
    except FileNotFoundError:
        return {}
    except (OSError, ValueError) as error:
        raise BadFile(f"{path}: {error}") from None
    for name in config:
        if name not in _TABLES:
            raise BadFile(f"{path}: no table is named {name!r}; they are {', '.join(_TABLES)}")
    return config


def cache_config(config: dict[str, Any]) -> CacheConfig:
    path, table = location.config_path(), config.get("cache", {})
    if not isinstance(table, dict):
        raise BadFile(f"{path}: cache must be a table")
    defaults = CacheConfig._field_defaults
    for key, value in table.items():
        if key not in defaults:
            raise BadFile(f"{path}: [cache] has no {key!r}; it takes {', '.join(defaults)}")
        if type(value) is not type(defaults[key]) or value < 0:
            expected = "true or false" if key == "inotify" else "a whole number"
            raise BadFile(f"{path}: [cache] {key} must be {expected}")
    settings = CacheConfig(**table)
    return settings._replace(inotify=False) if os.environ.get("RCD_INOTIFY") == "0" else settings
