"""The command keeps its terminal, its signals and its exit status."""

import fcntl
import os
import pty
import signal
import subprocess
import sys
import termios
from pathlib import Path

import pytest

from rcd_hosts.run.launch import find_agent
from tests.support.daemon import RCD, wait_until

# Says each signal that it gets, until it gets SIGTERM.
LISTENER = """
import os, signal
heard = {signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGTERM}
assert not signal.pthread_sigmask(signal.SIG_BLOCK, heard)
print("pid", os.getpid(), os.getppid(), os.isatty(0), flush=True)
while (sent := signal.sigwaitinfo(heard)).si_signo != signal.SIGTERM:
    print(signal.Signals(sent.si_signo).name, "relayed" if sent.si_pid else "typed", flush=True)
exit(7)
"""


def state(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0]
    except (FileNotFoundError, ProcessLookupError):
        return "Z"


def test_words_streams_and_status_pass_through(run, tmp_path):
    (tmp_path / "third").write_text("third\n")
    script = 'cat; cat /dev/fd/$0; printf "[%s]" "$@"; echo own >&2; exit 42'
    with (tmp_path / "third").open() as third:
        words = (third.fileno(), "--observe", "--", "a b", "$HOME")
        done = run("--", "sh", "-c", script, *words, input="typed\n", pass_fds=[third.fileno()])
    assert (done.returncode, done.stdout) == (42, "typed\nthird\n[--observe][--][a b][$HOME]")
    own, closing = done.stderr.splitlines()
    assert own == "own" and closing.startswith("rcd: no request came through: the command made no")


@pytest.mark.parametrize("name", ["INT", "KILL", "PIPE"])
def test_death_by_a_signal_is_passed_on(run, name):
    done = run("sh", "-c", f"kill -{name} $$")
    assert done.returncode == -signal.Signals[f"SIG{name}"]
    assert done.stderr.startswith("rcd: no request came through")


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["--"], 2, "give a command"),
        (["--", "no-such-agent"], 127, "no-such-agent: No such file"),
        (["--", "./missing/codex"], 127, "./missing/codex: No such file"),
        (["--", "/dev/null"], 126, "/dev/null: Permission denied"),
        (["--keep-warm", "soon", "--", "echo", "ran"], 1, "keep_warm"),
    ],
)
def test_a_slip_gets_one_line(run, words, status, message):
    done = run(*words)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (status, "", 1)
    assert message in done.stderr


def test_signals_are_relayed(run):
    with run.start("--", sys.executable, "-c", LISTENER) as process:
        process.stdout.readline()
        for number in (signal.SIGINT, signal.SIGHUP, signal.SIGUSR1):
            process.send_signal(number)
            assert process.stdout.readline() == f"{number.name} relayed\n"
        process.terminate()
        assert process.wait() == 7


def test_nothing_outlives_a_kill(run, daemon):
    with run.start("--", sys.executable, "-c", LISTENER) as process:
        process.stdout.readline()
        children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
        assert len(children) == 2 and list(daemon.home.glob("rcd/run-*"))
        process.kill()
        wait_until(lambda: {state(pid) for pid in children} == {"Z"})
        assert process.stderr.read() == "" and not list(daemon.home.glob("rcd/run-*"))


def test_in_a_shell_the_keyboard_reaches_the_command_once(run, tmp_path):
    (tmp_path / "listener.py").write_text(LISTENER)
    ours, theirs = pty.openpty()
    shell = subprocess.Popen(
        ["bash", "--norc", "--noediting"],
        **dict.fromkeys(("stdin", "stdout", "stderr"), theirs),
        cwd=tmp_path,
        env=run.env,
        start_new_session=True,
        preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
    )
    os.close(theirs)
    seen = []

    def until(text, typed=""):
        os.write(ours, typed.encode())
        while text not in (line := screen.readline()):
            seen.append(line)
        return line

    with shell, open(ours) as screen:
        line = until("pid ", f"{' '.join(RCD)} run -- {sys.executable} listener.py\n")
        pid, parent, has_terminal = line.split()[-3:]
        assert has_terminal == "True"
        until("SIGINT typed", "\x03")
        until("Stopped", "\x1a")
        assert state(pid) == state(parent) == "T"
        os.write(ours, b"fg; echo status $?; exit\n")
        wait_until(lambda: "T" not in (state(pid), state(parent)))
        until("SIGINT typed", "\x03")
        os.kill(int(parent), signal.SIGTERM)
        until("status 7")
    assert "relayed" not in "".join(seen)


@pytest.mark.parametrize(
    ("command", "place", "agent"),
    [
        ("/usr/bin/opencode run hello", 0, "opencode"),
        ("npx -y @openai/codex@latest exec hi", 2, "codex"),
        ("uvx --from aider-chat aider", 2, "aider"),
        ("env KEY=secret/x python3.12 -m nanobot", 4, "nanobot"),
        ("uv run src/billing.py --key secret", 2, "billing"),
        ("sh -c codex", 0, "sh"),
        ("python", 0, "python"),
        ("./\x1b[2J", 0, "command"),
    ],
)
def test_the_agent_is_named_by_the_command(command, place, agent):
    assert find_agent(command.split()) == (place, agent)
