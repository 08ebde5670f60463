"""A call's arguments, as a key for the local copy and in their form for the wire."""

import marshal
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from rcd_protocol import limits, values
from rcd_protocol.errors import BadRequest
from rcd_protocol.plan import Variables

Path = str | os.PathLike[str]

_SCALARS = frozenset({str, int, float, bool, type(None)})
_CONTAINERS = frozenset({dict, list, tuple, set, frozenset})


class Paths:
    """Makes one call's paths absolute, and notes if that took the working directory."""

    def __init__(self, base: Path | None = None) -> None:
        self.cwd: str | None = None
        self.base: str | None = None
        self.base = None if base is None else self.one("base", base)

    def one(self, argument: str, path: Path) -> str:
        try:
            text = path if type(path) is str else os.fsdecode(path)
        except TypeError:
            raise BadRequest(
                f"{argument}: a value of type {type(path).__name__} is not a path"
            ) from None
        if text.startswith("/"):
            return text
        if not (self.base or self.cwd):
            try:
                self.cwd = os.getcwd()
            except FileNotFoundError:
                raise BadRequest(f"{text} is relative to a directory that is gone") from None
        # Not abspath: it would fold `link/..`, which the kernel does not.
        return os.path.join(self.base or self.cwd or "", text)

    def many(self, argument: str, paths: Iterable[Path]) -> list[str]:
        return [self.one(argument, path) for path in listed(argument, paths)]


def listed(argument: str, items: Iterable[Any]) -> list[Any]:
    if isinstance(items, str | bytes | os.PathLike) or not isinstance(items, Iterable):
        raise BadRequest(f"{argument} must be a list, not one {type(items).__name__}")
    return list(items)


def as_key(argument: str, items: Iterable[Any]) -> tuple[Any, ...]:
    """A list's items as they are now: it may be changed in place later."""
    if type(items) is list or type(items) is tuple:
        return tuple(items)
    return tuple(listed(argument, items))


def exact_key(data: object) -> bytes | None:
    """Tells apart all plain data that prints differently: 1, 1.0 and True, and a dict's order.

    Keep a result under it only if the data `is_plain`, and else under the bytes that were sent.
    No stand-in for an object, such as its repr, is sure to change when the object does.
    """
    try:
        # Equal data may get other bytes if it shares objects differently. That costs one request.
        return marshal.dumps(data)  # type: ignore[arg-type]
    except ValueError:
        return None


def is_plain(data: Any, depth: int = 0) -> bool:
    """Whether it is made of the built-in types alone. Not bytes: any buffer marshals as them."""
    kind = type(data)
    if kind not in _CONTAINERS or depth > limits.NESTING:
        return kind in _SCALARS
    items = (*data, *data.values()) if kind is dict else data
    return all(type(item) in _SCALARS or is_plain(item, depth + 1) for item in items)


class _Exactly:
    """Equal to a number of the same type only."""

    __slots__ = ("_number",)

    def __init__(self, number: object) -> None:
        self._number = number

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self._number) and repr(other) == repr(self._number)


class RecentKeys:
    """`exact_key` for large data in which the order of a dict does not matter.

    Comparing with a snapshot that shares the data's strings is several times quicker.
    """

    _KEPT = 4

    def __init__(self) -> None:
        self._recent: list[tuple[object, bytes | None]] = []

    def key(self, data: object) -> bytes | None:
        for snapshot, key in self._recent:
            if snapshot == data:
                return key
        key = exact_key(data)
        with suppress(RecursionError):
            self._recent = [(_snapshot(data), key), *self._recent[: self._KEPT - 1]]
        return key


def _snapshot(data: Any) -> object:
    if type(data) is dict and all(type(key) is str for key in data):
        return {key: _snapshot(value) for key, value in data.items()}
    if type(data) is list:
        return list(map(_snapshot, data))
    if type(data) in (bool, int, float):
        return _Exactly(data)
    return data if data is None or type(data) is str else object()  # never equal: no hit


def checked_variables(variables: Variables | None) -> Variables:
    if variables is not None and not isinstance(variables, Mapping):
        raise BadRequest(f"variables must be a mapping, and got {type(variables).__name__}")
    return variables or {}


def sent_variables(variables: Variables | None) -> bytes:
    return values.pack_exact(dict(checked_variables(variables)), values.describe_printed)
