"""The `syntax` argument."""

from collections.abc import Callable, Mapping
from typing import Any, Literal

from rcd_protocol.errors import BadRequest


class Jinja:
    """`syntax="jinja"` with these options of `jinja2.Environment`."""

    __slots__ = ("_options",)

    def __init__(
        self,
        *,
        trim_blocks: bool = False,
        lstrip_blocks: bool = False,
        keep_trailing_newline: bool = False,
        filters: Mapping[str, Callable[..., Any]] | None = None,
    ) -> None:
        whitespace = bool(trim_blocks), bool(lstrip_blocks), bool(keep_trailing_newline)
        self._options = whitespace, tuple((filters or {}).items())

    @property
    def whitespace(self) -> dict[str, Any]:
        names = "trim_blocks", "lstrip_blocks", "keep_trailing_newline"
        return dict(zip(names, self._options[0], strict=True))

    @property
    def filters(self) -> dict[str, Callable[..., Any]]:
        return dict(self._options[1])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Jinja) and self._options == other._options

    def __hash__(self) -> int:
        return hash(self._options[0])  # a filter need not be hashable


Syntax = Literal["jinja"] | Jinja | None


def jinja_options(syntax: Syntax) -> Jinja:
    if isinstance(syntax, Jinja):
        return syntax
    if syntax != "jinja":
        raise BadRequest(f'syntax must be "jinja", a Jinja(...) or None, not {syntax!r:.80}')
    return Jinja()
