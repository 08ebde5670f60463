"""Picks the usage out of a response as its bytes pass by."""

import json
from typing import Any


class UsageTap:
    """`has_news` is set when there is something to record, even if only that there is no usage."""

    def __init__(self, *, events: bool, hide_usage_chunk: bool) -> None:
        self.usage: dict[str, Any] | None = None
        self.has_news = False
        self._events = events
        # The caller did not ask for that chunk, and its empty `choices` would surprise them.
        self._hide = hide_usage_chunk and events
        self._ended = False
        self._pending = bytearray()

    def feed(self, chunk: bytes) -> bytes:
        """What to pass on in place of `chunk`."""
        self._pending += chunk
        if not (self._events and b"\n" in chunk):
            return b"" if self._hide else chunk
        *lines, self._pending = self._pending.split(b"\n")
        shown = [line + b"\n" for line in lines if self._read_line(line)]
        return b"".join(shown) if self._hide else chunk

    def finish(self) -> bytes:
        if self._events:
            self._read_line(self._pending)
        else:
            self._read(self._pending)
        self._end()
        return bytes(self._pending) if self._hide else b""

    def _end(self) -> None:
        self.has_news |= self.usage is None and not self._ended
        self._ended = True

    def _read_line(self, line: bytearray) -> bool:
        if not line.startswith(b"data:"):
            return True
        if line[5:].strip() == b"[DONE]":
            self._end()
        event = self._read(line[5:]) if b'"usage"' in line else {}
        return not (event.get("usage") and event.get("choices") == [])

    def _read(self, data: bytearray) -> dict[str, Any]:
        try:
            event = json.loads(data)
        except ValueError:
            return {}
        if not isinstance(event, dict):
            return {}
        for holder in (event, event.get("message"), event.get("response")):
            if isinstance(holder, dict) and isinstance(usage := holder.get("usage"), dict):
                # Anthropic's last event repeats only some counts, and only the prompt's matter.
                merged = (self.usage or {}) | {
                    name: value
                    for name, value in usage.items()
                    if value is not None and not name.startswith(("output", "completion", "total"))
                }
                self.has_news |= merged != self.usage
                self.usage = merged
        return event
