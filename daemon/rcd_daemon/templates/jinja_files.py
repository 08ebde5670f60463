"""The files of Jinja templates. The client renders them, so only their text is needed here."""

import re
from typing import Any

from rcd_daemon.cache.disk import Disk
from rcd_daemon.templates.lookup import Dirs, find
from rcd_protocol import errors, limits
from rcd_protocol.errors import BadFile, LimitExceeded
from rcd_protocol.plan import jinja_path

# A name that these miss, or find in a comment, costs only time: the client reads what it lacks.
_REFERRING_TAG = re.compile(r"{%[-+]?\s*+(?:include|extends|import|from)\b([^%]*+)")
_QUOTED = re.compile(r'"([^"\n]*+)"|' r"'([^'\n]*+)'")


def collect(disk: Disk, names: dict[str, Dirs], dirs: Dirs) -> dict[str, Any]:
    """These templates and all that they name: each as its path and text, an error, or None.

    `names` has the directories that may hold each.
    """
    files: dict[str, Any] = dict.fromkeys(names)
    pending, size = list(files), 0
    for name in pending:
        try:
            found = disk.use(_read, name, names.get(name, dirs))
        except (BadFile, LimitExceeded) as error:  # which counts only if a render gets there
            files[name] = errors.to_wire(error)
            continue
        if found:
            path, text, named = found
            files[name], size = (path, text), size + len(text)
            pending += (other for other in named if other not in files)
            files |= {other: None for other in named if other not in files}
        _check_size(pending[0], len(files), len(dirs), size)
    return files


def _read(disk: Disk, name: str, dirs: Dirs) -> tuple[str, str, list[str]] | None:
    relative = jinja_path(name)
    path = relative and disk.use(find, relative, dirs)
    if not path:
        return None
    text = disk.use(Disk.read_text, path, False)
    quoted = (a or b for tag in _REFERRING_TAG.findall(text) for a, b in _QUOTED.findall(tag))
    return path, text, list(dict.fromkeys(quoted))


def _check_size(first: str, files: int, dirs: int, characters: int) -> None:
    if files > limits.INCLUDES:
        raise LimitExceeded(f"{first}: more than {limits.INCLUDES:,} includes")
    if files * dirs > limits.INCLUDE_LOOKUPS:
        most = limits.INCLUDE_LOOKUPS
        raise LimitExceeded(f"{first}: the includes take over {most:,} look-ups in directories")
    if characters > (most := limits.RENDERED_CHARACTERS):
        raise LimitExceeded(f"{first}: its templates have more than {most:,} characters")
