"""The errors that a call can end in, and their form on the wire."""

from typing import Any


class RcdError(Exception):
    """The base of every error that rcd raises."""


class Unavailable(RcdError):
    """No daemon could be reached, or it did not answer in time."""


class ForeignView(Unavailable):
    """The daemon sees other files than this process does, so it will not read them for it."""


class BadRequest(RcdError, ValueError):
    """The call itself is wrong: an unknown method, or an argument of the wrong type or value."""


class NotFound(RcdError, FileNotFoundError):
    """A file that the call needs does not exist."""


class BadFile(RcdError):
    """A file exists, but cannot be read or understood."""


class TemplateError(RcdError):
    """A template cannot be rendered with these variables."""


class LimitExceeded(RcdError):
    """The input is past one of the limits in `rcd_protocol.limits`."""


class StorageError(RcdError):
    """The daemon's state file cannot be read or written."""


class InternalError(RcdError):
    """A fault in rcd. The daemon's log has the traceback."""


def to_wire(error: RcdError) -> dict[str, str]:
    return {"type": type(error).__name__, "message": str(error)}


def from_wire(error: dict[str, Any]) -> RcdError:
    kind = globals().get(error["type"])
    if not (isinstance(kind, type) and issubclass(kind, RcdError)):
        kind = RcdError  # a newer daemon may know more kinds
    return kind(error["message"])
