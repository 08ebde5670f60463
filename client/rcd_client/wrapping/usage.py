"""Picks the id and the usage out of a reply as its bytes pass by."""

import re
from typing import Any

from rcd_client.wrapping import quick_json
from rcd_protocol.limits import MEBIBYTE

Json = dict[str, Any]

# Of one event, or of a reply that is not streamed. A longer one passes unread.
HELD_BYTES = 32 * MEBIBYTE

# Inside a JSON string the closing quote would be escaped, so a model's words cannot match.
_has_usage = re.compile(rb'"usage(?:Metadata)?"\s*:\s*\{').search
_LAST_EVENTS = ("message_delta", "response.completed", "response.incomplete", "response.failed")


class UsageTap:
    """For a reply that is one JSON document. `feed` and `finish` return what to pass on."""

    changes_bytes = False

    def __init__(self) -> None:
        self.report: Json | None = None  # as `record_usage` takes it
        self.is_final = False  # the reply has no more to say of its usage
        self._held = bytearray()
        self._is_lost = False

    def feed(self, chunk: bytes) -> bytes:
        if not self._is_lost:
            self._held += chunk
            self._bound()
        return chunk

    def finish(self) -> bytes:
        self._read(bytes(self._held))
        self._held.clear()
        self.is_final = True
        return b""

    def _bound(self) -> None:
        if len(self._held) > HELD_BYTES:
            self._held.clear()
            self._is_lost = True

    def _read(self, data: bytes) -> Json:
        """Takes in the figures of a document, and returns its last object."""
        try:
            document = quick_json.loads(data)
        except (ValueError, RecursionError):
            return {}
        # Without `alt=sse`, Gemini streams one array.
        events = [
            e for e in (document if type(document) is list else [document]) if type(e) is dict
        ]
        for event in events:
            choices = event.get("choices")
            first_choice = choices[0] if choices and type(choices) is list else None  # Kimi's place
            for holder in (first_choice, event.get("message"), event.get("response"), event):
                if type(holder) is dict:
                    self._take(holder, holder.get("id") or event.get("id"))
        return events[-1] if events else {}

    def _take(self, holder: Json, reply_id: object) -> None:
        usage = holder.get("usage") or holder.get("usageMetadata")
        if type(usage) is not dict:
            return
        report = dict(self.report or {})
        # Anthropic's last event repeats only some of the counts.
        report["usage"] = report.get("usage", {}) | {
            k: v for k, v in usage.items() if v is not None
        }
        if type(reply_id := reply_id or holder.get("responseId")) is str:
            report["id"] = reply_id
        if type(holder.get("timings")) is dict:  # where llama.cpp counts its cache
            report["timings"] = holder["timings"]
        self.report = report


class _EventTap(UsageTap):
    """For server-sent events. One that holds no usage is not parsed."""

    def __init__(self, hide_usage_chunk: bool) -> None:
        super().__init__()
        self.changes_bytes = hide_usage_chunk
        self._hides_blank_line = False

    def feed(self, chunk: bytes) -> bytes:
        if chunk[-1:] == b"\n" and not (
            self._held or _has_usage(chunk) or b"[DONE]" in chunk or self._hides_blank_line
        ):
            return chunk
        self._held += chunk
        shown = b""
        if end := chunk.rfind(b"\n") + 1:
            lines = bytes(self._held[: len(self._held) - len(chunk) + end])
            self._held[:] = chunk[end:]
            shown = self._read_lines(lines)
        if len(self._held) > HELD_BYTES:
            shown += self._held
            self._held.clear()
        return shown if self.changes_bytes else chunk

    def finish(self) -> bytes:
        shown = self._read_lines(bytes(self._held))
        self._held.clear()
        self.is_final = True
        return shown if self.changes_bytes else b""

    def _read_lines(self, lines: bytes) -> bytes:
        return b"".join([line for line in lines.splitlines(keepends=True) if self._read_line(line)])

    def _read_line(self, line: bytes) -> bool:
        """Whether the caller is to see it."""
        ends_hidden_event, self._hides_blank_line = self._hides_blank_line, False
        if not line.startswith(b"data:"):
            return not (ends_hidden_event and line.isspace())
        if _has_usage(line):
            event = self._read(line[5:])
            self.is_final |= event.get("type") in _LAST_EVENTS
            # The caller did not ask for this chunk, and its empty `choices` would surprise them.
            self._hides_blank_line = self.changes_bytes and event.get("choices") == []
        elif line[5:].strip() == b"[DONE]":
            self.is_final = True
        return not self._hides_blank_line


class _FrameTap(UsageTap):
    """For Bedrock's event stream. A frame is two lengths, a CRC, headers, JSON and another CRC."""

    def feed(self, chunk: bytes) -> bytes:
        super().feed(chunk)
        held = self._held
        while len(held) >= (size := max(int.from_bytes(held[:4]), 16)):
            payload = bytes(held[12 + int.from_bytes(held[4:8]) : size - 4])
            del held[:size]
            if _has_usage(payload):
                self._read(payload)
                self.is_final = True
        return chunk


def tap_for(content_type: str, hide_usage_chunk: bool = False) -> UsageTap:
    if "text/event-stream" in content_type:
        return _EventTap(hide_usage_chunk)
    return (_FrameTap if "amazon.eventstream" in content_type else UsageTap)()
