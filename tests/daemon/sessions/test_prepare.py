import pytest

from rcd_client import BadRequest, LimitExceeded
from rcd_protocol.edits import edited
from tests.daemon.sessions.agent import (
    APIS,
    OPENAI,
    PLAN,
    PROMPT,
    TASK,
    Agent,
    body_of,
    lines,
    name,
    own_endpoint,
    text_of,
    tool,
    trusted,
)
from tests.support.provider_rules import markers

every_api = pytest.mark.parametrize("api", APIS)
MARKER = {"cache_control": {"type": "ephemeral"}}


def unmarked(block):
    return {key: value for key, value in block.items() if key != "cache_control"}


@every_api
def test_a_steady_conversation_goes_out_as_it_is(rcd, api):
    agent = Agent(rcd, api, "http://localhost:1")
    for _ in range(3):
        assert agent.use_tool().send() == agent.body


@every_api
def test_an_addition_arrives_before_the_users_words_and_is_replayed_there(rcd, api):
    agent = trusted(rcd, api)
    agent.send()
    agent.prompt += PLAN
    agent.say("Go on.").send()
    assert agent.system == PROMPT and agent.extended() and agent.channels == ["user"]
    assert agent.text.endswith("Go on.") and agent.reading.prompt == agent.prompt
    for _ in range(2):
        agent.use_tool().send()
        assert agent.extended() and agent.text.count("Do not modify files.") == 1
    assert agent.misses() == []


CHANGES = {
    "fact": lambda prompt: prompt.replace("09:00", "09:01"),
    "addition": lambda prompt: prompt + PLAN,
    "rewording": lambda prompt: prompt.replace("Rule 7: keep", "Rule 7: never keep"),
}
SYSTEM, TRUST = {"takes": {"system_messages": True}}, {"trust_user": True}
APPEND = {"on_change": "append"}


@every_api
@pytest.mark.parametrize(
    ("options", "step", "channels"),
    [
        (SYSTEM, "say", ["system", "system", "system"]),
        (SYSTEM, "use_tool", ["system", "system", "system"]),
        ({}, "say", ["user", None, None]),
        (APPEND, "say", ["user", None, None]),
        (TRUST, "say", ["user", "user", None]),
        (TRUST | APPEND, "say", ["user", "user", "user"]),
        (TRUST | APPEND, "use_tool", ["tool", None, None]),
    ],
    ids=str,
)
def test_each_kind_of_change_keeps_its_rank(rcd, api, options, step, channels):
    for change, channel in zip(CHANGES.values(), channels, strict=True):
        agent = Agent(rcd, api, **options)
        agent.prompt = f"Current time: 09:00\n{PROMPT}"
        agent.send()
        agent.prompt = change(agent.prompt)
        getattr(agent, step)().send()
        assert agent.channels == [channel] * bool(channel) and agent.extended() == bool(channel)
        assert agent.reading.prompt == agent.prompt


@every_api
def test_a_withdrawn_addition_does_not_stay_in_force(rcd, api):
    agent = trusted(rcd, api)
    agent.send()
    agent.prompt += PLAN
    agent.say().send()
    agent.prompt = PROMPT
    agent.say().send()
    assert "Do not modify" not in agent.text


@every_api
def test_an_absent_prompt_is_no_removal(rcd, api):
    agent = Agent(rcd, api, "http://localhost:1", on_change="append")
    agent.send()
    bare = body_of(api, None, agent.say().messages)
    assert agent.send(bare) == bare
    agent.say().send()
    assert agent.extended(0) and "system-update" not in agent.text


@pytest.mark.parametrize(
    ("api", "body"),
    [
        ("gemini", {"contents": [{"parts": [{"text": "Hi"}]}], "cachedContent": "c"}),
        ("openai-chat", {"contents": [{"parts": [{"text": "Hi"}]}]}),
        ("openai-chat", {"messages": ["Hi"]}),
        ("openai-chat", {"messages": []}),
        ("anthropic", {"system": [{"type": "image"}], "messages": [{"role": "user"}]}),
        ("openai-chat", {"messages": [{"role": "user", "content": object}]}),
        ("anthropic", ["not", "a", "map"]),
    ],
)
def test_what_is_not_understood_passes_through(rcd, api, body):
    request = rcd.session(name()).prepare_request(body, api, OPENAI)
    assert request.body == body and request.skipped


def test_a_string_input_stays_a_string_until_it_needs_an_update(rcd):
    agent = trusted(rcd, "openai-responses")
    assert agent.send({"model": "m", "instructions": PROMPT, "input": "Hi"})["input"] == "Hi"
    sent = agent.send({"model": "m", "instructions": f"Be brief.\n{PROMPT}", "input": "Hi"})
    assert sent["instructions"] == PROMPT and agent.reading.prompt == f"Be brief.\n{PROMPT}"


