"""Giving each caller its own copy of a result, several times faster than `copy.deepcopy`."""

import sys
from collections.abc import Callable
from typing import Any

_IMMUTABLE = frozenset({str, bytes, int, float, bool, type(None)})


_WEIGHED_OBJECTS = 100_000


class _NotATree(Exception):
    pass


def copier(value: Any) -> Callable[[], Any]:
    """A function that returns a new copy of the value as it is now."""
    try:
        return _plain_copier(value, set()) or (lambda: value)
    except (_NotATree, RecursionError):
        from copy import deepcopy

        snapshot = deepcopy(value)
        return lambda: deepcopy(snapshot)


def weigh(value: object) -> int:
    """About how much memory a value holds on to."""
    seen: set[int] = set()
    size, pending = 0, [value]
    while pending and len(seen) < _WEIGHED_OBJECTS:
        item = pending.pop()
        if id(item) in seen or callable(item):
            continue
        seen.add(id(item))
        size += sys.getsizeof(item, 0)
        if isinstance(item, dict):
            pending += (*item, *item.values())
        elif isinstance(item, list | tuple | set | frozenset):
            pending += item
        elif type(attributes := getattr(item, "__dict__", None)) is dict:
            pending.append(attributes)
    return size


def _plain_copier(value: Any, seen: set[int]) -> Callable[[], Any] | None:
    """Works out once which parts need copying. None if none does."""
    kind = type(value)
    if kind in _IMMUTABLE:
        return None
    if kind in (tuple, frozenset) and not any(_plain_copier(item, seen) for item in value):
        return None
    if kind not in (dict, list) or id(value) in seen:
        raise _NotATree
    seen.add(id(value))
    items = value.items() if kind is dict else enumerate(value)
    nested = [(key, copy) for key, item in items if (copy := _plain_copier(item, seen))]
    shallow: Callable[[], Any] = value.copy().copy
    if not nested:
        return shallow

    def copy_nested() -> Any:
        result = shallow()
        for key, copy in nested:
            result[key] = copy()
        return result

    return copy_nested
