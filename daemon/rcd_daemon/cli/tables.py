"""Tables. A figure or a name is never broken across lines, however narrow the terminal."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from rcd_daemon.cli.output import safe

if TYPE_CHECKING:  # rich is slow to load, and --json does without it
    from rich.table import Table

Rows = Sequence[Sequence[object]]

_UNBOUNDED = 1_000_000
_GAP = 2
_NARROWEST_PROSE = 16


def format_table(columns: Sequence[str], rows: Rows, *, ends_in_prose: bool = False) -> str:
    """Integers get separators. A column whose title starts with ">" is aligned right.

    With `ends_in_prose`, the last column is wrapped to fit the terminal.
    """
    from rich.console import Console

    table = _table(columns, rows)
    if ends_in_prose:
        room = room_beside(columns[:-1], [row[:-1] for row in rows])
        table.columns[-1].max_width = max(room, _NARROWEST_PROSE)
    console = Console(width=_UNBOUNDED)
    console.on_broken_pipe = _raise_broken_pipe  # type: ignore[method-assign]
    with console.capture() as capture:
        console.print(table)
    return "\n".join(line.rstrip(" ") for line in capture.get().removesuffix("\n").split("\n"))


def room_beside(columns: Sequence[str], rows: Rows) -> int:
    """How wide one more column may be. In a pipe there is no width to keep to."""
    from rich.console import Console

    if not sys.stdout.isatty():
        return _UNBOUNDED
    taken = Console(width=_UNBOUNDED).measure(_table(columns, rows)).maximum
    return Console().width - taken - _GAP


def _table(columns: Sequence[str], rows: Rows) -> "Table":
    from rich.table import Table
    from rich.text import Text

    # All on the left: before 14.3, rich adds the last column's right padding to its width.
    table = Table(box=None, pad_edge=False, padding=(0, 0, 0, _GAP))
    for title in columns:
        justify_right = title.startswith(">")
        table.add_column(
            title.lstrip(">"), justify="right" if justify_right else "left", overflow="fold"
        )
    for row in rows:
        table.add_row(*(Text(f"{cell:,}" if type(cell) is int else safe(cell)) for cell in row))
    return table


def _raise_broken_pipe() -> None:
    """rich would exit with 1, and a closed pipe is no error."""
    raise BrokenPipeError
