"""Other users, planted secrets, and text that would steer a terminal."""

import os
import pty
import re
import resource
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from rcd_client import Client, Layer, RcdError, Unavailable
from rcd_protocol import location
from tests.support.daemon import RCD, Daemon
from tests.support.files import skill, write_tree

STRANGER = 54_321  # a uid with no account
SECRET = "sk-planted-7f3a9c"

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")


@contextmanager
def as_stranger():
    """A socket's credentials and a file's owner are fixed when they are made."""
    try:
        os.seteuid(STRANGER)
    except OSError:
        pytest.skip("this user namespace has no other user")
    try:
        yield
    finally:
        os.seteuid(0)


@pytest.fixture
def shared():
    """A daemon, yet to be started, whose socket is in a directory like /tmp."""
    with Daemon() as daemon:
        daemon.socket.parent.mkdir()
        daemon.socket.parent.chmod(0o1777)
        daemon.home.chmod(0o755)
        yield daemon
        for path in daemon.socket.parent.iterdir():
            if path.lstat().st_uid == STRANGER or path.is_symlink():
                path.unlink()


def test_all_that_a_daemon_makes_is_private_whatever_the_umask():
    with Daemon() as daemon:
        daemon.python("import rcd_client; rcd_client.Client().freeze_system('s', 'p')", umask=0)
        made = [
            path for top in (daemon.socket.parent, daemon.state) for path in (top, *top.iterdir())
        ]
        assert len(made) >= 7
        assert [path for path in made if path.stat().st_mode & 0o077] == []


@as_root
def test_another_user_cannot_call_the_daemon(shared):
    shared.start()
    with as_stranger(), pytest.raises(PermissionError):
        shared.raw()
    shared.socket.chmod(0o666)
    with shared.paused(), as_stranger():
        raw = shared.raw()
        raw.send("stop")
    with raw:
        _, call_id, error, _ = raw.receive()
    assert (call_id, error["message"]) == (None, "this daemon belongs to another user")
    assert shared.client().status()["pid"] == shared.process.pid


@as_root
def test_another_user_cannot_pose_as_the_daemon(shared):
    with socket.socket(socket.AF_UNIX) as impostor:
        with as_stranger():
            impostor.bind(str(shared.socket))
            impostor.listen()
        with pytest.raises(Unavailable, match=f"another user .uid {STRANGER}"):
            shared.client(autostart=True).count_tokens(SECRET)
        with impostor.accept()[0] as connection:
            assert connection.recv(100) == b""


@as_root
@pytest.mark.parametrize("suffix", [".lock", ".log", ".start"])
@pytest.mark.parametrize("kind", ["file", "fifo", "symlink", "hard link"])
def test_what_another_user_planted_beside_the_socket_is_not_used(shared, suffix, kind):
    planted, victim = Path(f"{shared.socket}{suffix}"), shared.home / "victim"
    victim.write_text("mine")
    if kind == "hard link":  # which a kernel without protected_hardlinks lets anyone make
        planted.hardlink_to(victim)
    else:
        with as_stranger():
            makers = {"file": Path.touch, "fifo": os.mkfifo}
            makers.get(kind, lambda path: path.symlink_to(victim))(planted)
    with pytest.raises(Unavailable, match=f"{suffix} is not a plain file of yours"):
        shared.client(autostart=True).status()
    assert (victim.read_text(), planted.lstat().st_size in (0, 4) or kind == "symlink") == (
        "mine",
        True,
    )
    planted.unlink()


@as_root
def test_the_default_socket_is_never_in_another_users_directory(shared, monkeypatch):
    runtime = shared.socket.parent
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(runtime))
    with as_stranger():
        (runtime / "rcd").mkdir()
    with pytest.raises(Unavailable, match="not a directory of yours"):
        Client(command=["false"]).status()
    (runtime / "rcd").rmdir()
    os.chown(runtime, STRANGER, -1)
    assert not location.default_socket_path().startswith(str(runtime))


