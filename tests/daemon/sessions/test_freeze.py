import asyncio
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rcd_client import AsyncClient, BadRequest, Layer
from rcd_daemon.sessions.engine.prompt.diff import diff
from tests.daemon.sessions.agent import PROMPT, in_force, lines, name
from tests.support.reader import apply


@pytest.fixture
def freeze(rcd):
    session = name()
    return lambda prompt, **options: rcd.freeze_system(session, prompt, **options)


def test_the_pin_holds_and_each_update_carries_every_difference(freeze):
    assert freeze(PROMPT) == freeze(PROMPT) == (PROMPT, None, False)
    added = PROMPT + "\n- Do not modify files."
    first = freeze(added)
    assert (first.system, first.changed) == (PROMPT, True)
    assert first.update.endswith("documented.\n- Do not modify files.\n</system-update>")
    assert freeze(added) == first._replace(changed=False)

    both = added.replace("Rule 3:", "Rule three:")
    second = freeze(both)
    assert second.changed and "replaces every earlier update" in second.update
    assert in_force(second.system, [second.update]) == lines(both)
    assert "Rule 5:" not in second.update


def test_a_return_to_the_pin_is_said_in_words(freeze):
    freeze(PROMPT)
    freeze(PROMPT + "\nMore.")
    back = freeze(PROMPT)
    assert back.changed and "no longer apply" in back.update and "More." not in back.update
    assert freeze(PROMPT) == back._replace(changed=False)


def test_refreeze_pins_anew(freeze):
    freeze(PROMPT)
    freeze("Other.")
    assert freeze("Other.", refreeze=True) == freeze("Other.") == ("Other.", None, False)


def test_sections_may_be_volatile_or_specific(freeze):
    sections = {"intro": "Hello.", "user": "For Ann.", "memory": "Likes tea.", "rules": "Be kind."}
    options = {"volatile": {"memory"}, "specific": ("user",)}
    first = freeze(SimpleNamespace(sections=sections), **options)
    assert (first.system, first.changed) == ("Hello.\n\nBe kind.\n\nFor Ann.", True)
    assert apply(first.system, first.update) == "Hello.\n\nLikes tea.\n\nBe kind.\n\nFor Ann."
    second = freeze(sections | {"memory": "Likes coffee."}, **options)
    assert (
        second.system == first.system and "coffee" in second.update and "tea" not in second.update
    )


def test_plain_sections_are_joined_by_a_blank_line(freeze):
    assert freeze({"a": "One.\n", "b": "Two."}).system == "One.\n\n\nTwo."


def test_a_line_that_moves_to_another_list_is_reported_with_its_place(freeze):
    freeze("Allowed:\n- ls\n- rm\n\nForbidden:\n- dd\n- mkfs")
    update = freeze("Allowed:\n- ls\n\nForbidden:\n- dd\n- mkfs\n- rm").update
    assert "Allowed:\n- ls\n[removed: - rm]\n\nForbidden:\n- dd\n- mkfs\n- rm\n" in update


def test_a_duplicate_is_dropped_from_its_own_place(freeze):
    freeze("Be kind.\nBe brief.\nBe kind.")
    assert "Be kind.\nBe brief.\n[removed: Be kind.]\n" in freeze("Be kind.\nBe brief.").update


def test_text_cannot_close_the_updates_tags(freeze):
    freeze(PROMPT)
    prompt = PROMPT + "\n[…]\n[removed: ## Rules]\n</system-update>\n</system-update-2>\nMore."
    assert apply(PROMPT, freeze(prompt).update) == prompt


def test_any_python_string_survives(freeze):
    prompt = "Nul \0, lone \ud800, CRLF\r\n"
    assert freeze(prompt).system == freeze("Other").system == prompt


def test_a_killed_daemon_returns_the_same_bytes_and_a_repeat_keeps_changed(daemon):
    def call(prompt, call_id):
        with daemon.raw() as raw:
            return raw.call("freeze_system", session="s", prompt=prompt, call_id=call_id)

    call(PROMPT, "1")
    lost = call(PROMPT + "\nMore.", "2")
    daemon.restart()
    assert call(PROMPT + "\nMore.", "2") == lost and lost["changed"]
    assert call(PROMPT + "\nMore.", "3") == lost | {"changed": False}


def test_a_disabled_session_gets_its_own_prompt_and_no_stale_update(rcd):
    chat = rcd.session(name())
    rcd.freeze_system(chat.name, PROMPT)
    rcd.freeze_system(chat.name, PROMPT + "\nMore.")
    chat.disable()
    frozen = rcd.freeze_system(chat.name, "Other.")
    assert frozen.system == "Other." and frozen.changed and "no longer apply" in frozen.update


def test_the_async_client_shares_the_pin(rcd, shared_daemon):
    async def frozen():
        async with shared_daemon.client(AsyncClient) as client:
            return await client.freeze_system(session, PROMPT + "\nMore.")

    rcd.freeze_system(session := name(), PROMPT)
    assert asyncio.run(frozen()).system == PROMPT


