import contextlib
import json
import os
import pty
import re
import signal
import subprocess

import pytest

from rcd_daemon.cli.main import COMMANDS, main
from tests.support.daemon import RCD, Daemon
from tests.support.files import skill, write_tree


@pytest.fixture
def run(shared_daemon, monkeypatch, capfd, tmp_path):
    """Runs a command in this process, in `tmp_path`."""
    monkeypatch.setenv("RCD_SOCKET", str(shared_daemon.socket))
    monkeypatch.chdir(tmp_path)

    def run(*args, status=0):
        try:
            assert main(list(args)) == status
        except SystemExit as stopped:
            assert stopped.code == status
        return capfd.readouterr()

    return run


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_help(run, command):
    assert command in run("--help").out
    assert run(command, "--help").out.startswith(f"usage: rcd {command}")


def test_status_and_stop_start_no_daemon():
    with Daemon() as daemon:
        assert daemon.cli("status").returncode == daemon.cli("status", "--json").returncode == 3
        assert daemon.cli("stop").returncode == daemon.cli("clear").returncode == 0
        assert not daemon.socket.exists()


def test_status_clear_and_stop(daemon, rcd, tmp_path):
    for _ in range(3):
        rcd.get_settings(tmp_path)
    status = json.loads(daemon.cli("status", "--json").stdout)
    assert (status["pid"], status["clients"], status["degraded"]) == (daemon.process.pid, 2, [])
    assert (status["areas"]["settings"]["hits"], status["areas"]["settings"]["misses"]) == (2, 1)
    assert "66.7%" in daemon.cli("status").stdout
    assert daemon.cli("clear").stdout == "results dropped: 1\n"
    assert daemon.cli("stop").returncode == daemon.process.wait() == 0


def test_a_second_daemon_leaves_the_first_its_socket(shared_daemon, rcd):
    second = shared_daemon.cli("serve")
    assert (second.returncode, "already runs" in second.stderr) == (1, True)
    assert rcd.status()["pid"] == shared_daemon.process.pid


def test_serve_deletes_no_file_that_is_in_the_sockets_place():
    with Daemon() as daemon:
        write_tree(daemon.socket.parent, {daemon.socket.name: "precious"})
        assert "is not a socket" in daemon.cli("serve").stderr
        assert daemon.socket.read_text() == "precious"


def test_render(run, tmp_path):
    files = {"p/t.md": "{{a}} {{if n > 1}}many{{endif}}", "v.json": '\ufeff{"n": 2}'}
    write_tree(tmp_path, files | {"s/x/SKILL.md": skill("x"), "p/tool.a.md": "A tool."})
    base = ("render", "t.md", "-d", "p", "-v", "a=b=c", "--vars", "v.json")
    assert run(*base).out == "b=c many"
    layered = (*base, "--tools", "tool.*.md", "--skills", "s")
    assert json.loads(run(*layered, "--json").out) == "b=c many\n\nA tool.\n\n- x: Does things."
    rows = [line.split() for line in run(*layered, "--sections").out.splitlines()]
    assert rows[2:] == [["tools", "7", "3"], ["skills", "17", "6"], ["total", "36", "13"]]
    assert "not in any search directory" in run("render", "t.md", status=1).err
    assert "expected KEY=TEXT" in run("render", "t.md", "-v", "a", status=2).err
    assert "gone: No such file" in run("render", "t.md", "--vars", "gone", status=1).err


def test_settings(run, tmp_path):
    write_tree(tmp_path, {"settings.json": '{"a": "é"}', ".env": "X_b=2", "d.json": '{"b": 1}'})
    printed = run("settings", "--defaults", "d.json", "--env-prefix", "X_", "--json").out
    assert json.loads(printed) == {"a": "é", "b": 2}
    assert run("settings").out.split() == ["key", "value", "a", '"é"']
    assert "not a directory" in run("settings", "settings.json", status=1).err