def test_an_update_goes_before_a_prefill(rcd):
    agent = Agent(rcd, "anthropic")
    for day in (2, 3):
        agent.prompt = f"{PROMPT}\nCurrent date: 2027-01-0{day}"
        prefilled = [*agent.say("Go on.").messages, {"role": "assistant", "content": "{"}]
        agent.send(body_of(agent.api, agent.prompt, prefilled))
    assert agent.text.endswith("</system-update>\n[user]\nGo on.\n[assistant]\n{")


def test_with_no_place_for_an_update_churn_stays_in_the_prompt(rcd):
    agent = Agent(rcd)
    agent.messages = []
    for day in (2, 3):
        agent.prompt = f"{PROMPT}\nCurrent date: 2027-01-0{day}"
        assert agent.send() == agent.body


def test_old_values_never_follow_the_hosts_own_newer_ones(rcd):
    agent = Agent(rcd, volatile=["mode"])
    agent.prompt += "\n<mode>\nPlan\n</mode>"
    agent.messages.append({"role": "system", "content": "<mode>\nBuild\n</mode>"})
    assert agent.say().send() == agent.body


def test_a_block_that_is_left_out_gives_its_marker_to_the_one_before(rcd):
    agent = Agent(rcd, "anthropic", volatile=["memory"])
    for drink in ("tea", "coffee"):
        agent.prompt = [
            {"type": "text", "text": PROMPT},
            {"type": "text", "text": f"<memory>\nLikes {drink}.\n</memory>"} | MARKER,
        ]
        assert agent.say(TASK).send()["system"] == [agent.prompt[0] | MARKER]
    assert agent.extended() and "Likes coffee." in agent.reading.prompt


def test_a_second_system_message_is_an_addition(rcd):
    agent = trusted(rcd)
    agent.send()
    agent.say().messages.insert(0, {"role": "developer", "content": "Answer in French."})
    agent.send()
    assert agent.extended() and agent.in_force() == lines(PROMPT + "\nAnswer in French.")


def test_moving_markers_and_block_forms_do_not_unseat_an_update(rcd):
    agent = Agent(rcd)
    for minute in (10, 11, 12):
        agent.prompt = f"{PROMPT}\nCurrent time: 09:{minute}"
        body = agent.say().body
        text = body["messages"][-1]["content"]
        body["messages"][-1] = {
            "content": [{"type": "text", "text": text} | MARKER],
            "role": "user",
        }
        agent.send(body)
        assert minute == 10 or agent.extended()


def with_extras(agent, second, marked):
    """As Agent Zero sends it: markers on the last two user messages, and extras on the last."""
    messages = [dict(message) for message in agent.messages]
    messages[-1]["content"] += f'\n[EXTRAS]\n{{"now": "09:00:{second}"}}'
    said = [m for m in messages if m.get("role") == "user" and isinstance(m["content"], str)]
    for message in said[-2:] if marked else []:
        message["content"] = [{"type": "text", "text": message["content"]} | MARKER]
    return body_of(agent.api, agent.prompt, messages)


@every_api
@pytest.mark.parametrize("system_messages", [False, True])
@pytest.mark.parametrize("hint", ["[EXTRAS]", None])
def test_a_changing_tail_goes_behind_the_update_and_the_marker(rcd, api, system_messages, hint):
    agent = trusted(rcd, api, tail=hint, takes={"system_messages": system_messages})
    marked = api != "openai-responses"
    for second in range(10, 16):
        agent.prompt += "\nNew skill." if second == 12 else ""
        sent = agent.use_tool().say().send(with_extras(agent, second, marked))
        assert agent.text.count("[EXTRAS]") == 1 and f"09:00:{second}" in agent.text
        assert agent.system == PROMPT and agent.reading.prompt == agent.prompt
        if second > 10:
            before = text_of(api, agent.sent[-2]).partition("[EXTRAS]")[0]
            assert agent.text.startswith(before.rstrip("\n").removesuffix("\n[user]"))
        if marked and (hint or second > 10):
            *_, kept, tail = [m for m in sent["messages"] if m["role"] == "user"][-1]["content"]
            assert "cache_control" in kept and "cache_control" not in tail
    assert len(agent.misses()) <= (0 if hint else 1)


def test_a_tail_that_is_a_whole_message_gives_its_marker_to_the_one_before(rcd):
    agent = Agent(rcd, "anthropic", tail="[EXTRAS]")
    agent.say([{"type": "text", "text": "[EXTRAS]\n{}"} | MARKER])
    assert markers(agent.send())[-1] == ("messages.1.content.0", "5m")


def test_a_changed_last_message_is_not_compaction(rcd):
    agent = trusted(rcd)
    for second in range(10, 14):
        agent.use_tool().say().send(with_extras(agent, second, marked=False))
        assert agent.system == PROMPT and agent.reading.prompt == agent.prompt
        agent.prompt += f"\nSkill {second}."


