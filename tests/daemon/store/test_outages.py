"""A server that is away, slow or full, or that has lost what it was told."""

import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from rcd_client import CacheWarning, StorageError
from tests.daemon.sessions.agent import OPENAI, PROMPT, Agent, body_of
from tests.daemon.sessions.test_chains import chained
from tests.daemon.sessions.test_properties_private import OPENINGS, options, people
from tests.support import reader
from tests.support.daemon import wait_until
from tests.support.endpoints import ENDPOINTS
from tests.support.judge import Judge
from tests.support.valkey import Server, fleet, free_port, once_back, settings


def test_a_silent_server_costs_one_deadline_and_the_rest_serves_on(server, tmp_path):
    (tmp_path / "t.md").write_text("served")
    body = body_of("openai-chat", PROMPT, [{"role": "user", "content": "Hi"}])
    with fleet(server.url, 1, timeout=0.5) as [daemon]:
        rcd = daemon.client()
        once_back(lambda: rcd.freeze_system("s", PROMPT))
        with server.paused():
            with pytest.raises(StorageError, match=r"127\.0\.0\.1.*Timeout"):
                rcd.freeze_system("s", PROMPT)
            for n in range(500):  # at a deadline each, these would outlast the test's limit
                with pytest.raises(StorageError, match="Timeout"):
                    rcd.freeze_system(f"s{n}", PROMPT)
            with pytest.warns(CacheWarning, match="go out as they were written"):
                chat = rcd.session("s", fallback=True)
                assert chat.prepare_request(body, "openai-chat").body is body
            assert rcd.render("t.md", [tmp_path]) == "served"
        assert once_back(lambda: rcd.freeze_system("s", "Other.")).system == PROMPT


def test_calls_wait_for_the_server_side_by_side(server):
    with fleet(server.url, 1) as [daemon], ThreadPoolExecutor(12) as pool:
        daemon.client().freeze_system("s", PROMPT)
        server.admin.client_pause(60_000, all=False)
        calls = [pool.submit(daemon.client().freeze_system, f"s{n}", f"P{n}") for n in range(12)]
        wait_until(lambda: server.admin.info("clients")["blocked_clients"] > 1)
        server.admin.client_unpause()
        assert [call.result().system for call in calls] == [f"P{n}" for n in range(12)]


def test_a_daemon_starts_before_its_server(join, server):
    server.kill()
    rcd = join(settings(server.url))
    with pytest.raises(StorageError, match="refused"):
        rcd.freeze_system("s", PROMPT)
    server.start()
    assert once_back(lambda: rcd.freeze_system("s", PROMPT)) == (PROMPT, None, False)


def test_a_full_server_takes_nothing_by_halves_and_can_be_emptied(join, server):
    rcd = join(settings(server.url))
    for name in ("kept", "spare"):
        rcd.freeze_system(name, PROMPT)
    server.admin.config_set("maxmemory", 1)
    for name in ("kept", "new"):
        with pytest.raises(StorageError, match="maxmemory"):
            rcd.freeze_system(name, "Other.", refreeze=True)
    assert rcd.session("spare").forget()
    server.admin.config_set("maxmemory", 0)
    assert rcd.freeze_system("kept", PROMPT) == (PROMPT, None, False)
    assert [row["session"] for row in rcd.list_sessions()] == ["kept"]


def test_a_replica_is_never_read(join, server):
    with Server() as replica:
        join(settings(server.url)).freeze_system("s", PROMPT)
        replica.follow(server)
        with pytest.raises(StorageError, match="replica"):
            join(settings(replica.url)).session("s").stats()


@pytest.fixture(params=["restart", "failover", "flush"])
def loss(request, server, tmp_path_factory):
    """The URL of a store, and two steps. The second undoes all that came after the first."""
    if request.param == "restart":
        yield server.url, server.admin.save, server.restart
    elif request.param == "flush":
        yield server.url, lambda: None, server.admin.flushall
    else:
        (address := server.home / "primary").symlink_to(server.socket)
        with Server() as replica:

            def fall_behind():
                replica.follow(server)
                replica.promote()

            def fail_over():
                address.unlink()
                address.symlink_to(replica.socket)
                server.follow(replica)  # its connections stay open

            yield f"unix://{address}", fall_behind, fail_over


@pytest.mark.parametrize("is_kept", [False, True], ids=["whole session", "last update"])
@pytest.mark.parametrize("first", ["freeze", "prepare"])
def test_an_update_that_the_store_lost_is_still_withdrawn(join, loss, is_kept, first):
    url, mark, lose = loss
    rcd, told = join(settings(url)), []

    def freeze(prompt):
        frozen = once_back(lambda: rcd.freeze_system("s", prompt))
        told.extend([frozen.update] * frozen.changed)
        assert reader.apply(frozen.system, *told) == prompt
        return frozen

    rcd.freeze_system("s" if is_kept else "other", f"{PROMPT}\nDo not modify files.")
    mark()
    freeze(f"{PROMPT}\nDo not modify files.")
    freeze(f"{PROMPT}\nEdit files freely.")
    lose()
    if first == "prepare":
        once_back(Agent(rcd, session="s", fallback=False).send)
    assert freeze(f"{PROMPT}\nDo not modify files.").changed
    assert not freeze(f"{PROMPT}\nDo not modify files.").changed


