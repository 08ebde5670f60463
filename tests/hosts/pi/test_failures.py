"""Real Pi, when a provider refuses a request or the daemon is away."""

import json
import os
import subprocess
import threading
from socketserver import BaseRequestHandler, ThreadingUnixStreamServer

import pytest

from rcd_client import locks
from tests.hosts.pi.driver import (
    ANTHROPIC,
    CHAT,
    OTHER,
    RESPONSES,
    assert_only_grows,
    overview,
    text,
    units,
)
from tests.support.daemon import wait_until
from tests.support.provider_rules import markers

FIELDS = ["prompt_cache_key", "prompt_cache_retention"]


def is_pis_own(request, turn):
    return overview(turn) in text(request) and "<system-update>" not in text(request)


@pytest.mark.parametrize(
    ("api", "dialect"), [(CHAT, "groq"), (CHAT, "gemini"), (RESPONSES, "codex")]
)
def test_refused_cache_fields_are_retried_within_the_prompt(make_home, api, dialect):
    home = make_home(api, refuses=FIELDS, dialect=dialect)
    pi = home.start(PI_CACHE_RETENTION="long")
    home.steer(append=overview(1))
    pi.ask()
    assert [[field for field in FIELDS if field in body] for body in home.requests] == [
        FIELDS,
        FIELDS[1:],
        [],
    ]
    assert [is_pis_own(body, 1) for body in home.requests] == [False, True, True]
    assert (pi.answer, pi.errors(), pi.notices()) == ("Done.", [], [])

    pi.ask()
    assert len(home.requests) == 4
    assert_only_grows(home.requests[2:])
    assert "total of 2 turns" in pi.slash("/cache-guardian")

    pi.slash("/cache-guardian reset")
    pi.ask()
    assert set(FIELDS) <= home.requests[4].keys()


def test_a_refused_ttl_is_retried_in_print_mode_too(make_home):
    home = make_home(ANTHROPIC, long_ttl=False)
    env = home.env | {"PI_CACHE_RETENTION": "long"}
    done = subprocess.run(
        home.command("-p", "Hello."),
        cwd=home.project,
        env=env,
        input="",
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, "Done.\n", "")
    assert [{ttl for _, ttl in markers(body)} for body in home.requests] == [{"1h"}, {"5m"}]


@pytest.mark.parametrize("api", [CHAT, ANTHROPIC])
def test_an_unrelated_error_is_shown_and_teaches_nothing(make_home, api):
    home = make_home(api)
    pi = home.start(PI_CACHE_RETENTION="long")
    home.steer(fields={"temperature": 3})
    pi.ask()
    assert len(home.requests) == 1
    assert ["temperature" in error for error in pi.errors()] == [True]
    home.steer()
    after = pi.ask()
    if api == CHAT:
        assert after["prompt_cache_retention"] == "24h"
    else:
        assert {ttl for _, ttl in markers(after)} == {"1h"}


def test_a_field_that_rcd_cannot_remove_ends_in_the_error(make_home):
    home = make_home(refuses=["prompt_cache_key"])
    home.steer(fields={"prompt_cache_key": "added after rcd"})
    pi = home.start(extensions=[home.extension, OTHER], PI_CACHE_RETENTION="long")
    pi.ask()
    assert len(home.requests) == 2
    assert ["prompt_cache_key" in error for error in pi.errors()] == [True]


def test_the_daemon_is_started_and_started_again(make_home, stopped_daemon):
    home = make_home()
    # Python must not take this for rcd.
    (home.project / "rcd_daemon.py").write_text("raise SystemExit('imported from the project')")
    pi = home.start()
    wait_until(lambda: locks.daemon_runs(str(stopped_daemon.socket)))
    before = units(pi.work(1))
    stopped_daemon.cli("stop", check=True)
    assert units(pi.work(2))[: len(before)] == before
    assert not pi.notices()
    session = pi.session
    pi.quit()
    listed = json.loads(stopped_daemon.cli("sessions", "--json").stdout)
    assert [(row["session"], row["turns"]) for row in listed] == [(session, 4)]


def test_without_a_daemon_pi_carries_on_with_one_warning(make_home, stopped_daemon):
    home = make_home()
    pi = home.start(RCD_AUTOSTART="0")
    assert is_pis_own(pi.work(1), 1)
    pi.slash("/reload-now")
    assert is_pis_own(pi.work(2), 2)
    assert ["autostart is off" in notice for notice in pi.notices()] == [True]
    assert "autostart is off" in pi.slash("/cache-guardian")
    assert not stopped_daemon.socket.exists()

    stopped_daemon.start()
    wait_until(lambda: not is_pis_own(pi.ask(), 2))


def test_a_hung_daemon_is_left_alone_until_it_answers(make_home, daemon):
    home = make_home()
    pi = home.start()
    before = units(pi.work(1))
    with daemon.paused():
        for turn in (2, 3, 4):
            assert is_pis_own(pi.work(turn), turn)
    wait_until(lambda: "total of" in pi.slash("/cache-guardian"))
    assert units(pi.work(5))[: len(before)] == before
    assert len([notice for notice in pi.notices() if "carries on" in notice]) == 1


class _NeverAnswers(BaseRequestHandler):
    def handle(self):
        self.server.calls.append(self.request.recv(64))
        while self.request.recv(1 << 16):
            pass


def test_only_one_request_waits_for_a_hung_daemon(make_home, stopped_daemon):
    home = make_home()
    path = stopped_daemon.home / "hung.sock"
    (home.extension / "command.json").write_text(json.dumps(["sh", "-c", 'echo "$0"', str(path)]))
    with ThreadingUnixStreamServer(str(path), _NeverAnswers) as server:
        server.calls, server.daemon_threads = [], True
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        pi = home.start()
        for turn in (1, 2, 3):
            assert is_pis_own(pi.work(turn), turn)
        pi.quit()
        server.shutdown()
    assert [b"prepare_request" in call for call in server.calls] == [True, False]
    assert ["did not answer" in notice for notice in pi.notices()] == [True]


def test_pi_ends_although_the_daemon_hangs_from_the_start(make_home, daemon):
    home = make_home()
    with daemon.paused():
        done = subprocess.run(
            home.command("-p", "Hello."),
            cwd=home.project,
            env=home.env,
            input="",
            capture_output=True,
            text=True,
        )
    assert (done.returncode, done.stdout) == (0, "Done.\n")
    assert ["did not answer" in line for line in done.stderr.splitlines()] == [True]


def test_a_python_that_is_gone_is_named(make_home):
    home = make_home()
    (home.extension / "command.json").write_text('["/no/such/python"]')
    pi = home.start()
    assert is_pis_own(pi.work(1), 1)
    assert ["/no/such/python" in notice for notice in pi.notices()] == [True]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a socket away")
def test_nothing_is_sent_to_another_users_socket(make_home, daemon):
    home = make_home()
    os.chown(daemon.socket, 12345, -1)
    pi = home.start()
    assert is_pis_own(pi.work(1), 1)
    assert ["another user" in notice for notice in pi.notices()] == [True]
    assert daemon.client().list_sessions() == []
