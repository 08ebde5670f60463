"""The daemon's log. It holds no input: an exception's text may quote some, which may be private."""

import logging
import os
import traceback
from collections.abc import Callable
from typing import Any

from rcd_protocol import limits

log = logging.getLogger(__name__)


class _Handler(logging.StreamHandler):  # type: ignore[type-arg]
    def __init__(self, owns_file: bool, escape: Callable[[str], str]) -> None:
        super().__init__()
        self._owns_file = owns_file
        self._escape = escape

    def format(self, record: logging.LogRecord) -> str:
        return self._escape(super().format(record))

    def emit(self, record: logging.LogRecord) -> None:
        descriptor = self.stream.fileno()
        if self._owns_file and os.fstat(descriptor).st_size > limits.LOG_BYTES:
            os.ftruncate(descriptor, 0)
        super().emit(record)


def start(owns_file: bool, escape: Callable[[str], str]) -> None:
    """Log to standard error. If that is the daemon's own file, empty it whenever it is full."""
    form = "%(asctime)s %(levelname)s %(message)s"
    logging.basicConfig(level=logging.INFO, format=form, handlers=[_Handler(owns_file, escape)])


def log_fault(what: str, error: BaseException) -> None:
    frames = "".join(traceback.format_tb(error.__traceback__))
    log.error("%s failed with %s\n%s", what, type(error).__name__, frames)


def log_loop_fault(_: object, context: dict[str, Any]) -> None:
    log_fault("the event loop's work", context.get("exception") or RuntimeError())