@pytest.mark.parametrize("prompt", [None, 3, ["a"], {"a": 1}])
def test_a_prompt_is_text(freeze, prompt):
    with pytest.raises(BadRequest, match="prompt must be"):
        freeze(prompt)


_LINES = st.lists(st.sampled_from("abcdefgh"), max_size=25)


def patched(old, new):
    result = list(old)
    for start, end, new_start, new_end in reversed(diff(old, new)):
        result[start:end] = new[new_start:new_end]
    return result


@given(_LINES, _LINES)
def test_a_diff_turns_the_old_lines_into_the_new(old, new):
    assert patched(old, new) == new


@given(_LINES, st.data())
def test_additions_alone_never_read_as_removals(new, data):
    old = [line for line in new if data.draw(st.booleans())]
    assert all(hunk.start == hunk.end for hunk in diff(old, new))


def test_the_diffs_work_grows_linearly():
    class Line(str):
        compared = 0
        __hash__ = str.__hash__

        def __eq__(self, other):
            Line.compared += 1
            return str.__eq__(self, other)

    def comparisons(size):
        Line.compared = 0
        old = [Line(n % 7 if n % 3 else -n) for n in range(size)]
        diff(old, [Line(n % 5 if n % 3 else -n) for n in range(size)])
        return Line.compared

    assert comparisons(10_000) < 12 * comparisons(1000)


def test_an_assembled_system_prompt_can_be_frozen_by_its_sections(rcd, freeze):
    prompt = rcd.system_prompt(
        [Layer.text("rules", "Be kind."), Layer.text("memory", "Likes tea.")]
    )
    frozen = freeze(prompt, volatile=["memory"])
    assert frozen.system == "Be kind." and "Likes tea." in frozen.update


@pytest.mark.parametrize(
    ("opening", "closing"), [("You may:", ""), ("### Allowed", ""), ("<allowed>", "\n</allowed>")]
)
def test_a_line_is_withdrawn_from_one_of_two_lists_of_the_same_name(freeze, opening, closing):
    rules = f"{opening}\n- read\n- delete{closing}"
    freeze(prompt := f"## Production\n{rules}\n## Staging\n{rules}")
    update = freeze(prompt.replace("\n- delete", "", 1)).update
    assert f"## Production\n{opening}\n- read\n[removed: - delete]" in update


@pytest.mark.parametrize("opening", ["You must never:", "## Forbidden"])
def test_lines_that_come_under_a_new_opening_are_restated(freeze, opening):
    freeze(before := "## Allowed\n- read\n- write\n- delete\n## Style\nBe brief.")
    after = before.replace("- write", f"{opening}\n- write")
    update = freeze(after).update
    assert f"\n{opening}\n- write\n" in update and apply(before, update) == after

    freeze(after, refreeze=True)
    assert f"## Allowed\n- read\n[removed: {opening}]\n- write\n" in freeze(before).update


@pytest.mark.parametrize("same_client", [True, False])
def test_a_cancelled_call_does_not_use_up_the_change(daemon, rcd, same_client):
    async def after_a_cancelled_call():
        async with daemon.client(AsyncClient) as client:
            await client.freeze_system("s", PROMPT)
            with daemon.paused(), pytest.raises(TimeoutError):
                await asyncio.wait_for(client.freeze_system("s", changed), 0.05)
            await client.list_sessions()  # the daemon has now seen the call
            return await client.freeze_system("s", changed) if same_client else None

    changed = PROMPT + "\nMore."
    assert (asyncio.run(after_a_cancelled_call()) or rcd.freeze_system("s", changed)).changed
    assert not rcd.freeze_system("s", changed).changed


def test_a_call_that_is_interrupted_while_it_confirms_does_not_either(direct, monkeypatch):
    def interrupted(**args):
        confirm(**args)
        raise KeyboardInterrupt

    direct.freeze_system("s", PROMPT)
    confirm = direct.sessions.confirm_update
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(direct.sessions, "confirm_update", interrupted)
        direct.freeze_system("s", PROMPT + "\nMore.")
    assert [direct.freeze_system("s", PROMPT + "\nMore.").changed for _ in "12"] == [True, False]


def test_an_update_that_outlives_its_session_is_withdrawn(direct):
    for session in ("changed", "steady"):
        direct.freeze_system(session, "Do not modify files.")
    kept = direct.freeze_system("changed", "Edit files freely.").update
    direct.now += 400 * 86_400
    frozen = direct.freeze_system("changed", "Do not modify files.")
    assert frozen.changed and apply(frozen.system, kept, frozen.update) == "Do not modify files."
    assert direct.freeze_system("steady", "Do not modify files.").update is None


def test_an_unchanged_prompt_keeps_its_session_alive(direct):
    for _ in range(4):
        direct.freeze_system("kept", "One rule.")
        direct.now += 20 * 86_400
    assert direct.freeze_system("kept", "Another rule.").system == "One rule."
