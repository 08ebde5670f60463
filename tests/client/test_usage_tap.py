"""The tap finds all of a reply's usage, wherever its chunks are cut."""

import json
import struct
import zlib
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rcd_client.wrapping import usage
from rcd_client.wrapping.usage import tap_for

EVENTS, FRAMES = "text/event-stream; charset=utf-8", "application/vnd.amazon.eventstream"
DECOY = {"text": 'Say "usage": {"input_tokens": 1} and data: [DONE]\n', "usage": None}
OPENAI = {"prompt_tokens": 9, "completion_tokens": 2, "prompt_tokens_details": {"cached_tokens": 4}}
CLAUDE = {"input_tokens": 9, "cache_creation": {"ephemeral_1h_input_tokens": 5}, "output_tokens": 1}
LATER = {"input_tokens": None, "output_tokens": 70, "iterations": [{"type": "message"}]}
GEMINI = [
    {"responseId": "g", "usageMetadata": {"promptTokenCount": 9}},
    {"responseId": "g", "usageMetadata": {"promptTokenCount": 9, "candidatesTokenCount": 3}},
]


def events(*data, end="\n"):
    return "".join(f"event: e{end}data: {json.dumps(each)}{end}{end}" for each in data).encode()


def frames(*data):
    def frame(payload, headers=b"\x0b:event-type\x07\x00\x01e"):
        prelude = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
        message = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + payload
        return message + struct.pack(">I", zlib.crc32(message))

    return b"".join(frame(json.dumps(each).encode()) for each in data)


REPLIES = {
    "chat": (
        EVENTS,
        events(DECOY, {"id": "c", "choices": [], "usage": OPENAI}, end="\r\n") + b"data: [DONE]",
        {"id": "c", "usage": OPENAI},
    ),
    "kimi": (
        EVENTS,
        events(DECOY, {"id": "k", "choices": [{"usage": OPENAI}]}),
        {"id": "k", "usage": OPENAI},
    ),
    "llama.cpp": (
        EVENTS,
        events({"usage": OPENAI, "timings": {"cache_n": 4}}).rstrip(),
        {"usage": OPENAI, "timings": {"cache_n": 4}},
    ),
    "responses": (
        EVENTS,
        events({"response": DECOY}, {"response": {"id": "r", "usage": OPENAI}}),
        {"id": "r", "usage": OPENAI},
    ),
    "anthropic": (
        EVENTS,
        events({"message": {"id": "m", "usage": CLAUDE}}, DECOY, {"usage": LATER}),
        {"id": "m", "usage": CLAUDE | LATER | {"input_tokens": 9}},
    ),
    "gemini": (EVENTS, events(*GEMINI), {"id": "g", "usage": GEMINI[1]["usageMetadata"]}),
    "gemini's array": (
        "application/json",
        json.dumps(GEMINI, indent=2).encode(),
        {"id": "g", "usage": GEMINI[1]["usageMetadata"]},
    ),
    "bedrock": (
        FRAMES,
        frames(DECOY, {"usage": {"inputTokens": 9}}),
        {"usage": {"inputTokens": 9}},
    ),
    "whole": ("", json.dumps({"id": "w", "usage": CLAUDE}).encode(), {"id": "w", "usage": CLAUDE}),
    "none": (EVENTS, events(DECOY), None),
}
CUTS = st.sets(st.integers(0, 500)) | st.just(range(500))


def passed(tap, data, cuts):
    chunks = [data[start:end] for start, end in pairwise([0, *sorted(cuts), None])]
    return b"".join(map(tap.feed, chunks)) + tap.finish()


@pytest.mark.parametrize("kind", REPLIES)
@given(CUTS)
def test_all_usage_is_found_and_no_byte_changes(kind, cuts):
    content_type, data, report = REPLIES[kind]
    tap = tap_for(content_type)
    assert (passed(tap, data, cuts), tap.report) == (data, report)


@given(CUTS, st.sampled_from(["\n", "\r\n"]))
def test_only_the_chunk_that_rcd_asked_for_is_hidden(cuts, end):
    before = events({"choices": []}, DECOY, {"choices": [{}], "usage": {"a": 1}}, end=end)
    ours = f"data: {json.dumps({'choices': [], 'usage': OPENAI})}{end}{end}".encode()
    tap = tap_for(EVENTS, hide_usage_chunk=True)
    assert passed(tap, before + ours + b"data: [DONE]", cuts) == before + b"data: [DONE]"
    assert tap.report == {"usage": OPENAI | {"a": 1}}


@pytest.mark.parametrize("content_type", [EVENTS, FRAMES, ""])
@given(st.binary() | st.sampled_from([b'data: [{"usage": {}}, 1]', b'{"choices": {"0": 1}}']), CUTS)
def test_nonsense_passes(content_type, data, cuts):
    tap = tap_for(content_type, hide_usage_chunk=True)
    assert (passed(tap, data, cuts), tap.report) == (data, None)


@pytest.mark.parametrize("kind", ["anthropic", "bedrock", "whole"])
def test_what_is_too_long_to_hold_passes_unread(monkeypatch, kind):
    monkeypatch.setattr(usage, "HELD_BYTES", 20)
    content_type, data, _ = REPLIES[kind]
    tap = tap_for(content_type, hide_usage_chunk=True)
    assert (passed(tap, data, range(0, 500, 7)), tap.report) == (data, None)


@pytest.mark.parametrize(
    ("odd", "found"),
    [(r'"cut \ud83d"', {"usage": OPENAI}), ("-Infinity", None), ("1e999", None), ("{", None)],
)
def test_json_that_the_quick_library_refuses_is_no_error(odd, found):
    tap = tap_for("application/json")
    tap.feed(f'{{"text": {odd}, "usage": {json.dumps(OPENAI)}}}'.encode())
    tap.finish()
    assert tap.report == found
