import gc
import random
import resource
import signal
import sqlite3
import stat
import threading
import uuid
from contextlib import closing

import pytest

from rcd_client import StorageError, Unavailable
from rcd_daemon.sessions import service
from rcd_daemon.sessions.service import Sessions
from rcd_daemon.sessions.store import contract
from rcd_daemon.sessions.store.sqlite import SqliteStore
from tests.daemon.sessions.agent import PROMPT, Agent, lines, tool
from tests.daemon.sessions.direct import Direct
from tests.support.daemon import Daemon, wait_until


def stored(directory):
    return b"".join(path.read_bytes() for path in directory.iterdir())


def rows(directory, table):
    with closing(sqlite3.connect(directory / "sessions.db")) as db:
        return db.execute(f"SELECT count(*) FROM {table}").fetchone()[0]


def test_the_file_is_made_on_first_use_and_is_private(daemon, rcd):
    assert not (daemon.state / "sessions.db").exists()
    rcd.freeze_system("s", PROMPT)
    modes = {stat.S_IMODE(path.stat().st_mode) for path in daemon.state.glob("sessions.db*")}
    assert modes == {0o600} and stat.S_IMODE(daemon.state.stat().st_mode) == 0o700


def test_no_history_or_credential_is_stored(direct, tmp_path):
    url = "https://me:SECRET@host/sk-SECRET-0123456789/v1?key=SECRET#SECRET"
    agent = Agent(direct, "openai-responses", url)
    agent.fields = {"tools": [{"type": "mcp", "authorization": "SECRET"}], "user": "SECRET"}
    agent.send()
    agent.prompt += "\nMore."
    agent.say("My SECRET").send()
    agent.chat.record_error(agent.request, 401, "Bad key SECRET")
    assert b"Rule 7" in stored(tmp_path) and b"SECRET" not in stored(tmp_path)


def test_forget_erases_the_text_and_only_that(daemon, rcd):
    rcd.freeze_system("other", "Stays.")
    agent = Agent(rcd)
    for n in range(40):
        agent.prompt = f"PRIVATE {'ab'[n % 2] * n}\n{PROMPT}" + "\nPRIVATE " * 900
        agent.say().send()
        rcd.freeze_system(agent.chat.name, agent.prompt, refreeze=True)
    assert b"PRIVATE" in stored(daemon.state)
    assert agent.chat.forget() and not agent.chat.forget()
    assert b"PRIVATE" not in stored(daemon.state)
    assert rcd.freeze_system("other", "Changed.").system == "Stays."


def test_forget_leaves_none_of_the_text_in_memory(direct):
    def texts_with(word):
        held = gc.get_objects()
        for _ in range(4):  # the collector does not list containers of plain values
            held = gc.get_referents(*held)
            yield from (each for each in held if type(each) is str and f"{word}!" in each)
            held = [each for each in held if not gc.is_tracked(each)]

    def talk(word):
        agent = Agent(direct, session="s")
        agent.fields = {"tools": [tool(agent.api, "read", f"{word}!")]}
        for minute in range(3):
            agent.prompt = f"{PROMPT}\n{word}! It is now 09:0{minute}"
            direct.session("s").prepare_request(agent.say().body, agent.api)

    talk(word := uuid.uuid4().hex)
    assert any(texts_with(word))
    direct.session("s").forget()
    gc.collect()
    assert not any(texts_with(word))


def test_two_daemons_share_a_directory(daemon, rcd):
    with Daemon(RCD_STATE_DIR=str(daemon.state)) as second:
        agent = Agent(rcd, trust_user=True)
        chats = agent.chat, second.start().client().session(agent.chat.name, trust_user=True)
        for turn in range(6):
            agent.chat = chats[turn % 2]
            agent.prompt += f"\nRule {turn}."
            agent.use_tool(9000).say().send()
            assert not turn or agent.extended()
        assert agent.in_force() == lines(agent.prompt) and chats[0].stats()["turns"] == 6
        chats[1].forget()
        assert not chats[0].stats()["exists"]


def test_a_continuing_turn_commits_without_reading_first(direct, monkeypatch):
    agent, reads, read = Agent(direct), [], SqliteStore.read
    monkeypatch.setattr(SqliteStore, "read", lambda *args: reads.append(1) or read(*args))
    agent.send()
    assert len(reads) == 1
    for _ in range(3):
        agent.say().send()
    assert direct.sessions.figures()["hits"] == 7
    assert len(reads) == 1 and agent.extended() and agent.chat.stats()["turns"] == 4


