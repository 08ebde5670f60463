"""Random bodies against the rewriter."""

import copy
import uuid

from hypothesis import given, settings
from hypothesis import strategies as st

from rcd_protocol.messages import pack
from tests.support.endpoints import ENDPOINTS
from tests.support.provider_units import HISTORY

_WORDS = st.sampled_from(
    ["user", "system", "assistant", "tool", "text", "input_text", "tool_result", "1h", "", "a\n[X]"]
)
_KEYS = st.sampled_from(
    [
        "role",
        "content",
        "type",
        "text",
        "cache_control",
        "ttl",
        "name",
        "function",
        "caller",
        "parts",
        7,
    ]
)
_JUNK = st.recursive(
    st.none() | st.integers(0, 2) | _WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_KEYS, inner, max_size=4),
    max_leaves=8,
)
_PROMPTS = st.sampled_from(["A.", "A.\nB.", "A.\nToday: 2027-01-02", "Today: 2027-01-03", ""])
_MARKERS = {"cache_control": st.just({"ttl": "1h"}) | _JUNK}
_BLOCKS = st.fixed_dictionaries(
    {"type": st.sampled_from(["text", "input_text"]), "text": _PROMPTS | _WORDS}, optional=_MARKERS
)
_CONTENT = (
    _PROMPTS
    | _WORDS
    | st.lists(_BLOCKS, max_size=3)
    | st.lists(_BLOCKS | _JUNK, max_size=2)
    | _JUNK
)
_ROLES = st.sampled_from(["user", "user", "system", "assistant", "tool", "model"])
_MESSAGES = st.lists(
    st.fixed_dictionaries({"role": _ROLES, "content": _CONTENT}, optional=_MARKERS)
    | st.fixed_dictionaries({"role": _ROLES, "parts": _CONTENT})
    | st.dictionaries(_KEYS, _JUNK, max_size=3),
    max_size=4,
)
_FIELDS = (
    "tools",
    "model",
    "cache_control",
    "prompt_cache_key",
    "prompt_cache_options",
    "max_tokens",
    "tool_choice",
    "toolConfig",
    "systemInstruction",
)
_BODIES = st.fixed_dictionaries(
    {}, optional=dict.fromkeys(_FIELDS, _JUNK) | dict.fromkeys(("system", "instructions"), _CONTENT)
)


@settings(max_examples=300)
@given(
    st.lists(st.tuples(_BODIES, _MESSAGES), min_size=1, max_size=3),
    st.sampled_from(list(ENDPOINTS.values())),
    st.booleans(),
)
def test_no_body_makes_the_rewriter_fail_or_touch_the_original(rcd, requests, endpoint, known):
    chat, history = rcd.session(uuid.uuid4().hex, tail="[X]", retention="long"), []
    for fields, messages in requests:
        history += messages
        body = {"model": endpoint.model} | fields | {HISTORY[endpoint.api]: history}
        before = copy.deepcopy(body)
        request = chat.prepare_request(body, endpoint.api, endpoint.url if known else None)
        assert pack(body) == pack(before)
        assert not request.skipped or request.body == body
