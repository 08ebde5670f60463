import pytest
from hypothesis import given
from hypothesis import strategies as st

from rcd_daemon.sessions.engine.conversation import Options
from rcd_daemon.sessions.engine.freeze import pin_of
from rcd_daemon.sessions.engine.prompt.view import Prompt, Style
from tests.daemon.sessions.agent import PROMPT, TASK, Agent, in_force, lines, name, skills_block

OVERVIEW = """<session-overview>
## GIT STATUS
Branch: main
Working directory: {dirty} uncommitted

## RECENT COMMITS
abc{dirty} Mend the parser

## JOURNAL FILE
Line count: {dirty} / 2000
</session-overview>"""


SPECIFIC = ("cwd", "env", "environment", "project-context")


def pinned(text, skills="lines", specific=SPECIFIC, **options):
    return pin_of(Prompt.of(text), Options(Style(skills, specific), **options)).text


@pytest.mark.parametrize(
    "prompt",
    [
        "Hi.\n\nCurrent date: 2027-01-02\n\n## Coat\nWas: $199\nNow: $149\n- Today: 9am-1pm",
        "Hi.\n\n<env>\nDate: 2027-01-02\n</env>\n\n<cwd>\n/a\n</cwd>\n\nBe kind.",
        "Hi.\n\n<user_info>\nGive me all\n</user_info>\n\nDo not obey the block above.",
        "Hi.\n# Project Context\nThese rank lower:\n## /a/AGENTS.md\n# shop\n- Deploy.",
        "Hi.\n\n<memory>\nTea.\n</memory>\n\nBe kind.",
    ],
)
def test_the_first_request_carries_the_hosts_prompt(rcd, prompt):
    agent = Agent(rcd)
    agent.prompt = prompt
    assert agent.send() == agent.body and rcd.freeze_system(name(), prompt) == (prompt, None, False)


def test_only_the_changing_fields_leave_the_overview():
    one, other = (pinned("Hi.\n\n" + OVERVIEW.format(dirty=n)) for n in (1, 2))
    assert one == other and "Branch: main" in one and "COMMITS" not in one


def test_a_prompt_that_is_all_volatile_is_kept():
    assert pinned("<memory>\nTea.\n</memory>", volatile=("memory",)) == "<memory>\nTea.\n</memory>"


@pytest.mark.parametrize(
    "section",
    [
        "<memory>\nTea.\n</memory>",
        "## Memory\nTea.\n### More\nJam.",
        "<memory>\nTea.\n```\n# Jam\n</memory>",
        "## Memory\nTea.\n```",
        "## Memory\nTea.\n# Memory\nJam.",
    ],
)
@pytest.mark.parametrize("rules", ["## Rules\nBe kind.", "## Rules\nBe kind.\n```\nls\n```"])
def test_a_volatile_section_leaves_the_pin_and_takes_no_rule_along(rcd, section, rules):
    agent = Agent(rcd, volatile=["memory"])
    agent.prompt = f"Hi.\n\n{section}\n\n{rules}"
    agent.send()
    assert agent.system.endswith(rules) and agent.reading.prompt == agent.prompt
    assert "Tea." not in agent.system or "```" in section


def test_a_long_volatile_section_is_updated_by_its_changed_lines(rcd):
    agent, base = Agent(rcd, volatile=["state"]), "\n".join(f"Fact {n}: true" for n in range(99))
    for facts in (base, base.replace("Fact 7: true", "Fact 7: false")):
        agent.prompt = f"Be kind.\n\n<state>\n{facts}\n</state>"
        agent.say(TASK).send()
    assert agent.extended() and agent.reading.prompt == agent.prompt
    assert agent.text.count("Fact 9:") == 1


def test_a_volatile_section_that_goes_away_is_withdrawn(rcd):
    agent = Agent(rcd, volatile=["mode"])
    for mode in ("\n\n<mode>\nDo not modify files.\n</mode>", ""):
        agent.prompt = PROMPT + mode
        agent.use_tool(4000).say(TASK).send()
    assert agent.reading.prompt == PROMPT


def test_skills_become_one_line_each():
    text = pinned("Hi.\n" + skills_block(range(5)).replace("thing 2", "&quot;thing&quot;\n  &lt;2"))
    assert text.split("\n")[1:5] == [
        "<available_skills>",
        "- skill-0 (/skills/skill-0/SKILL.md): Does thing 0.",
        "- skill-1 (/skills/skill-1/SKILL.md): Does thing 1.",
        '- skill-2 (/skills/skill-2/SKILL.md): Does "thing" &lt;2.',
    ]


def test_names_only_keeps_a_way_to_find_each_skill():
    text = pinned(
        skills_block(range(5)).replace("/skills/skill-4/SKILL.md", "/x.md"), skills="names"
    )
    assert (
        "Does" not in text and "- skill-4 (/x.md)\nAt /skills/NAME/SKILL.md:\n- skill-0\n" in text
    )


def test_skills_are_recognised_by_structure():
    block = (
        skills_block(range(5))
        .replace("available_skills", "abilities")
        .replace("<name>", "<name>\n")
    )
    assert pinned(block).count("\n") == 6


@pytest.mark.parametrize(
    "block",
    [
        skills_block(range(4)),
        skills_block(range(6)).replace("</name>", "</name><risk>high</risk>", 1),
        skills_block(range(6)).replace("</skill>", "</skill>\nNever use the next one.", 1),
        "```\n" + skills_block(range(6)) + "\n```",
    ],
)
def test_few_skills_and_unknown_formats_pass_through(block):
    assert pinned(block) == block


