"""What `Client` and `AsyncClient` share: options, the fence, and finding a daemon."""

import os
import select
import socket
import weakref
from _thread import allocate_lock
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, TypeVar

import rcd_protocol
from rcd_client.channel import Channel, connect, time_left
from rcd_client.fence import Fence
from rcd_client.steps import Steps
from rcd_protocol import limits, location
from rcd_protocol.errors import Unavailable

# A request whose connection breaks is sent again, to a new daemon if need be.
ATTEMPTS = 4
_LAUNCHES = 3  # for one connection

State = TypeVar("State")
T = TypeVar("T")

_cores: "weakref.WeakSet[Core]" = weakref.WeakSet()


class Core:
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
        self.socket_path = os.path.abspath(socket) if socket else location.socket_path()
        self.timeout = timeout
        self.fence = Fence(max_bytes)
        self._autostart = os.environ.get("RCD_AUTOSTART") != "0" if autostart is None else autostart
        self._command = command
        self._attaching = allocate_lock()
        self._states: dict[type, Any] = {}
        _cores.add(self)

    def state(self, kind: type[State]) -> State:
        """This client's one instance of a class in which a call keeps things. Closing resets it."""
        try:
            return self._states[kind]  # type: ignore[no-any-return]
        except KeyError:
            return self._states.setdefault(kind, kind())  # type: ignore[no-any-return]

    def settle(self, steps: Steps[T]) -> Steps[T] | T:
        """The steps' result if this client can block for it, and else the steps."""
        return steps

    def _forget(self) -> None:
        self._states = {}
        self.fence.detach()

    def _after_fork(self) -> None:
        self._attaching = allocate_lock()
        self._states = {}
        self.fence.after_fork()

    def _open(self, deadline: float) -> socket.socket:
        """A connection for requests, to a daemon that the fence is attached to."""
        if not self._attaching.acquire(timeout=time_left(deadline)):
            raise TimeoutError
        try:
            if not self.fence.is_attached():
                self._attach(deadline)
        finally:
            self._attaching.release()
        return self._connect(deadline)

    def _attach(self, deadline: float, may_replace: bool = True) -> None:
        channel = Channel(self._connect(deadline))
        try:
            hello, descriptors = channel.greet(deadline)
        except BaseException:
            channel.close()
            raise
        replace = may_replace and self._autostart and self._is_outdated(hello, deadline)
        if not replace and hello["protocol"] == rcd_protocol.PROTOCOL:
            self.fence.attach(channel, hello, descriptors)
            return
        try:
            if not replace:
                raise Unavailable(
                    f"the daemon at {self.socket_path} is rcd {hello['version']}, which cannot "
                    f"serve this client ({rcd_protocol.__version__}); upgrade the older one, "
                    "then run `rcd stop`"
                )
            with suppress(ConnectionError):  # another client stopped it first
                channel.call("stop", deadline)
                channel.wait(select.POLLIN, deadline)  # it hangs up when it no longer listens
        finally:
            channel.close()
            for descriptor in descriptors:
                os.close(descriptor)
        self._attach(deadline, may_replace=False)

    def _connect(self, deadline: float) -> socket.socket:
        launches = 0
        while True:
            try:
                return connect(self.socket_path, deadline)
            except (FileNotFoundError, ConnectionRefusedError):
                if not self._autostart:
                    raise Unavailable(
                        f"no daemon listens at {self.socket_path}, and autostart is off"
                    ) from None
            if launches == _LAUNCHES:
                log = location.log_path(self.socket_path)
                raise Unavailable(f"the daemon ends as soon as it has started; see {log}")
            from rcd_client.launch import launch  # slow to import, and seldom needed

            launches += launch(self.socket_path, self._command, deadline)

    def _is_outdated(self, hello: dict[str, Any], deadline: float) -> bool:
        """Whether a restart would bring newer code. If not, clients would stop it for ever."""
        if hello.get("reinstalled"):
            return True
        running = _release(hello["version"])
        if running >= _release(rcd_protocol.__version__) or hello.get("supervised"):
            return False
        from rcd_client.launch import version_to_launch

        return running < _release(version_to_launch(self._command, deadline))

    def _unavailable(self, error: OSError) -> Unavailable:
        if isinstance(error, TimeoutError):
            return Unavailable(
                f"the daemon at {self.socket_path} did not answer within {self.timeout:g} s"
            )
        return Unavailable(f"cannot reach the daemon at {self.socket_path}: {error}")


def _release(version: str) -> list[int]:
    return [int(part) for part in version.split(".") if part.isdigit()]


def _reset_all() -> None:
    for core in _cores:
        core._after_fork()


os.register_at_fork(after_in_child=_reset_all)
