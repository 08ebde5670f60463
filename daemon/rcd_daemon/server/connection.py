"""One client's connection: requests in, replies out, and no more than its share of the loop."""

import asyncio
import os
import socket
import struct
import time
from collections.abc import Awaitable
from functools import partial
from typing import Any, cast

from rcd_daemon.areas import sessions
from rcd_daemon.formats.request import call_id_of, peek_call, read_call
from rcd_daemon.server import origin
from rcd_daemon.server.annex import large_call
from rcd_daemon.server.crowd import Crowd
from rcd_daemon.server.dispatch import dispatch, plain_result
from rcd_daemon.server.failures import describe, named_arguments
from rcd_daemon.server.framing import RequestDecoder
from rcd_daemon.server.logs import log
from rcd_daemon.server.services import Services
from rcd_protocol import errors, limits, messages, methods
from rcd_protocol.errors import ForeignView, RcdError, Unavailable
from rcd_protocol.methods.declaration import Method
from rcd_protocol.view import View, shares_view

# A connection with more to ask than this allows waits for the others' turns.
_TURN_SECONDS = 50e-6
# A refused client may still be sending. Were it cut off, it would not get to read why.
_LINGER_SECONDS = 5
# Answered past the limit of connections too, so that a full daemon can be seen and replaced.
_ALWAYS_ANSWERED = ("hello", "status", "stop")


