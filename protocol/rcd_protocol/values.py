"""Python values in a packed form that keeps what plain MessagePack loses.

A tuple stays a tuple, and an object is not mistaken for the string or number that it derives from.
Each such value travels as an array that starts with an empty extension as its marker.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from msgpack import ExtType

from rcd_protocol import messages
from rcd_protocol.errors import BadRequest

_CONTAINERS: dict[int, type] = {2: tuple, 3: set, 4: frozenset}
_CONTAINER_MARKERS = {kind: ExtType(code, b"") for code, kind in _CONTAINERS.items()}
_OBJECT_MARKER = ExtType(5, b"")
_SCALARS: dict[type, Callable[[Any], object]] = {
    str: str.__str__,
    int: int.__int__,
    float: float.__float__,
}


class Foreign:
    """Stands in for an object that stayed in the client, and prints as that did."""

    def __init__(self, kind: str, scalar: object, *printed: Any) -> None:
        self.kind = kind
        self.scalar = scalar  # what it derives from, as a member of a StrEnum does; or None
        self.printed = printed  # by str, repr and bool; empty if it was only described

    def __str__(self) -> str:
        return str(self.printed[0])

    def __repr__(self) -> str:
        return str(self.printed[1])

    def __bool__(self) -> bool:
        return bool(self.printed[2])


def describe(value: object) -> list[object]:
    """An object's type, and the scalar that it derives from."""
    if isinstance(value, Foreign):
        return [_OBJECT_MARKER, value.kind, value.scalar]
    bases = (base(value) for kind, base in _SCALARS.items() if isinstance(value, kind))
    return [_OBJECT_MARKER, type(value).__name__, next(bases, None)]


def describe_printed(value: object) -> list[object]:
    return [*describe(value), str(value), repr(value), bool(value)]


def pack_exact(value: object, objects: Callable[[object], object] | None = None) -> bytes:
    """Objects that are not plain data are refused, unless `objects` describes them."""

    def extend(item: Any) -> object:
        if marker := _CONTAINER_MARKERS.get(type(item)):
            return [marker, *item]
        if type(item) is int:
            return messages.extend(item)
        if objects is None:
            raise TypeError(f"the type {type(item).__name__} is not plain data")
        return objects(item)

    return messages.pack(value, strict_types=True, default=extend)


def unpack_exact(data: bytes) -> Any:
    return messages.unpack(data, list_hook=partial(restore, None))


def restore(on_object: Callable[[Foreign], object] | None, items: list[Any]) -> object:
    """The value that an array stands for."""
    if not items or type(items[0]) is not ExtType:
        return items
    if kind := _CONTAINERS.get(items[0].code):
        return kind(items[1:])
    if items[0] != _OBJECT_MARKER:
        raise BadRequest(f"extension {items[0].code} is not known")
    foreign = Foreign(*items[1:])
    return on_object(foreign) if on_object else foreign