def test_skills(run, tmp_path):
    write_tree(tmp_path, {"s/a/SKILL.md": skill("a", "[red]Kept"), "s/b/SKILL.md": ""})
    printed = run("skills", "s", "typo")
    assert printed.out.split() == ["name", "description", "a", "[red]Kept"]
    assert "typo: no such directory" in printed.err
    assert "b/SKILL.md: the front matter is missing" in printed.err
    assert len(json.loads(run("skills", "s", "--json").out)["problems"]) == 1
    assert run("skills", "s", "--prompt", "names").out == "a"


def on_terminal(daemon, *args, until):
    ours, theirs = pty.openpty()
    process = subprocess.Popen([*RCD, *map(str, args)], env=daemon.env, stdout=theirs)
    os.close(theirs)
    seen = b""
    while until not in seen:
        seen += os.read(ours, 4096)
    return process, ours, seen


def test_a_files_text_cannot_steer_the_terminal(shared_daemon, tmp_path):
    write_tree(tmp_path, {"t.md": "\x1b]0;title\x07\x9b2J end"})
    process, terminal, seen = on_terminal(
        shared_daemon, "render", "t.md", "-d", tmp_path, until=b"end"
    )
    assert seen.startswith(rb"\x1b]0;title\x07\x9b2J end")
    assert process.wait() == 0
    os.close(terminal)


def test_status_watch_runs_until_interrupted(shared_daemon):
    process, terminal, _ = on_terminal(shared_daemon, "status", "--watch", until=b"templates")
    process.send_signal(signal.SIGINT)
    assert process.wait() == 0
    os.close(terminal)


def test_status_watch_prints_into_a_pipe_and_ends_with_it(shared_daemon):
    command = [*RCD, "status", "--watch"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    buffered = shared_daemon.env | {"PYTHONUNBUFFERED": ""}
    with subprocess.Popen(command, env=buffered, **pipes) as process:
        assert process.stdout.readline().startswith(b"rcd ")
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


def screen(daemon, width, *args):
    """The lines that a command leaves on a terminal of this width."""
    ours, theirs = pty.openpty()
    env = daemon.env | {"COLUMNS": str(width), "TERM": "xterm", "PYTHONUTF8": "1"}
    with subprocess.Popen([*RCD, *map(str, args)], env=env, stdout=theirs):
        os.close(theirs)
        seen = b""
        with contextlib.suppress(OSError):  # how a terminal's output ends
            while part := os.read(ours, 4096):
                seen += part
    os.close(ours)
    return re.sub(r"\x1b\[\d*m", "", seen.decode()).splitlines()


def record_turn(chat):
    body = {"model": "m", "messages": [{"role": "user", "content": "Hello"}]}
    usage = {"prompt_tokens": 123_456, "prompt_tokens_details": {"cached_tokens": 100_000}}
    chat.record_usage(chat.prepare_request(body, api="openai-chat"), usage)


def test_the_chart_fits_the_terminal_and_no_figure_is_broken(daemon, rcd):
    record_turn(rcd.session("chat"))
    figures = ["1", "100,000", "0", "23,456", "0", "81.0%"]
    for width in (120, 80, 70):
        title, _, turn, total, legend = lines = screen(daemon, width, "sessions", "show", "chat")
        assert (title, turn.split()[:6], total.split()[0]) == ("chat: 1 turn", figures, "all")
        assert re.search(" █+░+$", turn) and "█ read" in legend
        assert max(map(len, lines)) <= width
    _, _, turn, _ = screen(daemon, 40, "sessions", "show", "chat")
    assert turn.split()[:6] == figures and "█" not in turn
    assert screen(daemon, 40, "sessions")[1].split()[3:] == figures
    assert any(line.startswith("templates ") for line in screen(daemon, 40, "status"))


def test_descriptions_wrap_on_a_terminal_and_not_in_a_pipe(shared_daemon, run, tmp_path):
    words = "Turns a list of commits into notes that a reader can use."
    write_tree(tmp_path, {"a/SKILL.md": skill("release-notes", words), "b/SKILL.md": skill("b")})
    lines = screen(shared_daemon, 40, "skills", tmp_path)
    assert max(map(len, lines)) <= 40
    assert f"release-notes {words}" in " ".join(" ".join(lines).split())
    assert run("skills", ".").out.splitlines()[1:] == [
        f"release-notes  {words}",
        "b              Does things.",
    ]


def test_a_session_without_turns_says_what_a_turn_is(run, rcd):
    rcd.freeze_system("only-frozen", "Be brief.")
    assert "record_usage" in run("sessions", "show", "only-frozen").out


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        ("stauts", 2, "did you mean `rcd status`?"),
        ("xyzzy", 2, "`rcd --help` lists them"),
        ("render t.md p", 1, "write -d p"),
        ("skills typo", 1, "no such directory: typo"),
        ("skills p/t.md --json", 1, "no such directory: p/t.md"),
        ("skills p typo --json", 0, "skipped typo: no such directory"),
        ("render p/t.md --skills typo", 0, "skipped typo: no such directory"),
        ("render p/t.md --skills p", 0, "SKILL.md: the front matter is missing"),
        ("render p/t.md --secrets typo.env", 0, "skipped typo.env: no such file"),
        ("render p/t.md --tools typo.*.md", 0, "matches typo.*.md"),
        ("settings --env-prefix X_", 2, "needs --defaults"),
        ("sessions show chat --last -1", 2, "expected a whole number"),
        ("guard --max-avoidable -1", 2, "expected a whole number"),
    ],
)
def test_a_common_mistake_is_named(run, tmp_path, command, status, message):
    write_tree(tmp_path, {"p/t.md": "Text.", "p/SKILL.md": ""})
    assert message in run(*command.split(), status=status).err


