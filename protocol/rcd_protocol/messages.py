"""MessagePack-RPC: bytes in, messages out, and back."""

from collections.abc import Callable, Iterator
from typing import Any

import msgpack

from rcd_protocol import limits
from rcd_protocol.errors import BadRequest, LimitExceeded, RcdError

REQUEST, RESPONSE, NOTIFICATION = 0, 1, 2

# An integer beyond 64 bits, as big-endian two's complement. JSON and YAML allow them.
BIG_INTEGER = 1

# Python strings may hold lone surrogates, and file names that are not UTF-8 always do.
_TEXT = "surrogatepass"

# An unpacker's buffer never shrinks, so one that has held more than this is replaced.
_KEPT_BYTES = 1 << 18


class Packed:
    """A result that is already in wire form, so that a cached one is packed only once."""

    __slots__ = ("data",)

    def __init__(self, data: bytes) -> None:
        self.data = data


def extend(value: object) -> object:
    """The wire form of a value that MessagePack has no type for."""
    if isinstance(value, int):
        size = value.bit_length() // 8 + 1
        return msgpack.ExtType(BIG_INTEGER, value.to_bytes(size, signed=True))
    raise TypeError(f"the type {type(value).__name__} is not plain data")


def restore(code: int, data: bytes) -> object:
    return int.from_bytes(data, signed=True) if code == BIG_INTEGER else msgpack.ExtType(code, data)


def pack(
    value: object, *, default: Callable[[Any], object] = extend, strict_types: bool = False
) -> bytes:
    try:
        packer = msgpack.Packer(
            default=default, strict_types=strict_types, unicode_errors=_TEXT, buf_size=1024
        )
        return packer.pack(value)  # type: ignore[no-any-return]
    except (TypeError, ValueError) as error:
        raise BadRequest(f"cannot send this value: {error}") from None


def unpack(
    data: bytes | bytearray,
    *,
    ext_hook: Callable[[int, bytes], object] = restore,
    list_hook: Callable[[list[Any]], object] | None = None,
) -> Any:
    try:
        return msgpack.unpackb(
            data,
            unicode_errors=_TEXT,
            strict_map_key=False,
            ext_hook=ext_hook,
            list_hook=list_hook,
        )
    except RcdError:  # from a hook
        raise
    except (TypeError, ValueError) as error:
        raise _undecodable(error) from None


def request(call_id: int, method: str, args: dict[str, Any]) -> bytes:
    data = pack((REQUEST, call_id, method, (args,)))
    if len(data) > limits.MESSAGE_BYTES:
        raise _too_large()
    return data


def response(call_id: int | None, error: dict[str, str] | None, result: object) -> bytes:
    if type(result) is Packed:
        data = pack_with_tail((RESPONSE, call_id, error), result.data)
    else:
        data = pack((RESPONSE, call_id, error, result))
    if len(data) > limits.MESSAGE_BYTES:
        raise _too_large()
    return data


def pack_with_tail(head: tuple[object, ...], tail: bytes) -> bytes:
    """An array of the items in `head` and one more, which is packed already."""
    return pack((*head, None))[:-1] + tail


class Decoder:
    """Splits one connection's bytes into messages. After an error it is of no further use.

    Nothing is built until a message is whole, so an unfinished one costs only its bytes.
    """

    def __init__(self) -> None:
        self.pending = bytearray()
        self._start_framer()

    def _start_framer(self) -> None:
        self._framer = msgpack.Unpacker(max_buffer_size=0, read_size=4096)
        self._framer.feed(self.pending)
        self._framed = 0

    def feed(self, data: bytes | memoryview) -> None:
        self.pending += data
        self._framer.feed(data)

    def next_frame(self) -> bytearray | None:
        """The bytes of the next whole message, or None if more are needed."""
        if not self.pending:
            return None
        try:
            self._framer.skip()
        except msgpack.OutOfData:
            if len(self.pending) > limits.MESSAGE_BYTES:
                raise _too_large() from None
            return None
        except ValueError as error:
            raise _undecodable(error) from None
        size = self._framer.tell() - self._framed
        self._framed += size
        if size == len(self.pending):
            frame, self.pending = self.pending, bytearray()
        else:
            frame = self.pending[:size]
            del self.pending[:size]
        if size > _KEPT_BYTES:
            self._start_framer()
        if size > limits.MESSAGE_BYTES:
            raise _too_large()
        return frame

    def next(self) -> list[Any] | None:
        """The next whole response, or None if more bytes are needed."""
        if (frame := self.next_frame()) is None:
            return None
        message = unpack(frame)
        if type(message) is not list or len(message) != 4:
            raise BadRequest("not a MessagePack-RPC response: expected [1, id, error, result]")
        return message

    def __iter__(self) -> Iterator[list[Any]]:
        return iter(self.next, None)


def _too_large() -> LimitExceeded:
    return LimitExceeded(f"a message may have {limits.MESSAGE_BYTES >> 20} MiB at most")


def _undecodable(error: Exception) -> BadRequest:
    cause = "nested too deeply" if isinstance(error, msgpack.StackError) else type(error).__name__
    if type(error) in (TypeError, ValueError):  # other kinds may quote the bytes, or say nothing
        cause = str(error)
    return BadRequest(f"not valid MessagePack: {cause}")
