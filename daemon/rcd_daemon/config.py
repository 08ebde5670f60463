"""The daemon's settings file. All of it is checked at the start."""

import os
import re
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from rcd_daemon.sessions.profiles import Declaration, normal_url
from rcd_daemon.sessions.store import address
from rcd_protocol import location
from rcd_protocol.errors import BadFile, BadRequest
from rcd_protocol.methods.declaration import BOOL, STR, STRS, Type
from rcd_protocol.methods.sessions import ENDPOINT_FEATURES, PREPARING

_WHOLE = Type("a whole number", lambda value: type(value) is int and value >= 0)
_POSITIVE = Type("a number above zero", lambda value: type(value) in (int, float) and value > 0)
_DOLLARS = Type("dollars a million tokens", lambda v: type(v) in (int, float) and 0 <= v < 1e9)


class CacheConfig(NamedTuple):
    max_megabytes: int = 128
    max_watches: int = 65_536  # the user's other programs need some too
    inotify: bool = True


class SessionsConfig(NamedTuple):
    keep_days: float = 30
    max_sessions: float = 10_000
    max_megabytes: float = 512
    refusal_days: float = 7


class StoreConfig(NamedTuple):
    url: str = ""  # of a Valkey or Redis server; without one, sessions are kept in SQLite
    prefix: str = ""
    timeout: float = 2

    @property
    def address(self) -> str:
        """Without the password."""
        return address.shown(self.url, self.prefix) if self.url else ""


class Config(NamedTuple):
    cache: CacheConfig = CacheConfig()
    sessions: SessionsConfig = SessionsConfig()
    endpoints: Sequence[Declaration] = ()
    prices: Sequence[Declaration] = ()
    agents: Sequence[Mapping[str, Any]] = ()
    store: StoreConfig = StoreConfig()

    def options_of(self, agent: str, given: dict[str, Any]) -> dict[str, Any]:
        """A call's options over those of its agent's tables. Lists of sections add up."""
        options: dict[str, Any] = {}
        for table in (*(t for t in self.agents if t.get("name", agent) == agent), given):
            lists = {n: [*options.get(n, ()), *v] for n, v in table.items() if type(v) is list}
            options |= {name: value for name, value in table.items() if name != "name"} | lists
        return options


_CACHE = {"max_megabytes": _WHOLE, "max_watches": _WHOLE, "inotify": BOOL}
_SESSIONS = dict.fromkeys(SessionsConfig._fields, _POSITIVE)
_PREFIX = Type(
    "up to 64 letters, digits, dots, hyphens and underscores, from a letter or digit on",
    lambda value: type(value) is str and bool(re.fullmatch(r"([^\W_][\w.-]{0,63})?", value)),
)
_STORE = {"url": STR, "prefix": _PREFIX, "timeout": _POSITIVE}
_ENDPOINT = {
    "url": STR,
    "models": STRS,
    "ttl": _POSITIVE,
    "minimum_tokens": _WHOLE,
    "read": _POSITIVE,
    "write": _POSITIVE,
    **dict.fromkeys(ENDPOINT_FEATURES, BOOL),
}
_PRICE = {"url": STR, "models": STRS} | dict.fromkeys(
    ("input", "output", "read", "write", "long_write"), _DOLLARS
)
_AGENT = {"name": STR} | {
    name: PREPARING[name]
    for name in ("volatile", "specific", "trust_user", "on_change", "retention", "skills", "tail")
}


def load() -> Config:
    path = location.config_path()
    try:
        config = parse(tomllib.loads(Path(path).read_text("utf-8-sig")))
    except FileNotFoundError:
        config = Config()
    except (OSError, ValueError, BadFile) as error:
        raise BadFile(f"{path}: {error}") from None
    config = config._replace(store=_with_environment(config.store))
    if os.environ.get("RCD_INOTIFY") == "0":
        return config._replace(cache=config.cache._replace(inotify=False))
    return config


def parse(tables: Mapping[str, Any]) -> Config:
    for name in tables:
        if name not in Config._fields:
            raise BadFile(f"no table is named {name!r}; they are {', '.join(Config._fields)}")
    return Config(
        CacheConfig(**_checked("[cache]", tables.get("cache", {}), _CACHE)),
        SessionsConfig(**_checked("[sessions]", tables.get("sessions", {}), _SESSIONS)),
        [_declaration("endpoints", t, "url") for t in _each("endpoints", tables, _ENDPOINT)],
        [_declaration("prices", t, "input", "output") for t in _each("prices", tables, _PRICE)],
        _each("agents", tables, _AGENT),
        store=_store(tables.get("store", {})),
    )


def _store(table: object) -> StoreConfig:
    store = StoreConfig(**_checked("[store]", table, _STORE))
    if store.url:
        address.check(store.url, "[store] url")
    return store


def _with_environment(store: StoreConfig) -> StoreConfig:
    if url := os.environ.get("RCD_STORE", "").strip():
        address.check(url, "RCD_STORE")
    if not _PREFIX.accepts(prefix := os.environ.get("RCD_STORE_PREFIX", "").strip()):
        raise BadFile(f"RCD_STORE_PREFIX must be {_PREFIX.description}")
    return store._replace(url=url or store.url, prefix=prefix or store.prefix)


def _checked(name: str, table: object, types: Mapping[str, Type]) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise BadFile(f"{name} must be a table")
    for key, value in table.items():
        if key not in types:
            raise BadFile(f"{name} has no {key!r}; it takes {', '.join(types)}")
        if not types[key].accepts(value):
            raise BadFile(f"{name} {key} must be {types[key].description}")
    return dict(table)


def _each(name: str, tables: Mapping[str, Any], types: Mapping[str, Type]) -> list[dict[str, Any]]:
    listed = tables.get(name, [])
    if not isinstance(listed, list):
        raise BadFile(f"[[{name}]] must be a list of tables")
    return [_checked(f"[[{name}]]", table, types) for table in listed]


def _declaration(name: str, facts: dict[str, Any], *needed: str) -> Declaration:
    for key in needed:
        if facts.get(key, "") == "":
            raise BadFile(f"[[{name}]] needs {'a url' if key == 'url' else f'an {key} price'}")
    try:
        return Declaration(normal_url(facts.pop("url", "")), facts.pop("models", ["*"]), facts)
    except BadRequest:
        raise BadFile(f"[[{name}]] url is not valid") from None