@every_api
def test_tools_keep_their_order_until_the_cache_is_lost_anyway(rcd, api):
    agent = Agent(rcd, api)
    a, b = {"a": {"type": "string"}}, {"b": {"type": "string"}}
    agent.fields["tools"] = [tool(api, "write", properties=a | b), tool(api, "read")]
    agent.send()
    agent.fields["tools"] = [tool(api, "read"), tool(api, "write", properties=b | a)]
    for _ in range(2):
        agent.say().send()
        assert agent.extended()
    edit, write = tool(api, "edit"), tool(api, "write", "Changed.", b)
    agent.fields["tools"] = [edit, write]
    assert [unmarked(entry) for entry in agent.say().send()["tools"]] == [edit, write]


def test_a_marker_stays_on_the_last_tool(rcd):
    agent = Agent(rcd, "anthropic")
    read, write = tool("anthropic", "read"), tool("anthropic", "write")
    agent.send(agent.body | {"tools": [read, write | MARKER]})
    assert agent.send(agent.body | {"tools": [write, read | MARKER]})["tools"] == [
        read,
        write | MARKER,
    ]


def test_a_fork_inherits_pin_and_updates_but_not_statistics(rcd):
    parent = trusted(rcd)
    parent.send()
    parent.prompt += PLAN
    parent.say().send()
    child = trusted(rcd, model=parent.model, parent=parent.chat.name)
    child.prompt, child.messages, child.sent = parent.prompt, parent.messages, parent.sent
    parent.chat.stats()
    child.say("Carry on in the fork.").send()
    assert child.extended() and child.chat.explain()["misses"] == []
    assert [agent.chat.stats()["turns"] for agent in (parent, child)] == [2, 1]


def test_a_disabled_session_passes_requests_through_and_counts_them(rcd):
    agent = trusted(rcd, endpoint=OPENAI)
    agent.send()
    agent.prompt += PLAN
    agent.chat.disable()
    assert agent.say().send() == agent.body
    agent.chat.enable()
    agent.say().send()
    assert agent.system == PROMPT and agent.in_force() == lines(agent.prompt)
    assert agent.chat.stats()["turns"] == 3


def test_switching_a_rewrite_off_takes_effect_at_once(rcd):
    agent = Agent(rcd, volatile=["mode"])
    agent.prompt += "\n<mode>\nPlan\n</mode>"
    assert agent.send() != agent.body
    assert agent.say().send(churn=False) == agent.body


def test_the_wire_gives_a_whole_body_or_the_edits_that_make_it(shared_daemon):
    body = body_of(
        "anthropic", PROMPT + "\nCurrent date: 2027-01-02", [{"role": "user", "content": "Hi"}]
    )
    args = {"session": name(), "body": body, "api": "anthropic"}
    args["endpoint"] = own_endpoint("anthropic")
    with shared_daemon.raw() as raw:
        whole = raw.call("prepare_request", **args)
        short = raw.call("prepare_request", edits=True, **args)
        usage = {"input": 10, "output": 5, "cacheRead": 1000, "cacheWrite": 9000}
        for _ in range(2):
            raw.call("record_usage", session=args["session"], request=short["request"], usage=usage)
        stats = raw.call("session_stats", session=args["session"])
    assert edited(body, short["edits"]) == whole["body"] != body
    assert short["request"] < 2**53
    assert (stats["turns"], round(stats["hit_rate"], 3)) == (1, 0.1)


def test_bad_arguments_are_named(rcd):
    chat = rcd.session(name())
    with pytest.raises(BadRequest, match="api must be one of"):
        chat.prepare_request({}, "cohere")
    with pytest.raises(BadRequest, match="not a valid URL"):
        chat.prepare_request({}, "anthropic", "http://host:port")
    with pytest.raises(BadRequest, match="volatil"):
        rcd.session(name(), volatil=["memory"])
    with pytest.raises(LimitExceeded, match="200,000 lines"):
        chat.prepare_request(body_of("openai-chat", "x\n" * 200_001, []), "openai-chat")


def test_a_new_lead_in_that_turns_old_rules_round_pins_afresh(rcd):
    agent = trusted(rcd)
    for lead_in in ("", "You must never:\n"):
        agent.prompt = f"{PROMPT}\nYou may:\n- read\n{lead_in}- delete"
        agent.say().send()
    assert agent.system == agent.prompt


@pytest.mark.parametrize("added", ["- Test with:\n  - pytest\n", "- One more.\n"])
def test_an_item_added_in_the_middle_of_a_list_is_only_an_addition(rcd, added):
    agent = trusted(rcd)
    agent.send()
    agent.prompt = PROMPT.replace("- Rule 3:", f"{added}- Rule 3:")
    agent.say().send()
    assert agent.extended() and agent.in_force() == lines(agent.prompt)
