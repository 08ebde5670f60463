"""Edit lists: how `prepare_request` describes a body without sending all of it back.

An edit is `[operation, path, value]`. The path's last step is the key or index to "set",
to "delete", or to "insert" before. Edits apply in order.
"""

from collections.abc import Callable, Sequence
from typing import Any

import msgpack

from rcd_protocol.messages import extend


def packer() -> Callable[[object], bytes]:
    """Packs one message after another, where making a packer for each would be most of the work."""
    return msgpack.Packer(unicode_errors="surrogatepass", default=extend, buf_size=4096).pack  # type: ignore[no-any-return]


class Draft:
    """A body under edit. What an edit touches is copied first, so the original never changes."""

    def __init__(self, original: dict[str, Any]) -> None:
        self.body = dict(original)
        self.edits: list[list[Any]] = []
        self._copies: dict[int, Any] = {}  # holding each copy keeps its id from being reused

    def edit(self, operation: str, path: Sequence[str | int], value: Any = None) -> None:
        self.edits.append([operation, path, value])
        parent: Any = self.body
        for step in path[:-1]:
            child = parent[step]
            if id(child) not in self._copies:
                child = parent[step] = (
                    list(child) if isinstance(child, list | tuple) else dict(child)
                )
                self._copies[id(child)] = child
            parent = child
        if operation == "set":
            parent[path[-1]] = value
        elif operation == "insert":
            parent.insert(path[-1], value)
        else:
            del parent[path[-1]]


def edited(body: Any, edits: Sequence[Sequence[Any]]) -> Any:
    """A copy of `body` with the edits made. It shares whatever they do not touch."""
    if not isinstance(body, dict):
        return body
    draft = Draft(body)
    for operation, path, value in edits:
        draft.edit(operation, path, value)
    return draft.body
