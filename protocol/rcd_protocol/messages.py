"""MessagePack-RPC: bytes in, messages out, and back."""

from collections.abc import Iterator
from typing import Any

import msgpack

from rcd_protocol import limits
from rcd_protocol.errors import BadRequest, LimitExceeded, RcdError

REQUEST, RESPONSE, NOTIFICATION = 0, 1, 2

# An integer beyond 64 bits, as big-endian two's complement. JSON and YAML allow them.
BIG_INTEGER = 1

# Python strings may hold lone surrogates, and file names that are not UTF-8 always do.
_TEXT = "surrogatepass"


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
    raise TypeError(f"a {type(value).__name__} is not plain data")


def _restore(code: int, data: bytes) -> object:
    return int.from_bytes(data, signed=True) if code == BIG_INTEGER else msgpack.ExtType(code, data)


def pack(value: object, **options: Any) -> bytes:
    options.setdefault("default", extend)
    try:
        packer = msgpack.Packer(unicode_errors=_TEXT, buf_size=1024, **options)
        return packer.pack(value)  # type: ignore[no-any-return]
    except (TypeError, ValueError) as error:
        raise BadRequest(f"cannot send this value: {error}") from None


_UNPACKING: dict[str, Any] = {
    "unicode_errors": _TEXT,
    "strict_map_key": False,
    "ext_hook": _restore,
    "max_array_len": limits.MESSAGE_ITEMS,
    "max_map_len": limits.MESSAGE_ITEMS,
}


def unpack(data: bytes, **options: Any) -> Any:
    try:
        return msgpack.unpackb(data, **_UNPACKING, **options)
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
        return pack_with_tail((RESPONSE, call_id, error), result.data)
    return pack((RESPONSE, call_id, error, result))


def pack_with_tail(head: tuple[object, ...], tail: bytes) -> bytes:
    """An array of the items in `head` and one more, which is packed already."""
    return pack((*head, None))[:-1] + tail


class Decoder:
    """Splits one connection's bytes into messages. After an error it is of no further use."""

    def __init__(self) -> None:
        self._unpacker = msgpack.Unpacker(max_buffer_size=0, read_size=4096, **_UNPACKING)
        self._fed = 0
        self._message_start = 0

    def feed(self, data: bytes) -> None:
        self._fed += len(data)
        # The unpacker's own cap is on its buffer, which a long array passes through in pieces.
        if self._fed - self._message_start > limits.MESSAGE_BYTES + limits.MEBIBYTE:
            raise _too_large()
        self._unpacker.feed(data)

    def has_bytes(self) -> bool:
        return self._message_start != self._fed

    def next(self) -> list[Any] | None:
        """The next whole message, or None if more bytes are needed."""
        if self._message_start == self._fed:
            return None
        try:
            message = self._unpacker.unpack()
        except msgpack.OutOfData:
            return None
        except (TypeError, ValueError) as error:
            raise _undecodable(error) from None
        if type(message) is not list or len(message) not in (3, 4):
            raise BadRequest("not a MessagePack-RPC message: expected [0, id, method, [arguments]]")
        self._message_start = self._unpacker.tell()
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
