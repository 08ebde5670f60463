"""What a client is told of a call that failed."""

from typing import Any

from rcd_daemon.server.logs import log_fault
from rcd_protocol import errors

_ERROR_CHARACTERS = 16_384  # an error may quote an argument of any length


def named_arguments(name: str, args: dict[str, Any] | None) -> dict[str, Any]:
    if args is None:
        raise errors.BadRequest(
            f"{name}: the parameters must be a list of one map, of named arguments"
        )
    return args


def describe(name: str, error: BaseException) -> dict[str, str]:
    if isinstance(error, RecursionError):
        error = errors.LimitExceeded(f"{name}: the input is nested too deeply")
    elif not isinstance(error, errors.RcdError):
        log_fault(name, error)
        error = errors.InternalError(
            f"{name} failed with {type(error).__name__}; see the daemon's log"
        )
    described = errors.to_wire(error)
    described["message"] = described["message"][:_ERROR_CHARACTERS]
    return described