def test_a_detached_daemon_keeps_nothing_of_its_starter(tmp_path):
    def handicap():
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
        resource.setrlimit(
            resource.RLIMIT_FSIZE, (4096, resource.getrlimit(resource.RLIMIT_FSIZE)[1])
        )

    write_tree(tmp_path, {"é.md": "found"})
    with Daemon() as daemon, open(tmp_path / "held", "w") as held:
        env = {
            "OPENAI_API_KEY": SECRET,
            "RCD_STATE_DIR": "relative",
            "LC_ALL": "C",
            "PYTHONUTF8": "0",
        }
        options = {"pass_fds": [held.fileno()], "preexec_fn": handicap, "cwd": tmp_path}
        assert daemon.cli("serve", "--detach", env=daemon.env | env, **options).returncode == 0
        rcd = daemon.client()
        process = Path(f"/proc/{rcd.status()['pid']}")
        assert SECRET.encode() not in (process / "environ").read_bytes()
        assert held.name not in map(os.readlink, (process / "fd").iterdir())
        assert os.readlink(process / "cwd") == "/"
        assert re.search(r"SigBlk:\s0+\n", (process / "status").read_text())
        assert rcd.render("é.md", [tmp_path]) == "found"
        rcd.freeze_system("s", "rule\n" * 9999)
        assert (tmp_path / "relative/sessions.db").exists()


def test_planted_secrets_turn_up_nowhere(daemon, rcd, tmp_path):
    write_tree(
        tmp_path,
        {
            "good/.env": f"API_KEY={SECRET}\nA_size=3\nA_port={SECRET}\n",
            "good/secrets.env": f"TOKEN='{SECRET}'\n{SECRET}\n",
            "open/.env": f'A_size="{SECRET}\n',
            "broken/.env": f"A_size {SECRET}\n",
            "binary/.env": f"A_size={SECRET}".encode() + b"\xff",
            "json/settings.json": f'{{"key": "{SECRET}" oops}}',
            "p.yaml": f'key: "{SECRET}\nnext: [',
            "t.md": '{{if int(v) or v.x}}{{endif}} {{v}} {{unfilled}} {{include "{{v}}"}}',
            "j.md": "```json\n{{v}} {{v}}\n```",
        },
    )
    seen, failures = [], 0

    def attempt(call, *args, **options):
        nonlocal failures
        try:
            call(*args, **options)
        except RcdError as error:
            seen.append(f"{error!r} {error.__cause__!r}")
            failures += 1

    good = tmp_path / "good"
    seen.append(rcd.get_settings(good, {"size": 1}, env_prefix="A_"))
    seen.append(rcd.system_prompt([Layer.secret_keys([good / ".env", good / "secrets.env"])]))
    for folder in ("good", "open", "broken", "binary", "json"):
        attempt(rcd.get_settings, tmp_path / folder, {"size": 1, "port": 1}, env_prefix="A_")
    attempt(rcd.get_presets, [tmp_path / "p.yaml"])
    attempt(rcd.render, "t.md", [tmp_path], {"v": SECRET}, strict=True)
    attempt(rcd.render, "t.md", [tmp_path], {"v": f"../{SECRET}"})
    attempt(rcd.parse, "j.md", [tmp_path], {"v": SECRET})
    attempt(rcd.count_tokens, SECRET.encode())
    assert failures == 10
    rcd.count_tokens(SECRET)
    with daemon.raw() as raw:
        for name in ("t.md", "j.md"):
            args = {"name": name, "dirs": [str(tmp_path)], "strict": True}
            seen.append(raw.error("parse", **args, variables={"v": SECRET}))
        seen.append(raw.error("render", name="t.md", dirs=SECRET))
        raw.socket.sendall(b"\x94\x00\x01\xb2" + SECRET.encode() + b"\xff\x90")
        seen.append(raw.receive())

    chat, history = rcd.session("chat", warn_below=None), []
    endpoint = f"https://me:{SECRET}@llm.invalid/v1?key={SECRET}#{SECRET}"
    for turn in range(3):
        history = [*history[: turn % 2], {"role": "user", "content": f"{turn}: {SECRET}"}]
        messages = [{"role": "system", "content": f"Be brief.\nRule {turn}."}, *history]
        body = {"model": "m", "messages": messages, "user": SECRET, "tool_choice": SECRET * turn}
        request = chat.prepare_request(body, "openai-chat", endpoint)
        chat.record_error(request, 400, f"Key {SECRET}: unknown parameter prompt_cache_key")
        request = chat.prepare_request(body, "openai-chat", endpoint)
        usage = {"prompt_tokens": 2000, "prompt_tokens_details": {"cached_tokens": 0}, "id": SECRET}
        chat.record_usage(request, usage)
    seen += rcd.status(), rcd.list_sessions(), chat.stats(), chat.explain()
    seen.append(daemon.cli("doctor", good))
    seen += (path.read_bytes() for path in daemon.home.rglob("*") if path.is_file())
    assert b"Be brief." in b"".join(each for each in seen if type(each) is bytes)
    assert [each for each in seen if SECRET in str(each)] == []


