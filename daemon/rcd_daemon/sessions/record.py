"""The base of the values that a turn makes by the hundred, at a tenth of a NamedTuple's cost."""

from typing import TYPE_CHECKING, dataclass_transform

from msgspec import Struct, field

if TYPE_CHECKING:  # mypy checks the fields' names and types only for this one
    from dataclasses import replace
else:
    from msgspec.structs import replace

__all__ = ["Record", "replace"]


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
class Record(Struct, frozen=True, omit_defaults=True):
    """Never changed once it is made: `replace` gives a copy."""