def test_a_call_that_changes_nothing_is_checked_against_the_file(direct, tmp_path, monkeypatch):
    other = Direct(lambda clock, config: Sessions(str(tmp_path), config, clock))
    runs, freeze = [], service.freeze
    direct.freeze_system("s", PROMPT)
    monkeypatch.setattr(service, "freeze", lambda *args: runs.append(1) or freeze(*args))
    assert direct.freeze_system("s", PROMPT) == (PROMPT, None, False) and len(runs) == 1
    other.freeze_system("s", "Pinned elsewhere.", refreeze=True)
    assert direct.freeze_system("s", PROMPT).system == "Pinned elsewhere."
    other.sessions.close()


def test_no_acknowledged_pin_is_lost_to_a_kill(daemon, rcd):
    acknowledged = []

    def pin_until_killed():
        with pytest.raises(Unavailable):
            while True:
                rcd.freeze_system(name := f"s{len(acknowledged)}", name)
                acknowledged.append(name)

    for goal in (20, 40, 60):
        (worker := threading.Thread(target=pin_until_killed)).start()
        wait_until(lambda goal=goal: len(acknowledged) > goal)
        daemon.kill()
        worker.join()
        daemon.start()
    assert [rcd.freeze_system(name, "Other.").system for name in acknowledged] == acknowledged


def garbage(path):
    path.write_bytes(b"not a database" * 500)
    return "not a database"


def newer(path):
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA user_version = 99")
    return "newer rcd"


def foreign(path):
    with closing(sqlite3.connect(path)) as db:
        db.execute("CREATE TABLE mine (a)")
    return "not an rcd state file"


@pytest.mark.parametrize("damage", [garbage, newer, foreign])
def test_a_file_that_cannot_be_used_is_named_and_left_alone(daemon, rcd, damage):
    daemon.state.mkdir(exist_ok=True)
    cause = damage(path := daemon.state / "sessions.db")
    before = path.read_bytes()
    with pytest.raises(StorageError, match=f"sessions.db.*{cause}"):
        rcd.freeze_system("s", PROMPT)
    assert path.read_bytes() == before and rcd.status()["pid"] == daemon.process.pid
    path.unlink()
    assert rcd.freeze_system("s", PROMPT).system == PROMPT


def test_a_write_that_fails_is_an_error_and_loses_nothing(daemon, rcd):
    rcd.freeze_system("s", PROMPT)
    before = resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (100_000, before[1]))
    with pytest.raises(StorageError, match=r"sessions\.db: disk"):
        rcd.freeze_system("s", PROMPT * 100, refreeze=True)
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, before)
    assert rcd.freeze_system("s", PROMPT) == (PROMPT, None, False)


def test_a_damaged_session_can_be_forgotten(direct, tmp_path):
    direct.freeze_system("s", PROMPT)
    direct.restart()
    with closing(sqlite3.connect(tmp_path / "sessions.db")) as db, db:
        db.execute("UPDATE rows SET data = x'c1'")
    with pytest.raises(StorageError, match="damaged"):
        direct.freeze_system("s", PROMPT)
    assert direct.session("s").forget() and direct.freeze_system("s", "New.").system == "New."


def test_a_deleted_file_is_made_again(daemon, rcd):
    rcd.freeze_system("s", PROMPT)
    for path in daemon.state.glob("sessions.db*"):
        path.unlink()
    rcd.freeze_system("s", "New.")
    daemon.restart()
    assert rcd.freeze_system("s", PROMPT).system == "New."


def test_unused_sessions_expire(direct):
    for name in ("idle", "busy"):
        direct.freeze_system(name, PROMPT)
    for _ in range(2):
        direct.now += 20 * 86_400
        assert direct.freeze_system("busy", PROMPT + "\nMore.").system == PROMPT
    assert [row["session"] for row in direct.list_sessions()] == ["busy"]
    assert direct.freeze_system("idle", "New.").system == "New."


def test_a_long_session_levels_off(direct, tmp_path, monkeypatch):
    monkeypatch.setattr(contract, "TURNS_KEPT", 10)
    random.seed(0)  # by which turns are trimmed
    agent = Agent(direct)
    for turn in range(200):
        agent.prompt = f"Be kind.\nCurrent time: {turn}"
        agent.messages = agent.messages[:1] if turn % 20 == 0 else agent.messages
        agent.model.cache.clear()
        agent.say().send()
        assert agent.in_force() == lines(agent.prompt)
    assert agent.chat.stats()["turns"] == 200
    assert rows(tmp_path, "turns") < 150 and rows(tmp_path, "rows") < 100


def test_a_clean_stop_leaves_one_file(daemon, rcd):
    rcd.freeze_system("s", PROMPT)
    assert daemon.kill(signal.SIGTERM) == 0
    assert [path.name for path in daemon.state.glob("sessions.db*")] == ["sessions.db"]
