"""One blocking connection to the daemon."""

import os
import select
import socket
import struct
import time
from typing import Any

from rcd_protocol import errors, messages
from rcd_protocol.errors import RcdError, Unavailable

READ_BYTES = 1 << 16
_MAX_DESCRIPTORS = 2
_LONGEST_POLL_SECONDS = 86_400  # its milliseconds must fit an int


def time_left(deadline: float) -> float:
    left = deadline - time.monotonic()
    if left <= 0:
        raise TimeoutError
    return left


def connect(path: str, deadline: float) -> socket.socket:
    """A socket connected to a daemon of this user's."""
    sock = socket.socket(socket.AF_UNIX)
    try:
        sock.setblocking(False)  # a socket timeout would double a round trip's system calls
        while True:
            time_left(deadline)
            try:
                sock.connect(path)
                break
            except BlockingIOError:  # the listen queue is full
                time.sleep(0.005)
        _, uid = peer(sock)
        if uid != os.geteuid():
            raise Unavailable(f"{path} is served by another user (uid {uid}); set RCD_SOCKET")
    except BaseException:
        sock.close()
        raise
    return sock


def peer(sock: socket.socket) -> tuple[int, int]:
    """The other end's pid, which is 0 outside this process namespace, and its uid."""
    pid, uid, _ = struct.unpack("iII", sock.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    return pid, uid


def outcome(reply: list[Any]) -> Any:
    if reply[2] is not None:
        raise errors.from_wire(reply[2])
    return reply[3]


def _is_ready(sock: socket.socket, event: int, seconds: float) -> bool:
    """Looks `select.poll` up each time, since gevent or eventlet may patch it at any moment."""
    try:
        poller = select.poll()
    except AttributeError:  # eventlet removes it, and its select takes descriptors past 1023
        reading, writing = ([sock], []) if event == select.POLLIN else ([], [sock])
        return any(select.select(reading, writing, [], seconds))
    poller.register(sock, event)
    return bool(poller.poll(seconds * 1000))


class Channel:
    """Carries one call at a time. Close it if a call is cut short: the reply may still come."""

    def __init__(self, sock: socket.socket) -> None:
        self.socket = sock
        self._decoder = messages.Decoder()

    def exchange(self, request: bytes, deadline: float) -> list[Any]:
        self._send(request, deadline)
        return self._receive(deadline)

    def call(self, method: str, deadline: float) -> Any:
        return outcome(self.exchange(messages.request(0, method, {}), deadline))

    def greet(self, deadline: float) -> tuple[dict[str, Any], list[int]]:
        """The daemon's description of itself, and the fence's descriptors."""
        self._send(messages.request(0, "hello", {}), deadline)
        self.wait(select.POLLIN, deadline)
        # socket.recv_fds ignores its flags, and so cannot receive close-on-exec.
        data, extras, _, _ = self.socket.recvmsg(
            READ_BYTES, socket.CMSG_SPACE(_MAX_DESCRIPTORS * 4), socket.MSG_CMSG_CLOEXEC
        )
        descriptors = [fd for _, _, payload in extras for fd in memoryview(payload).cast("i")]
        try:
            self._decoder.feed(data)
            return outcome(self._receive(deadline)), descriptors
        except BaseException:
            for descriptor in descriptors:
                os.close(descriptor)
            raise

    def close(self) -> None:
        self.socket.close()

    def wait(self, event: int, deadline: float) -> None:
        while not _is_ready(self.socket, event, min(time_left(deadline), _LONGEST_POLL_SECONDS)):
            pass

    def _send(self, request: bytes, deadline: float) -> None:
        unsent = memoryview(request)
        while unsent:
            try:
                unsent = unsent[self.socket.send(unsent, socket.MSG_NOSIGNAL) :]
            except BlockingIOError:
                self.wait(select.POLLOUT, deadline)

    def _receive(self, deadline: float) -> list[Any]:
        try:
            while (reply := self._decoder.next()) is None:
                self.wait(select.POLLIN, deadline)
                data = self.socket.recv(READ_BYTES)
                if not data:
                    raise ConnectionResetError("the daemon closed the connection")
                self._decoder.feed(data)
        except RcdError as error:
            raise Unavailable(f"the daemon's reply cannot be read: {error}") from None
        return reply
