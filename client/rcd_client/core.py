"""What `Client` and `AsyncClient` share: options, the fence, and finding a daemon."""

import os
import select
import socket
import sys
import time
import weakref
from _thread import allocate_lock
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, TypeVar

import rcd_protocol
from rcd_client import succession
from rcd_client.channel import Channel, connect, peer, time_left
from rcd_client.fence import Fence
from rcd_protocol import location
from rcd_protocol.errors import ForeignView, StorageError, Unavailable
from rcd_protocol.view import View

# A request whose connection breaks is sent again, to a new daemon if need be.
ATTEMPTS = 4
_LAUNCHES = 3  # for one connection
# How a call fails when the daemon is in a sandbox that hides the caller's files or the state.
REFUSALS = (ForeignView, StorageError)

State = TypeVar("State")

_cores: "weakref.WeakSet[Core]" = weakref.WeakSet()


class Core:
    """A client's inner state. Calls get it as their first argument; users never see it."""

    def __init__(
        self,
        socket: str | os.PathLike[str] | None,
        timeout: float,
        autostart: bool | None,
        command: Sequence[str] | None,
        max_bytes: int,
    ) -> None:
        self.socket_path = os.path.abspath(socket) if socket else location.socket_path()
        self.timeout = timeout
        self.fence = Fence(max_bytes)
        self._autostart = os.environ.get("RCD_AUTOSTART") != "0" if autostart is None else autostart
        self._command = command
        self._attaching = allocate_lock()
        self._met_sandbox = False  # the daemon is in a sandbox, and may have to be replaced
        self._states: dict[type, Any] = {}
        _cores.add(self)

    def state(self, kind: type[State]) -> State:
        """This client's one instance of `kind`, where calls keep things until a close or a fork."""
        try:
            return self._states[kind]  # type: ignore[no-any-return]
        except KeyError:
            return self._states.setdefault(kind, kind())  # type: ignore[no-any-return]

    def _forget(self) -> None:
        self._states = {}
        self.fence.detach()

    def _after_fork(self) -> None:
        self._attaching = allocate_lock()
        self._states = {}
        self.fence.after_fork()

    def _open(self, deadline: float) -> socket.socket:
        """A connection for requests, to a daemon that has been greeted."""
        location.require_linux()
        with self._turn_to_attach(deadline):
            if not self.fence.is_attached():
                self._attach(deadline)
        return self._connect(deadline)

    def _leave_sandbox(self, deadline: float) -> bool:
        """After a refusal. True if a daemon that sees this process's files now serves."""
        with self._turn_to_attach(deadline):
            if not self.fence.is_attached():
                self._attach(deadline, was_refused=True)
            return self.fence.is_attached()

    @contextmanager
    def _turn_to_attach(self, deadline: float) -> Iterator[None]:
        # Polled, since gevent or eventlet may have patched threading after this lock was made.
        # Blocking on it would then stop every green thread, its holder included.
        lock = self._attaching
        while not lock.acquire(blocking=False):
            time.sleep(min(0.001, time_left(deadline)))
        try:
            yield
        finally:
            lock.release()

    def _attach(self, deadline: float, was_refused: bool = False) -> None:
        may_replace = self._autostart
        while True:
            channel = Channel(self._connect(deadline))
            descriptors: list[int] = []
            is_kept = False
            try:
                hello, descriptors = channel.greet(deadline)
                if may_replace and self._would_improve(channel, hello, was_refused, deadline):
                    may_replace = not self._replace(channel, hello, deadline)
                    continue
                self._check_greeting(hello)
                self._met_sandbox |= may_replace and hello.get("view") in (View.USED, View.IDLE)
                is_kept = True
                return self.fence.attach(channel, hello, descriptors)
            finally:
                if not is_kept:
                    channel.close()
                    for descriptor in descriptors:
                        os.close(descriptor)

    def _check_greeting(self, hello: dict[str, Any]) -> None:
        is_too_old = _release(hello["version"]) < _release(rcd_protocol.OLDEST_DAEMON)
        if is_too_old or hello["protocol"] != rcd_protocol.PROTOCOL:
            raise Unavailable(
                f"the daemon at {self.socket_path} is rcd {hello['version']}, which cannot "
                f"serve this client ({rcd_protocol.__version__}); upgrade the older one, "
                "then run `rcd stop`"
            )
        if hello.get("full"):
            raise Unavailable(hello["full"])

    def _would_improve(
        self, channel: Channel, hello: dict[str, Any], was_refused: bool, deadline: float
    ) -> bool:
        """Whether a restart would bring a better daemon. A needless one would be repeated."""
        if hello.get("view") == View.FIXED:  # a container leaves its host's daemon alone
            return False
        if hello.get("supervised"):
            return bool(hello.get("reinstalled"))
        running, own = _release(hello["version"]), _release(rcd_protocol.__version__)
        is_impaired = running <= own and succession.is_better_placed(
            hello, sees_daemon=peer(channel.socket)[0] != 0, was_refused=was_refused
        )
        if not (hello.get("reinstalled") or is_impaired or running < own):
            return False
        from rcd_client.launch import version_to_launch

        offered = _release(version_to_launch(self.socket_path, self._command, deadline))
        if hello.get("reinstalled"):
            return bool(offered)
        return offered >= running if is_impaired else offered > running

    def _replace(self, channel: Channel, hello: dict[str, Any], deadline: float) -> bool:
        """Stop the daemon and start another. False if another client did so first."""
        from rcd_client.launch import settings_of, sole_starter, start

        settings = settings_of(peer(channel.socket)[0]) if hello.get("view") == View.SAME else {}
        # Held across the stop, so that none of the old daemon's busy clients starts the new one.
        with sole_starter(self.socket_path, time_left(deadline)) as is_sole:
            if not is_sole:
                raise TimeoutError
            with suppress(ConnectionError):
                channel.call("stop", deadline)
                channel.wait(select.POLLIN, deadline)  # it hangs up when it no longer listens
                self._connect(deadline, partial(start, settings=settings)).close()
                return True
        return False

    def _connect(self, deadline: float, start: Callable[..., bool] | None = None) -> socket.socket:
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

            if (start or launch)(self.socket_path, self._command, deadline):
                launches += 1
            else:
                time.sleep(min(0.01, time_left(deadline)))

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


if sys.platform == "linux":
    os.register_at_fork(after_in_child=_reset_all)
