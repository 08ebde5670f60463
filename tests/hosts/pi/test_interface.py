"""Real Pi: cache-guardian's command and variables."""

import json

from tests.hosts.pi.driver import ANTHROPIC, OTHER, in_force, overview, text, units


def test_the_command_shows_disables_enables_explains_and_resets(make_home):
    home = make_home(ANTHROPIC)
    pi = home.start()
    assert "cache-guardian" in [command["name"] for command in pi.send("get_commands")["commands"]]
    assert "total of 0 turns" in pi.slash("/cache-guardian")
    pi.work(1)

    read, written, uncached = map(sum, zip(*home.provider.counts, strict=True))
    assert written > read
    rate = f"{read / (read + written + uncached):.1%}"
    heading, first, second, total = pi.slash("/cache-guardian").split("\n")
    assert pi.session in heading
    assert first.startswith("turn 1: 0.0% hit")
    assert second.startswith("turn 2:")
    figures = f"{read:,} read, {written:,} written, {uncached:,} uncached"
    assert total == f"total of 2 turns: {rate} hit, {figures}"

    home.steer(append="Use \x1b[31m red.")
    pi.ask()
    home.steer()
    pi.ask()
    explained = pi.slash("/cache-guardian explain")
    assert "red." in explained
    assert "\x1b" not in explained

    pi.slash("/cache-guardian disable")
    pi.slash("/reload-now")
    assert pi.work(2)["system"][0]["text"].endswith(overview(2))
    assert "disabled in this process" in pi.slash("/cache-guardian")
    stored = json.loads(home.daemon.cli("sessions", "show", pi.session, "--json").stdout)
    assert (stored["enabled"], stored["turns"]) == (True, 4)
    pi.slash("/cache-guardian enable")
    before = pi.work(3)
    assert overview(3) in in_force(before) and overview(3) not in before["system"][0]["text"]

    pi.slash("/cache-guardian reset")
    assert "total of 0 turns" in pi.slash("/cache-guardian")
    assert units(pi.work(4))[: len(units(before))] == units(before)
    assert "usage: /cache-guardian" in pi.slash("/cache-guardian nonsense")
    pi.quit()
    assert pi.stderr == ""
    assert "below" not in "".join(pi.notices())


def test_verbose_and_the_guard(make_home):
    home = make_home()
    pi = home.start(PI_CACHE_GUARD_VERBOSE="1", PI_CACHE_GUARD="true")
    pi.work(1)
    session = pi.session
    pi.quit()
    assert [line[:12] for line in pi.stderr.splitlines()] == ["rcd: turn 1:", "rcd: turn 2:"]
    [warning] = pi.notices("warning")
    assert f"below 90%; see `rcd explain {session}`" in warning

    pi = home.start(PI_CACHE_GUARD="1", PI_CACHE_GUARD_THRESHOLD="20", PI_CACHE_GUARD_VERBOSE="0")
    pi.work(1)
    pi.quit()
    assert (pi.notices(), pi.stderr) == ([], "")


def test_the_variables_that_choose_the_rewrites(make_home):
    home = make_home()
    descriptions = home.add_skills(5)

    whole = text(home.start(PI_CACHE_GUARD_NO_SKILL_COMPRESSION="1").work(1))
    assert whole.count("<skill>") == 5
    assert "<system-update>" in whole

    names = text(home.start(PI_CACHE_GUARD_SKILLS="names").work(1))
    assert f"{home.agent}/skills/NAME/SKILL.md" in names
    for name, description in descriptions.items():
        assert name in names
        assert description not in names

    pi = home.start(PI_CACHE_GUARD_NO_PROMPT_REWRITE="yes")
    pinned = pi.work(1)["messages"][0]
    assert pinned["content"].count("<skill>") == 5
    assert pinned["content"].endswith(overview(1))
    home.steer(append=overview(1) + "\nAnswer in French.")
    later = pi.ask()
    assert later["messages"][0] == pinned
    assert "Answer in French." in units(later)[-1]


def test_a_cache_guardian_that_is_still_installed_is_pointed_out(make_home):
    home = make_home()
    guardian = home.root / "guardian.js"
    guardian.write_text(
        'export default (pi) => pi.registerCommand("cache-guardimizer", {handler() {}})'
    )
    pi = home.start(extensions=[home.extension, OTHER, guardian])
    pi.ask()
    assert ["remove pi-cache-guardian" in notice for notice in pi.notices("warning")] == [True]
