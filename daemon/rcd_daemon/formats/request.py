"""Unpacking what a client sent, within the limits on a request's size."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

import msgpack

from rcd_daemon.cache.store import CallKey
from rcd_protocol import limits, messages, values
from rcd_protocol.errors import BadRequest, LimitExceeded
from rcd_protocol.methods import METHODS

_ARRAY_MARKERS = frozenset((*range(0x90, 0xA0), 0xDC, 0xDD))
_MAP_MARKERS = frozenset((*range(0x80, 0x90), 0xDE, 0xDF))
_LONGEST_HEAD = 32  # of a request, up to the end of its id
_CACHED_NAMES = (re.escape(messages.pack(name)) for name in METHODS if METHODS[name].cached)
# The bytes of `[0, id, name, [`, which open a call to a cached method.
_CACHED_CALL = re.compile(
    rb"\x94\x00([\x00-\x7f]|\xcc.|\xcd..|\xce....)(%b)\x91" % b"|".join(_CACHED_NAMES), re.DOTALL
)


def read_call(frame: bytearray) -> tuple[int | None, str, dict[str, Any] | None]:
    """A request's id, method and arguments. The arguments are None unless they are one map."""
    _count_items(frame)
    message = messages.unpack(frame, ext_hook=_extension)
    match message:
        case [messages.REQUEST, int(call_id), str(name), params]:
            return call_id, name, _arguments(params)
        case [messages.NOTIFICATION, str(name), params]:
            return None, name, _arguments(params)
    raise BadRequest("not a MessagePack-RPC request: expected [0, id, method, [arguments]]")


def peek_call(frame: bytearray) -> tuple[int, CallKey] | None:
    """The id and the cache's key of a call to a cached method, without unpacking its arguments.

    Most libraries pack them to the bytes that the key has. Other bytes just take the usual path.
    """
    if head := _CACHED_CALL.match(frame):
        return messages.unpack(head[1]), CallKey(head[2][1:].decode(), bytes(frame[head.end() :]))
    return None


def _arguments(params: object) -> dict[str, Any] | None:
    match params:
        case [dict(args)]:
            return args
        case []:
            return {}
    return None


def call_id_of(frame: bytearray) -> int | None:
    """The id of a request that cannot be unpacked, if it has one."""
    head = msgpack.Unpacker()
    head.feed(frame[:_LONGEST_HEAD])
    try:
        match head.read_array_header(), head.unpack(), head.unpack():
            case 4, messages.REQUEST, int(call_id):
                return call_id
    except (ValueError, msgpack.OutOfData):
        pass
    return None


def read_values(data: bytes, on_object: Callable[[values.Foreign], object]) -> Any:
    """`values.unpack_exact`, within the limits of a request."""
    _count_items(data)
    return messages.unpack(data, list_hook=partial(values.restore, on_object), ext_hook=_extension)


def _count_items(data: bytes | bytearray) -> None:
    """Go over the headers without building anything: one byte can become a 60-byte object."""
    if len(data) <= limits.MESSAGE_ITEMS:
        return
    reader = msgpack.Unpacker(max_buffer_size=0)
    reader.feed(data)
    seen, declared = 0, 1
    try:
        while seen < declared <= limits.MESSAGE_ITEMS:
            seen += 1
            marker = data[reader.tell()]
            if marker in _MAP_MARKERS:
                declared += 2 * reader.read_map_header()
            elif marker in _ARRAY_MARKERS:
                declared += reader.read_array_header()
            else:
                reader.skip()
    except (IndexError, ValueError, msgpack.OutOfData):
        raise BadRequest("not valid MessagePack") from None
    if declared > limits.MESSAGE_ITEMS:
        raise LimitExceeded(f"a request may have {limits.MESSAGE_ITEMS:,} items at most")


def _extension(code: int, data: bytes) -> object:
    value = messages.restore(code, data)
    if type(value) is int and value.bit_length() > limits.INTEGER_BITS:
        raise LimitExceeded(f"an integer may have {limits.INTEGER_BITS:,} bits at most")
    return value
