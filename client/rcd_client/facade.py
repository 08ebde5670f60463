"""What users hold: clients and sessions, whose only public attributes are the documented ones."""

import os
from collections.abc import Sequence
from typing import Generic, TypeVar

from rcd_client.core import Core
from rcd_protocol import limits

Target = TypeVar("Target")
AnyCore = TypeVar("AnyCore", bound=Core)


class Facade(Generic[Target, AnyCore]):
    """Each method passes `_target` to a call, and has `_core` perform the call's steps."""

    _target: Target
    _core: AnyCore


class ClientBase(Facade[Core, AnyCore]):
    _core_class: type[AnyCore]

    def __init__(
        self,
        socket: str | os.PathLike[str] | None = None,
        *,
        timeout: float = 10.0,
        autostart: bool | None = None,
        command: Sequence[str] | None = None,
        max_bytes: int = 64 * limits.MEBIBYTE,
    ) -> None:
        """Nothing connects until the first call.

        `timeout` is the deadline of one whole call, in seconds. `command` runs the `rcd` program,
        where it is not installed in this Python. `max_bytes` bounds the local copies of results.
        """
        self._target = self._core = self._core_class(socket, timeout, autostart, command, max_bytes)

    @property
    def socket_path(self) -> str:
        return self._core.socket_path

    @property
    def timeout(self) -> float:
        return self._core.timeout

    @timeout.setter
    def timeout(self, seconds: float) -> None:
        self._core.timeout = seconds
