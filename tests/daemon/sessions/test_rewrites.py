import pytest
from hypothesis import given
from hypothesis import strategies as st

from rcd_daemon.sessions.prompt.rewrites import Prompt, Rewrites, rewrite
from tests.daemon.sessions.agent import PROMPT, Agent, lines, name, skills_block

OVERVIEW = """<session-overview>
## GIT STATUS
Branch: main
Working directory: {dirty} uncommitted

## RECENT COMMITS
abc{dirty} Mend the parser

## JOURNAL FILE
Line count: {dirty} / 2000
</session-overview>"""


def view(text, **options):
    return rewrite(Prompt.of(text), Rewrites(**options))


def pinned(text, **options):
    return view(text, **options).parts[0]


@pytest.mark.parametrize(
    "line",
    [
        "Current date: 2027-01-02",
        "Current time: 2027-01-02T13:45:07.123Z",
        "Current date and time: Saturday, January 2, 2027 at 01:45:07 PM UTC",
        "Today's date is 2027-01-02.",
        "Today is Sat 2nd Jan 2027.",
        "The current time is 13:45 (Europe/Oslo).",
        "It is now 13:45.",
        "- **Current time:** 13:45 CET",
        "<current_datetime>2027-01-02 13:45</current_datetime>",
        "Current time: Sat Jan 02 2027 13:45:07 GMT+0000 (Coordinated Universal Time)",
    ],
)
def test_a_clock_line_is_churn(line):
    found = view(f"Be kind.\n\n{line}\n\nBe brief.")
    assert (found.parts, [*found.values.values()]) == (["Be kind.\n\nBe brief."], [line])


@pytest.mark.parametrize(
    "line",
    [
        "Current date: 2027-01-02. Never delete files.",
        "Current time: 13:45 DO NOT EDIT",
        "Always mention the current date: 2027-01-02",
        "Current time: unknown",
        "Date: 2019-05-01",
        "Now: 3 retries at most",
        "```\nCurrent date: 2027-01-02\n```",
        "Working directory: /src",
    ],
)
def test_instructions_and_examples_are_not_churn(line):
    assert pinned(prompt := f"Be kind.\n{line}") == prompt


def test_a_bare_date_counts_inside_a_description_of_the_surroundings():
    assert pinned("Hi.\n\n<env>\nOS: Linux\nDate: 2027-01-02\n</env>").count("Date") == 0


def test_only_the_changing_fields_leave_the_overview():
    one, other = (view("Hi.\n\n" + OVERVIEW.format(dirty=n)) for n in (1, 2))
    assert one.parts == other.parts and "Branch: main" in one.parts[0]
    assert sorted(one.values) == ["line-count", "recent-commits", "working-directory"]


def test_a_prompt_that_is_all_churn_is_kept():
    assert pinned("Current date: 2027-01-02") == "Current date: 2027-01-02"


@pytest.mark.parametrize(
    "section", ["<memory>\nTea.\n</memory>", "## Memory\nTea.\n### More\nJam."]
)
def test_a_tag_or_heading_can_be_declared_volatile(section):
    found = view(f"Hi.\n\n{section}\n\n## Rules\nBe kind.", volatile=("memory",))
    assert (found.parts, found.values) == (["Hi.\n\n## Rules\nBe kind."], {"memory": section})


def test_a_long_volatile_section_is_updated_by_its_changed_lines(rcd):
    agent, base = Agent(rcd, volatile=["memory"]), "\n".join(f"Fact {n}: true" for n in range(99))
    for facts in (base, base.replace("Fact 7: true", "Fact 7: false")):
        agent.prompt = f"Be kind.\n\n<memory>\n{facts}\n</memory>"
        agent.say().send()
    assert agent.extended() and agent.in_force() == lines(agent.prompt)
    assert agent.text.count("Fact 8:") == 1


def test_churn_that_goes_away_is_withdrawn(rcd):
    agent = Agent(rcd, volatile=["mode"])
    for mode in ("\n\n<mode>\nDo not modify files.\n</mode>", ""):
        agent.prompt = "Be kind." + mode
        agent.say().send()
    assert agent.extended() and agent.in_force() == lines("Be kind.")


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
    agent = Agent(rcd)
    for count in (before, before + 1):
        agent.prompt = "Hi.\n" + skills_block(range(count))
        agent.say().send()
    assert agent.extended() and agent.text.count("Does thing") == before + 1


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
        {"a": "Hi.", "b": "<x>", "cwd": "/a", "c": "</x>", "d": "Be kind."},
        {"a": "Hi.", "cwd": "<x>\n/a", "c": "</x>", "d": "Be kind."},
    ],
)
def test_what_cannot_move_safely_stays(prompt):
    assert pinned(prompt) == Prompt.of(prompt).parts[0]


@pytest.mark.parametrize(
    ("switch", "kept"),
    [("churn", "Current date"), ("skills", "<skill>"), ("order", "Hi.\n\n<cwd>")],
)
def test_each_rewrite_has_a_switch_in_both_calls(rcd, switch, kept):
    prompt = f"Hi.\n\n<cwd>\n/a\n</cwd>\n\n{skills_block(range(5))}\nCurrent date: 2027-01-02"
    for on in (True, False):
        agent = Agent(rcd, **{switch: on})
        agent.prompt = prompt
        agent.send()
        assert agent.system == rcd.freeze_system(name(), prompt, **{switch: on}).system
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
def test_no_line_is_lost_or_doubled(texts, named):
    prompt = (
        dict(zip(("a", "cwd", "memory", "b"), texts, strict=False)) if named else "\n".join(texts)
    )
    found = view(prompt, volatile=("memory",))
    assert lines("\n".join([*found.parts, *found.values.values()])) == lines("\n".join(texts))


@pytest.mark.parametrize(
    "prompt",
    [
        "Hi.\n<example>\nCurrent date: 2019-05-01\nQ: How long ago?\n</example>",
        "Hi.\n## Example 2\nToday is 1 May 2019.\nQ: How long ago?",
        "Hi.\n## The wedding\nThe date is June 5, 2027.",
        "Hi.\n## Oslo\nCurrent time: 13:45\n## Lima\nCurrent time: 07:45",
    ],
)
def test_a_date_that_owes_its_meaning_to_its_place_stays_there(prompt):
    assert pinned(prompt) == prompt


def test_an_example_does_not_hide_the_real_clock():
    found = view("<example>\nCurrent date: 2019-05-01\n</example>\nCurrent date: 2027-01-02")
    assert found.values == {"current-date": "Current date: 2027-01-02"}


@pytest.mark.parametrize(
    ("text", "is_churn"),
    [
        ("Open issues: {}", True),
        ("Maximum refund: {} USD", False),
        ("Never touch ticket: {}", False),
        ("## Reads\nQuota: {}\n## Writes\nQuota: 0", False),
        ("Run this:\n```\nport = {}\n```", False),
    ],
)
def test_a_rule_whose_number_keeps_changing_stays_a_system_rule(rcd, text, is_churn):
    agent = Agent(rcd)
    for number in (100, 50, 20, 10):
        agent.prompt = f"{PROMPT}\n{text.format(number)}"
        agent.say().send()
    assert agent.in_force() == lines(agent.prompt)
    assert (agent.system != agent.prompt, agent.extended()) == (is_churn, is_churn)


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