class Connection(asyncio.Protocol):
    def __init__(self, services: Services, crowd: Crowd["Connection"]) -> None:
        self._services = services
        self._crowd = crowd
        self._loop = asyncio.get_running_loop()
        self._decoder = RequestDecoder()
        self._pid = 0
        self._shares_view: bool | None = None
        self._tally_row: int | None = None
        self._is_first_request = True
        self._no_room: Unavailable | None = None
        self._is_reading = True
        self._may_write = True
        self._turn: asyncio.Handle | None = None
        self._in_flight: set[asyncio.Future[Any]] = set()
        self._is_finishing = False
        self._lingering: asyncio.TimerHandle | None = None
        self.closed = self._loop.create_future()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._socket = transport.get_extra_info("socket")
        credentials = self._socket.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        self._pid, uid, _ = struct.unpack("iII", credentials)
        self._crowd.members.add(self)
        self._services.connections_by_pid[self._pid] += 1
        excess = len(self._crowd.members) - self._crowd.most
        if uid != os.geteuid():
            self._refuse(Unavailable("this daemon belongs to another user"), linger=False)
        elif excess > 0:
            self._no_room = Unavailable(f"the daemon has its {self._crowd.most:,} connections")
            if excess > self._crowd.spare:
                self._refuse(self._no_room, linger=False)
            else:
                self._loop.call_later(_LINGER_SECONDS, self._refuse, self._no_room, False)

    def connection_lost(self, error: Exception | None) -> None:
        self._crowd.members.discard(self)
        by_pid = self._services.connections_by_pid
        by_pid[self._pid] -= 1
        if not by_pid[self._pid]:
            del by_pid[self._pid]
        if self._tally_row is not None:
            self._services.cache.publisher.return_row(self._tally_row)
        if self._lingering:
            self._lingering.cancel()
        self.closed.set_result(None)

    def data_received(self, data: bytes) -> None:
        if not self._lingering:
            self._decoder.feed(data)
            self._take_turn()
            self._crowd.note_traffic(len(data))

    def eof_received(self) -> bool:
        self.finish()
        return True  # a client may close its half and wait for the replies

    def pause_writing(self) -> None:
        self._may_write = False

    def resume_writing(self) -> None:
        self._may_write = True
        self._queue_turn()

    def finish(self) -> None:
        """Answer the requests that have arrived, then close."""
        self._is_finishing = True
        self._queue_turn()

    def abort(self) -> None:
        self._transport.abort()

    def buffered_bytes(self) -> int:
        return len(self._decoder.pending) + self._transport.get_write_buffer_size()

    def drop(self, error: RcdError) -> None:
        if self._transport.get_write_buffer_size():  # it would not read an error either
            self._transport.abort()
        self._refuse(error)

    def _queue_turn(self) -> None:
        if self._turn is None:
            self._turn = self._loop.call_soon(self._take_queued_turn)

    def _take_queued_turn(self) -> None:
        self._turn = None
        self._take_turn()

    def _take_turn(self) -> None:
        """Answer what has arrived. More is read only when all of that is done."""
        turn_ends = time.monotonic() + _TURN_SECONDS
        while self._may_write and len(self._in_flight) < limits.CALLS_IN_FLIGHT:
            if self._transport.is_closing():
                return
            try:
                frame = self._decoder.next_frame()
            except RcdError as error:
                self._refuse(error)
                return
            if frame is None:
                self._set_reading(not self._is_finishing)
                if self._is_finishing and not self._in_flight:
                    self._transport.close()
                return
            self._answer(frame)
            if self._decoder.pending and time.monotonic() > turn_ends:
                self._queue_turn()
                break
        self._set_reading(False)

    def _set_reading(self, reading: bool) -> None:
        if reading != self._is_reading and not self._transport.is_closing():
            self._is_reading = reading
            (self._transport.resume_reading if reading else self._transport.pause_reading)()

    def _answer(self, frame: bytearray) -> None:
        is_first, self._is_first_request = self._is_first_request, False
        if self._answer_hit(frame):
            return
        try:
            self._crowd.admit(len(frame))
            large = large_call(frame)
            call_id, name, args = (*large, None) if large else read_call(frame)
        except RcdError as error:
            if (call_id := call_id_of(frame)) is None:
                self._refuse(error)
            else:
                self._reply(call_id, errors.to_wire(error), None)
            return
        if self._no_room and name not in _ALWAYS_ANSWERED:
            self._refuse(self._no_room)
            return
        try:
            result: Any
            if large:
                result = sessions.answer_large(self._services, frame)
            else:
                result = self._call(name, args)
            if name == "hello" and is_first and call_id is not None:
                self._greet(call_id, result)
            elif type(result) not in (messages.Packed, int) and isinstance(result, Awaitable):
                future = asyncio.ensure_future(result)
                self._in_flight.add(future)
                self._crowd.in_flight_bytes += len(frame)
                future.add_done_callback(partial(self._answer_late, call_id, name, len(frame)))
            else:
                self._reply(call_id, None, result)
        except Exception as error:
            self._fail(call_id, name, error)

    def _call(self, name: str, given: dict[str, Any] | None) -> Any:
        method, args = methods.find(name), named_arguments(name, given)
        self._check_view(method, args)
        return dispatch(self._services, method, args)

    def _answer_hit(self, frame: bytearray) -> bool:
        call = peek_call(frame) if self._shares_view else None
        if call is None or (entry := self._services.cache.hit(call[1])) is None:
            return False
        try:
            self._reply(call[0], None, plain_result(entry))
        except RcdError as error:
            self._reply(call[0], describe(call[1][0], error), None)
        return True

    def _answer_late(
        self, call_id: int | None, name: str, size: int, future: asyncio.Future[Any]
    ) -> None:
        self._in_flight.discard(future)
        self._crowd.in_flight_bytes -= size
        # Raising it would tie the future, and the call's arguments with it, into a cycle.
        if failure := future.exception():
            self._fail(call_id, name, failure)
        else:
            try:
                self._reply(call_id, None, future.result())
            except RcdError as error:
                self._reply(call_id, errors.to_wire(error), None)
        if not self._is_reading:
            self._queue_turn()

    def _fail(self, call_id: int | None, name: str, error: BaseException) -> None:
        if origin.explains(self._services, error):
            if origin.starter():
                log.warning("rcd's installation was removed or replaced")
                self._services.stopping.set()  # unanswered, the call is sent again to a new daemon
                return
            error = Unavailable("the daemon's installation was removed or replaced; restart it")
        self._reply(call_id, describe(name, error), None)

    def _check_view(self, method: Method, args: dict[str, Any]) -> None:
        if self._shares_view:
            return
        if method.name == "lease" and type(args.get("method")) is str:
            method = methods.find(args["method"])
        if not method.reads_files_for(args):
            return
        if self._shares_view is None:
            self._shares_view = shares_view(self._pid)
        if not self._shares_view:
            raise ForeignView(
                "the daemon runs in another container or mount namespace, so its files are not "
                "this process's; set RCD_SOCKET to a path of your own to get a daemon here"
            )

    def _reply(self, call_id: int | None, error: dict[str, str] | None, result: object) -> None:
        if call_id is not None and not (self._lingering or self._transport.is_closing()):
            data = messages.response(call_id, error, result)
            self._transport.write(data)
            self._crowd.note_traffic(len(data))

    def _greet(self, call_id: int, hello: dict[str, Any]) -> None:
        view = View.SAME
        if not shares_view(self._pid):
            others = (member._shares_view for member in self._crowd.members)
            view = origin.foreign_view(self._pid, others)
        hello |= {
            "view": view.value,
            "starter": origin.starter(),
            "store": self._services.config.store.address,
            "reinstalled": origin.should_restart(self._services),
        }
        if self._no_room:
            self._reply(call_id, None, hello | {"full": str(self._no_room)})
        elif view is View.SAME:
            self._send_fence(call_id, hello)
        else:  # with the fence, a container could read or swallow the events of the host's files
            self._reply(call_id, None, hello)

    def _send_fence(self, call_id: int, hello: dict[str, Any]) -> None:
        """Send the descriptors past the transport, which is safe while it has written nothing."""
        cache = self._services.cache
        if self._tally_row is None:
            self._tally_row = cache.publisher.lend_row()
        queue = cache.watcher.fileno()
        descriptors = [cache.publisher.descriptor] + ([] if queue is None else [queue])
        hello |= {"row": self._tally_row, "inotify": queue is not None}
        try:
            with socket.socket(fileno=os.dup(self._socket.fileno())) as raw:
                socket.send_fds(raw, [messages.response(call_id, None, hello)], descriptors)
        except OSError:
            self._transport.abort()

    def _refuse(self, error: RcdError, linger: bool = True) -> None:
        """End the connection, with an error that belongs to no one call."""
        self._decoder = RequestDecoder()
        if self._lingering or self._transport.is_closing():
            return
        self._transport.write(messages.response(None, errors.to_wire(error), None))
        if linger and not self._is_finishing:
            self._transport.write_eof()
            self._set_reading(True)
            self._lingering = self._loop.call_later(_LINGER_SECONDS, self._transport.abort)
        else:
            self._transport.close()