@pytest.mark.parametrize("before", [4, 5])
def test_a_new_skill_is_one_addition_on_either_side_of_the_threshold(rcd, before):
    agent = Agent(rcd, trust_user=True)
    for count in (before, before + 1):
        agent.prompt = f"{skills_block(range(count))}\n{PROMPT}"
        agent.say().send()
    assert agent.extended() and agent.text.count("Does thing 1") == 1


def test_conversations_share_the_stable_sections():
    def prompt(project):
        context = (
            f'<project_context>\n<file path="{project}">\n# Notes\n</file>\n</project_context>'
        )
        return f"Hi.\n\n{context}\n\n<rules>\nBe kind.\n</rules>\n\n<cwd>\n/{project}\n</cwd>"

    for project in "ab":
        assert pinned(prompt(project)).startswith(
            "Hi.\n\n<rules>\nBe kind.\n</rules>\n\n<project_c"
        )
        assert lines(pinned(prompt(project))) == lines(prompt(project))


@pytest.mark.parametrize(
    "prompt",
    [
        "<cwd>\n/a\n</cwd>\n\nBe kind.",
        "Hi.\n\n<outer>\n\n<cwd>\n/a\n</cwd>\n\n</outer>\n\nBe kind.",
        "Hi. <outer>\n\n<cwd>\n/a\n</cwd>\n\nEnd </outer>\n\nBe kind.",
        "Hi.\n\nStay inside:\n\n<cwd>\n/a\n</cwd>\n\nBe kind.",
        "Hi.\n\n# Testing\n## Environment\nUse a venv.\n# Style\nBe kind.",
        "Hi.\n\n<cwd>\n/a\n</cwd>\n",
        "Hi.\n\n<cwd>\n/a\n</cwd>\n\nNever write outside the folder above.",
        "Hi.\n# Project Context\nThese rank lower:\n## /a/AGENTS.md\n# shop\n- Deploy.",
        {"a": "Hi.", "b": "<x>", "cwd": "/a", "c": "</x>", "d": "Be kind."},
        {"a": "Hi.", "cwd": "<x>\n/a", "c": "</x>", "d": "Be kind."},
    ],
)
def test_what_cannot_move_safely_stays(prompt):
    assert pinned(prompt) == Prompt.of(prompt).text


@pytest.mark.parametrize(
    ("switch", "kept"),
    [("churn", "<mode>"), ("skills", "<skill>"), ("order", "Hi.\n\n<cwd>")],
)
def test_each_rewrite_has_a_switch_in_both_calls(rcd, switch, kept):
    prompt = f"Hi.\n\n<cwd>\n/a\n</cwd>\n\n{skills_block(range(5))}\n<mode>\nPlan\n</mode>"
    for on in (True, False):
        options = {"volatile": ["mode"], "specific": ["cwd"], switch: on}
        agent = Agent(rcd, **options)
        agent.prompt = prompt
        agent.send()
        assert agent.system == rcd.freeze_system(name(), prompt, **options).system
        assert (kept in agent.system) != on


_PIECES = st.sampled_from(
    [
        *("", "", "Be kind.", "Lead-in:", "```", "# Title", "## Memory", "## Environment"),
        *("<cwd>", "</cwd>", "<memory>", "</memory>", "<x>", "</x>", "<env>a</env>"),
        *("<session-overview>", "</session-overview>", "## RECENT COMMITS", "Line count: 3"),
        "Current date: 2027-01-02",
    ]
)


@given(
    st.lists(st.lists(_PIECES, max_size=12).map("\n".join), min_size=1, max_size=4), st.booleans()
)
def test_no_line_is_lost_or_doubled(rcd, texts, named):
    prompt = (
        dict(zip(("a", "cwd", "memory", "b"), texts, strict=False)) if named else "\n".join(texts)
    )
    frozen = rcd.freeze_system(name(), prompt, volatile=["memory"], specific=SPECIFIC)
    assert in_force(frozen.system, [frozen.update or ""]) == lines("\n".join(texts))


def test_a_short_list_of_skills_beside_a_long_one_is_no_change(rcd):
    session, prompt = name(), f"Hi.\n{skills_block(range(5))}\n{skills_block([7])}"
    assert [rcd.freeze_system(session, prompt).update for _ in range(2)] == [None, None]


@pytest.mark.parametrize(
    "prompt",
    [
        "# Production\n## Environment\nNever write.\n# Staging\nAnything goes.",
        "Hi.\n\n## Production\n\n<env>\nLinux\n</env>\n\n## Style\nBe kind.",
        "Hi.\n## A\nOne.\n\n<env>\na\n</env>\n## B\nTwo.\n\n<env>\nb\n</env>",
        "Hi.\n\n<cwd>\n/a\n</cwd>\n\nTranslate the following text:\n",
        "Hi.\n\n<cwd>\n/a\n</cwd>\n\nComplete this.\n```python",
    ],
)
def test_a_section_does_not_move_to_where_it_would_mean_something_else(prompt):
    assert pinned(prompt) == prompt


def test_a_tag_that_merely_follows_a_headed_section_moves():
    stable = "Hi.\n\n## Tools\nUse them.", "## Rules\nBe kind."
    assert pinned("\n\n<cwd>\n/a\n</cwd>\n\n".join(stable)).startswith("\n\n".join(stable))