@pytest.mark.parametrize("session", ["shared", None])
def test_a_lost_request_of_a_second_person_leaks_nothing(join, loss, session):
    url, mark, lose = loss
    endpoint, rcd = ENDPOINTS["sonnet-5.6"], join(settings(url))
    judge, (ann, bob) = Judge([rcd], **options(True)), people("loss", OPENINGS["canned"], 2)
    for story in (ann, bob):
        story.own, story.rates = [f"The customer is {story.word()}."], {"retry": 0}
    ann.send(judge, endpoint, session=session)
    mark()
    bob.send(judge, endpoint, session=session)
    lose()
    once_back(rcd.session("any").stats)
    bob.step(judge, endpoint, session=session)  # the judge looks for a leak


@pytest.mark.parametrize("between", [False, True])
def test_a_chain_withdraws_an_update_that_the_store_lost(join, loss, between):
    url, mark, lose = loss
    agent = Agent(rcd := join(settings(url)), "openai-responses", OPENAI)
    for day, then in ((1, mark), (2, lose)):
        agent.prompt = f"Current date: 2027-03-0{day}\n{PROMPT}"
        agent.say().send()
        then()
    assert agent.channels == ["system"]
    once_back(agent.chat.stats)
    if between:
        rcd.freeze_system(agent.chat.name, PROMPT)
    for _ in range(2):
        assert "no longer apply" in str(chained(agent)["input"])


def test_a_restart_that_lost_nothing_keeps_a_plain_pin(join, server):
    agent = Agent(join(settings(server.url)))
    agent.use_tool(9000).say().send()
    server.admin.save()
    server.restart()
    once_back(agent.chat.stats)
    for minute in range(3):
        agent.say().send()
        assert agent.extended() and agent.chat.stats()["turns"] == minute + 2


def test_a_password_is_used_and_never_shown():
    with Server(password="S3CRET/@") as server:
        for password, works in (("S3CRET%2F%40", True), ("S3CRET", False)):
            with fleet(server.url.replace("//", f"//default:{password}@"), 1) as [daemon]:
                try:
                    shown = daemon.client().freeze_system("s", "Works.").system
                except StorageError as error:
                    shown = str(error)
                assert shown == "Works." if works else f"redis://127.0.0.1:{server.port}/0" in shown
                doctor = daemon.cli("doctor")
                assert f":{server.port}/0" in doctor.stdout and doctor.returncode == (not works)
                shown += doctor.stdout + daemon.cli("status").stdout + daemon.log.read_text()
                assert "S3CRET" not in shown


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl is not installed")
def test_tls_checks_the_certificate_and_the_name(join, tmp_path):
    key, certificate, port = tmp_path / "key", tmp_path / "certificate", free_port()
    command = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=test"
    names = ["-addext", "subjectAltName=DNS:localhost", "-keyout", key, "-out", certificate]
    subprocess.run([*command.split(), *names], check=True, capture_output=True)
    files = ("--tls-key-file", key, "--tls-cert-file", certificate)
    with Server("--tls-port", port, "--tls-auth-clients", "no", *files):
        trusting = f"{port}?ssl_ca_certs={certificate}"
        assert (
            join(settings(f"rediss://localhost:{trusting}")).freeze_system("s", "P").system == "P"
        )
        for url in (f"rediss://localhost:{port}", f"valkeys://127.0.0.1:{trusting}"):
            with pytest.raises(StorageError, match="certificate verify failed"):
                join(settings(url)).freeze_system("s", "P")


def test_a_user_can_be_held_to_one_prefix(join, server):
    rules = "on >secret ~rcd:{team}:* +@all -@dangerous +info"
    server.admin.execute_command("ACL SETUSER team", *rules.split())
    url = server.url.replace("//", "//team:secret@")
    agent = Agent(rcd := join(settings(url, "team")))
    agent.send()
    assert rcd.list_sessions() and agent.chat.forget()
    with pytest.raises(StorageError, match="permissions"):
        join(settings(url, "other")).freeze_system("s", PROMPT)


def test_a_node_of_a_cluster_takes_every_call(join):
    with Server("--cluster-enabled", "yes", "--cluster-port", free_port()) as node:
        node.admin.execute_command("CLUSTER", "ADDSLOTSRANGE", 0, 16383)
        wait_until(lambda: node.admin.execute_command("CLUSTER INFO")["cluster_state"] == "ok")
        agent = Agent(rcd := join(settings(node.url)), session="{odd} name", fallback=False)
        agent.send()
        assert rcd.list_sessions()[0]["turns"] == 1
        slots = {node.admin.execute_command("CLUSTER KEYSLOT", key) for key in node.admin.keys("*")}
        assert len(slots) == 1 and agent.chat.forget()


def test_closing_ends_the_watch_for_a_server_that_is_away(join, server):
    server.kill()
    rcd, before = join(settings(server.url)), set(threading.enumerate())
    with pytest.raises(StorageError):
        rcd.list_sessions()
    [watch] = set(threading.enumerate()) - before
    rcd.sessions.close()
    wait_until(lambda: not watch.is_alive())