def test_a_fault_is_logged_without_its_text():
    code = (
        "import rcd_daemon.areas.mcp as area\n"
        "def fail(disk, servers): raise KeyError(servers)\n"
        "area.mcp_prompt = fail\nimport rcd_daemon.__main__"
    )
    with Daemon().start([sys.executable, "-c", code]) as daemon, daemon.raw() as raw:
        error = raw.error("mcp_prompt", servers=[{"name": SECRET}])
        assert error["type"] == "InternalError"
        assert "KeyError" in daemon.log.read_text()
        assert SECRET not in error["message"] + daemon.log.read_text()


# A title, a control sequence with each introducer, a carriage return and a change of direction.
STEERING = "<\x1b]0;title\x07\x1b[9J\x9b9J\x08\u202e>"
OWN_STYLES = re.compile(r"\x1b\[[01]m")


def on_a_terminal(daemon, *args, **env):
    reader, writer = pty.openpty()
    options = {"stdout": writer, "stderr": writer, "env": daemon.env | {"TERM": "xterm"} | env}
    with subprocess.Popen([*RCD, *args], **options), open(reader, "rb", 0) as terminal:
        os.close(writer)
        printed = b""
        with suppress(OSError):  # the terminal's way to say that the command has ended
            while data := terminal.read(4096):
                printed += data
    return printed.decode()


def test_no_command_lets_text_steer_the_terminal_or_fails_in_an_ascii_locale():
    escaped = STEERING.encode("unicode-escape").decode()
    files = {
        "t.md": STEERING,
        STEERING: "a file's name",
        "settings.json": '{"%s": "%s"}' % ((re.sub(r"\\x", r"\\u00", escaped),) * 2),
        "s/SKILL.md": skill(f'"{escaped}"', f'"{escaped}"'),
        f"bad{STEERING}/SKILL.md": "no front matter",
    }
    with Daemon(RCD_INOTIFY="0").start() as daemon:
        root = write_tree(daemon.home / STEERING, files)
        chat = daemon.client().session(STEERING, warn_below=None)
        for rule in (f"Old {STEERING}", f"New {STEERING}"):
            # Most of it stays, or it would be another agent's prompt and not be quoted.
            prompt = f"{'Be brief. ' * 20}\n{rule}"
            messages = [{"role": "system", "content": prompt}, {"role": "user", "content": "Hi"}]
            request = chat.prepare_request({"model": STEERING, "messages": messages}, "openai-chat")
            usage = {"prompt_tokens": 2000, "prompt_tokens_details": {"cached_tokens": 0}}
            chat.record_usage(request, usage)
        ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0"}
        for command, env in (
            (("render", "t.md", "-d", root), {}),
            (("render", "t.md", "-d", root), ascii_only),
            (("render", STEERING, "-d", root, "--sections"), {}),
            (("render", "absent", "-d", root), {}),
            (("settings", root), {}),
            (("settings", root, "--json"), {}),
            (("skills", root), {}),
            (("skills", root, "--prompt", "xml"), {}),
            (("tokens", root / STEERING, root / "t.md"), {}),
            (("sessions",), {}),
            (("sessions", "show", STEERING), {}),
            (("explain", STEERING), {}),
            (("guard",), {}),
            (("doctor", root), {}),
        ):
            printed = OWN_STYLES.sub("", on_a_terminal(daemon, *command, **env))
            assert "title" in printed and "Traceback" not in printed, (command, printed)
            assert not re.search("[\x1b\x07\x9b\x08\u202e]", printed), (command, printed)
        chat = daemon.client().session("plain", warn_below=None)
        chat.record_usage(chat.prepare_request({"messages": messages}, "openai-chat"), usage)
        assert "Hit rate" in on_a_terminal(daemon, "sessions", "show", "plain", **ascii_only)
