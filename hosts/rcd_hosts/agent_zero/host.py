"""What the parts work with: patches that can be undone, and a memo for Agent Zero's functions."""

import itertools
import os
from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import wraps
from importlib import import_module
from typing import Any, NamedTuple

from rcd_client import RcdError, Unavailable
from rcd_hosts.agent_zero.digests import DIGESTS
from rcd_hosts.agent_zero.link import Link
from rcd_hosts.agent_zero.release import Release

Function = Callable[..., Any]

_SERIALS = 4096


class UseStock(Exception):
    """This call is one for Agent Zero's own function."""


class Part(NamedTuple):
    name: str
    install: Callable[["Host"], None]
    relies_on: tuple[str, ...]  # the sources whose behaviour it assumes; see `release`


class Host:
    def __init__(
        self,
        root: str,
        link: Link,
        warn_once: Callable[[str], None],
        digests: Mapping[str, str] = DIGESTS,
    ) -> None:
        self.root = root
        self.link = link
        self.rcd = link.client
        self.release = Release(root, digests, self._step_around)
        self.warn_once = warn_once
        self._patches: list[tuple[Any, str, Any, Any]] = []
        self._serials: dict[Hashable, int] = {}
        self._counter = itertools.count()
        self._environment: tuple[dict[bytes, bytes], int] = {}, -1

    def apply(self, parts: Iterable[Part]) -> None:
        # All are checked first, since one part's patch would look foreign to the next.
        checked = [(p, [s for s in p.relies_on if not self.release.knows(s)]) for p in parts]
        for part, changed in checked:
            reason, before = f"{', '.join(changed)} changed", len(self._patches)
            if not changed:
                try:
                    part.install(self)
                    continue
                except (ImportError, AttributeError) as error:
                    reason = str(error)
                    self._undo(before)
            self.warn_once(f"leaving {part.name} to Agent Zero: {reason}")

    def _step_around(self, source: str) -> None:
        self.warn_once(f"leaving the work of {source} to Agent Zero: it changed")

    def restore(self) -> None:
        self.link.close()  # which also idles any patch that was imported by name, or wrapped
        self._undo(0)

    def _undo(self, kept: int) -> None:
        while len(self._patches) > kept:
            owner, name, stock, patched = self._patches.pop()
            if getattr(owner, name) is patched:
                setattr(owner, name, stock)

    def replace(self, owner: Any, name: str, patched: Function) -> None:
        self._patches.append((owner, name, getattr(owner, name), patched))
        setattr(owner, name, patched)

    def patch(self, owner: Any, name: str) -> Callable[[Function], None]:
        """Decorates a faster form of a function, which is given the stock one first."""
        return lambda fast: self.replace(owner, name, self.guard(getattr(owner, name), fast))

    def guard(self, stock: Function, fast: Function) -> Function:
        """`fast`, or else `stock`, which must be safe to call after `fast` has failed."""
        link = self.link

        @wraps(stock)
        def patched(*args: Any, **kwargs: Any) -> Any:
            if not link.up:
                return stock(*args, **kwargs)
            failure = None
            try:
                return fast(stock, *args, **kwargs)
            except Unavailable as error:
                link.lose(error)
            except (UseStock, RcdError):
                pass
            except Exception as error:
                failure = type(error).__name__  # its message might quote a secret
            result = stock(*args, **kwargs)
            if failure:  # and it was not Agent Zero's own error, or that would have raised it
                self.warn_once(f"{failure} in the cached {stock.__name__}; used Agent Zero's own")
            return result

        return patched

    def patch_extensible(self, owner: Any, name: str, fast: Function | None = None) -> None:
        """Speed up an `@extensible` function. Its hooks run as ever, around `fast` if given."""
        extension, link = import_module("helpers.extension"), self.link
        agent_class = import_module("agent").Agent
        stock = getattr(owner, name)
        body = self.guard(stock.__wrapped__, fast) if fast else stock.__wrapped__
        hooked = extension.extensible(body)
        hooks = self.hooks_of(stock)

        @wraps(stock)
        def patched(*args: Any, **kwargs: Any) -> Any:
            if not link.up:
                return stock(*args, **kwargs)
            for agent in (kwargs.get("agent"), *args, None):
                if isinstance(agent, agent_class) and agent.__dict__:
                    break
            return (hooked if hooks(agent) else body)(*args, **kwargs)

        self.replace(owner, name, patched)

    @staticmethod
    def hooks_of(function: Function) -> Callable[[Any], list[Any]]:
        """Finds the extension classes that run around an `@extensible` function, for an agent."""
        extension, cache = import_module("helpers.extension"), import_module("helpers.cache")
        area = extension._CLASSES_CACHE_AREA
        path = f"_functions.{function.__module__}.{function.__qualname__}".replace(".", "/")
        start, end = f"{path}/start", f"{path}/end"

        def hooks(agent: Any) -> Any:
            scope = cache.determine_cache_key(agent)
            before, after = cache.get(area, (*scope, start)), cache.get(area, (*scope, end))
            if before is None or after is None:  # going through this takes twice as long
                before, after = (extension._get_extension_classes(p, agent) for p in (start, end))
            return before + after

        return hooks

    def memo(self, key: object, compute: Function, **options: Any) -> Any:
        """`Client.memo`, for a function of Agent Zero's. The key may be a function that reads it.

        `compute` must watch every path itself: a patched function that it calls may go to stock.
        """
        before = key() if callable(key) else key

        def checked() -> Any:
            value = compute()
            if callable(key) and key() != before:  # so the value may belong to neither state
                raise UseStock
            try:
                os.close(os.open(os.devnull, os.O_RDONLY))
            except OSError:  # out of descriptors, and Agent Zero takes unread files for empty
                raise UseStock from None
            return value

        return self.rcd.memo(before, checked, **options)

    def serial(self, value: Hashable) -> int:
        """A number that stands for a long value in keys, and never for another."""
        try:
            return self._serials[value]
        except KeyError:
            if len(self._serials) >= _SERIALS:
                self._serials.clear()
            return self._serials.setdefault(value, next(self._counter))

    def environment(self) -> int:
        """A number that changes when `os.environ` does."""
        now = os.environ._data  # type: ignore[attr-defined]  # the public view is 50 times slower
        seen = self._environment
        if seen[0] != now:
            seen = self._environment = now.copy(), next(self._counter)
        return seen[1]
