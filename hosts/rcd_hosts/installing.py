"""What installers and doctor checks share with the command line that runs them."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

Say = Callable[[str], None]  # shows the user a message

OK, NOTE, FAULT = "ok", "note", "fault"  # with a note, rcd is right but may be slower


class Finding(NamedTuple):
    level: str
    message: str
    mend: str | None = None


def is_copy(source: Path, copy: Path, pattern: str) -> bool:
    """Whether `copy` has each of the source's files that match, byte for byte."""
    pairs = ((path, copy / path.relative_to(source)) for path in source.rglob(pattern))
    return all(new.is_file() and new.read_bytes() == old.read_bytes() for old, new in pairs)
