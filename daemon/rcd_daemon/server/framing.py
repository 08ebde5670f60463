"""Receiving a request that holds one huge string, without a long pause of the event loop."""

import msgpack

from rcd_protocol import limits, messages

_HUGE_BYTES = limits.MEBIBYTE


class RequestDecoder(messages.Decoder):
    """A framer holds a string whole, and would copy it each time that its buffer doubles."""

    def feed(self, data: bytes | memoryview) -> None:
        held = len(self.pending)
        unframed = held - (self._framer.tell() - self._framed)
        if held < 2 * _HUGE_BYTES <= held + len(data) and unframed > _HUGE_BYTES:
            # Pages take memory only once they are written.
            self._framer = msgpack.Unpacker(max_buffer_size=0, read_size=limits.MESSAGE_BYTES)
            self._framer.feed(self.pending)
            self._framed = 0
        super().feed(data)