def test_a_path_serves_as_a_templates_name(run, tmp_path):
    write_tree(tmp_path, {"p/t.md": '{{include "u.md"}}', "p/u.md": "Text.", "q/t.md": "More."})
    for path in ("p/t.md", "./p/t.md", f"{tmp_path}/p/t.md", f"../{tmp_path.name}/p/t.md"):
        assert run("render", path) == ("Text.", "")
    assert run("render", "t.md", "--base", "p").out == "Text."
    assert run("render", "p/t.md", "q/t.md").out == "Text.\n\nMore."
    assert f"({tmp_path})" in run("render", "t.md", status=1).err


def test_empty_results_are_said_in_words(run):
    assert run("skills", ".").out == "no skills\n"
    assert run("settings").out == "no settings in ./settings.json\n"


def test_a_hidden_skill_is_marked_and_left_out_of_the_prompt(run, tmp_path):
    hidden = "---\ndescription: Rare.\ndisable-model-invocation: true\n---\n"
    write_tree(tmp_path, {"a/SKILL.md": skill("a"), "b/SKILL.md": hidden})
    assert "b (hidden)  Rare." in run("skills", ".").out
    assert run("skills", ".", "--prompt").out == "- a: Does things."


def test_help_is_a_command_too(run):
    assert run("help") == run("--help")
    assert run("help", "install", "pi") == run("install", "pi", "--help")


def test_without_a_daemon_the_guard_cannot_tell_and_clear_drops_nothing(run, monkeypatch, tmp_path):
    monkeypatch.setenv("RCD_SOCKET", "absent.sock")
    monkeypatch.setenv("RCD_AUTOSTART", "0")
    assert "no daemon listens" in run("guard", status=2).err
    assert json.loads(run("clear", "--json").out) == {"dropped": 0}


def test_closed_standard_streams_are_empty_ones(shared_daemon):
    command = ["sh", "-c", '"$@" tokens <&- && "$@" status >&-', "sh", *RCD]
    done = subprocess.run(command, env=shared_daemon.env, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "0\n", "")
