"""A user's program type-checks against the published annotations."""

from mypy import api

PROGRAM = """
from typing import Any, assert_type
from rcd_client import AsyncClient, Client, Frozen, Layer, SkillListing, SystemPrompt

async def use(rcd: Client, later: AsyncClient) -> None:
    assert_type(rcd.render("t", ["."], strict=True), str)
    assert_type(await later.render("t", ["."]), str)
    assert_type(rcd.get_presets(["a"]), Any)
    assert_type(await later.parse("t", ["."]), Any)
    assert_type(await later.memo("k", list), Any)
    assert_type(rcd.list_skills(["."]), SkillListing)
    assert_type(await later.count_tokens("text"), int)
    assert_type(prompt := rcd.system_prompt([Layer.text("a", "b")]), SystemPrompt)
    assert_type(rcd.freeze_system("chat", prompt), Frozen)
    rcd.render("t", ["."], strikt=True)  # type: ignore[call-arg]
"""


def test_results_have_their_types():
    report, _, status = api.run(["--strict", "--config-file=", "-c", PROGRAM])
    assert status == 0, report
