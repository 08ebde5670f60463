"""The reader follows the documented format, and the judge fails what breaks a rule."""

from types import SimpleNamespace

import pytest

from tests.support import reader, sdk_types
from tests.support.endpoints import ENDPOINTS, Calls, Said, spell
from tests.support.judge import Judge

PIN = "Hello.\n## Rules\n- One.\n- Same.\n- Be brief.\n- Edit files.\n- Same.\n## End\nBye."
CHAT = ENDPOINTS["gpt-5.4"]


def update(*lines, suffix=""):
    return "\n".join(
        [f"<system-update{suffix}>", "It changed:", *lines, f"</system-update{suffix}>"]
    )


BAN = update("[…]", "## Rules", "[…]", "- Be brief.", "- No edits.", "- Same.", "## End", "[…]")
BANNED = PIN.replace("- Edit files.", "- No edits.")


@pytest.mark.parametrize(
    ("updates", "prompt"),
    [
        ([BAN], BANNED),
        ([update("[removed: Hello.]", "## Rules", "[…]")], PIN.removeprefix("Hello.\n")),
        ([update("[…]", "Bye.", "")], PIN + "\n"),
        ([update("[…-2]", "Bye.", "[…]", suffix="-2")], PIN + "\n[…]"),
        (
            [BAN, update("[…]", "- No edits.", "[removed 3 lines]")],
            BANNED.partition("\n- Same.\n#")[0],
        ),
        ([BAN, "<system-update>\nEarlier updates no longer apply.\n</system-update>"], PIN),
    ],
)
def test_updates_give_the_prompt(updates, prompt):
    assert reader.apply(PIN, *updates) == prompt


@pytest.mark.parametrize(
    "lines",
    [
        ("[…]", "- Same.", "- New.", "## End", "[…]"),
        ("[…]", "- One.", "- New.", "[…]"),
        ("[…]", "Hello.", "- New.", "## Rules", "[…]"),
        ("[…]", "## End", "[…]", "- One.", "[…]"),
        ("[…]", "## End", "[removed: Never said.]"),
    ],
    ids=["two places", "no ending", "an empty gap", "out of order", "a false removal"],
)
def test_an_update_that_fixes_no_one_prompt_is_unreadable(lines):
    with pytest.raises(reader.Unreadable):
        reader.apply(PIN, update(*lines))


@pytest.mark.parametrize("endpoint", ENDPOINTS.values(), ids=list(ENDPOINTS))
def test_an_update_is_found_in_each_channel(endpoint):
    def history(before="", after=""):
        return [Said("user", before + "Hi"), Calls({"call_1": "12" + after})]

    host = reader.as_written(endpoint.api, spell(endpoint, BANNED, history(), {"read": ""}))
    for channel, turns in ("user", history(BAN + "\n\n")), ("tool", history("", "\n\n" + BAN)):
        reading = reader.read(endpoint.api, spell(endpoint, PIN, turns, {"read": ""}))
        assert (reading.prompt, reading.history) == (host.prompt, host.history)
        assert [found.channel for found in reading.updates] == [channel]


class Rewriter:
    """Stands in for rcd, and sends one body whatever it is given."""

    def __init__(self, body):
        self.request = SimpleNamespace(body=body, headers=None, skipped=None)

    def session(self, *_, **__):
        return self

    def prepare_request(self, *_, **__):
        return self.request

    def record_usage(self, *_):
        return False

    record_error = record_usage


_HI = [Said("user", "Hi")]
_MANY = [{"role": "system", "content": BAN}] * 200
_HOST = spell(CHAT, BANNED, _HI)
BROKEN = {
    "unfaithful: the prompt": spell(CHAT, PIN, _HI),
    "unfaithful: the message": spell(CHAT, BANNED, [Said("user", "Bye")]),
    "unfaithful: seed": _HOST | {"seed": 1},
    "leak": spell(CHAT, BANNED + "\nzq1", _HI),
    "rank: as user": spell(CHAT, PIN, [Said("user", f"{BAN}\n\nHi")]),
    "rank: an update is not before": spell(CHAT, PIN, [*_HI, Said("user", BAN)]),
    "invalid": _HOST | {"prompt_cache_key": "k" * 65},
    "tools": spell(CHAT, BANNED, _HI, {"delete": ""}),
    "oversize": _HOST | {"messages": _HOST["messages"] + _MANY},
}


@pytest.mark.parametrize("fault", BROKEN)
def test_the_judge_fails(fault):
    with pytest.raises(AssertionError, match=fault):
        Judge([Rewriter(BROKEN[fault])], instructions=str.splitlines).send(CHAT, _HOST)


def test_tools_are_narrowed_added_and_removed():
    tools = {"read": "", "write": ""}
    allowed = {"mode": "auto", "tools": [{"type": "function", "function": {"name": "read"}}]}
    body = spell(CHAT, PIN, _HI, tools)
    body["tool_choice"] = {"type": "allowed_tools", "allowed_tools": allowed}
    assert set(reader.callable_tools(CHAT.api, body)) == {"read"}

    body = spell(ENDPOINTS["sonnet-5.6"], PIN, _HI, tools)
    added = {"type": "tool_definition", "definition": body["tools"][0] | {"name": "new"}}
    changes = [
        {"type": "tool_addition", "tool": added},
        {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "write"}},
    ]
    body["messages"].append({"role": "system", "content": changes})
    assert set(reader.callable_tools("anthropic", body)) == {"read", "new"}
    sdk_types.check("anthropic", body)
    added["name"] = "new"
    with pytest.raises(AssertionError, match=r"content\.0\.tool"):
        sdk_types.check("anthropic", body)

    body = spell(ENDPOINTS["gpt-5.6-responses"], PIN, _HI, tools)
    again = [tool | {"description": "Other."} for tool in body["tools"]]
    body["input"].append({"type": "additional_tools", "role": "developer", "tools": again})
    assert reader.callable_tools("openai-responses", body)["read"] == body["tools"][0]
