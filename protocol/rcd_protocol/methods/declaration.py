"""How a method and the types of its arguments are declared."""

from collections.abc import Callable
from typing import Any

from rcd_protocol.errors import BadRequest


class Type:
    def __init__(self, description: str, accepts: Callable[[Any], bool]) -> None:
        self.description = description
        self.accepts = accepts


def of_type(description: str, *types: type) -> Type:
    return Type(description, lambda value: type(value) in types)


def list_of(description: str, item: Type) -> Type:
    return Type(description, lambda value: type(value) is list and all(map(item.accepts, value)))


def map_of(description: str, item: Type) -> Type:
    return Type(
        description,
        lambda value: (
            type(value) is dict and all(type(k) is str and item.accepts(value[k]) for k in value)
        ),
    )


def one_of(*choices: str) -> Type:
    return Type("one of " + ", ".join(map(repr, choices)), lambda value: value in choices)


ANY = Type("anything", lambda value: True)
BOOL = of_type("true or false", bool)
INT = of_type("an integer", int)
STR = of_type("a string", str)
BYTES = of_type("bytes", bytes)
MAP = map_of("a map with string keys", ANY)
STRS = list_of("a list of strings", STR)
PATH = Type("an absolute path", lambda v: type(v) is str and v[:1] == "/" and "\0" not in v)
PATHS = list_of("a list of absolute paths", PATH)


class Method:
    """A wire method. The daemon runs the function of this name in `rcd_daemon.areas.<area>`.

    A `cached` function takes a `Disk` first, and its result is kept until what it read changes.
    Any other takes the daemon's `Services` first, and may return an awaitable. A method that
    `reads_files`, as all cached ones may, is refused to a client that sees other files.
    """

    def __init__(
        self,
        name: str,
        area: str,
        required: dict[str, Type] | None = None,
        optional: dict[str, Type] | None = None,
        *,
        cached: bool = False,
        reads_files: bool | None = None,
    ) -> None:
        self.name = name
        self.area = area
        self.required = required or {}
        self.types = self.required | (optional or {})
        self.cached = cached
        self.reads_files = cached if reads_files is None else reads_files

    def reads_files_for(self, args: dict[str, Any]) -> bool:
        """Any other method does so too when it is given a path."""
        given = (name for name, value in args.items() if value is not None)
        return self.reads_files or any(self.types.get(name) is PATH for name in given)

    def check(self, args: dict[str, Any]) -> dict[str, Any]:
        """The arguments to call with. An optional one that is nil counts as left out."""
        checked = {}
        for name, value in args.items():
            expected = self.types.get(name)
            if expected is None:
                known = ", ".join(self.types) or "none"
                raise BadRequest(f"{self.name}: no argument is named {name!r:.80} (takes: {known})")
            if value is None and name not in self.required:
                continue
            if not expected.accepts(value):
                # The value may be private, so only its type is named.
                raise BadRequest(
                    f"{self.name}: {name} must be {expected.description}, "
                    f"which this {type(value).__name__} is not"
                )
            checked[name] = value
        for name in self.required:
            if name not in checked:
                raise BadRequest(f"{self.name}: the argument {name} is missing")
        return checked
