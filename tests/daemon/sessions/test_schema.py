"""Every release must read a state file of schema 1. Never regenerate the two fixtures."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from rcd_client import StorageError
from tests.daemon.sessions.agent import OPENAI, tool_round
from tests.support import reader

HERE = Path(__file__).parent
THEN = json.loads((HERE / "schema_1.json").read_text())


@pytest.fixture
def old_file(tmp_path):
    with closing(sqlite3.connect(tmp_path / "sessions.db")) as db:
        db.executescript((HERE / "schema_1.sql").read_text())
        yield db


@pytest.fixture
def chat(direct, old_file):
    return direct.session("chat")


def test_the_statistics_are_the_same(chat):
    assert chat.stats() == THEN["stats"]
    assert chat.explain()["misses"] == THEN["misses"]


def test_the_same_request_gets_the_same_bytes(chat, direct):
    for _ in range(2):
        request = chat.prepare_request(THEN["body"], "openai-chat", OPENAI)
        assert json.dumps(request.body) == json.dumps(THEN["sent"])
        direct.restart()


def test_the_conversation_goes_on_behind_its_pin_and_updates(chat):
    system, *history = THEN["body"]["messages"]
    system = system | {"content": system["content"].replace("09:02", "09:03")}
    messages = [system, *history, *tool_round("openai-chat", "call_3", "A line. " * 400)]
    request = chat.prepare_request(THEN["body"] | {"messages": messages}, "openai-chat", OPENAI)
    old = THEN["sent"]["messages"]
    assert request.body["messages"][: len(old)] == old
    assert "Current time: 09:03" in request.body["messages"][-1]["content"]
    assert chat.record_usage(request, {"input": 1, "cacheRead": 2500})["turn"] == 4


def test_a_prompt_that_has_changed_since_is_sent_as_it_is(chat):
    system, *history = THEN["body"]["messages"]
    messages = [system | {"content": system["content"].replace("brief", "long")}, *history]
    request = chat.prepare_request(THEN["body"] | {"messages": messages}, "openai-chat", OPENAI)
    assert request.body["messages"] == messages


def test_a_frozen_prompt_keeps_its_pin_and_its_update_is_superseded(chat, direct):
    frozen = direct.freeze_system("chat", THEN["prompt"])
    assert (frozen.system, frozen.changed) == (THEN["frozen"]["system"], True)
    assert reader.apply(frozen.system, frozen.update) == THEN["prompt"]


def test_a_damaged_session_holds_up_no_other(direct, old_file):
    with old_file:
        old_file.execute("INSERT INTO sessions VALUES (2, x'a3626164', 1, 1.8e9, x'c1')")
    assert direct.session("chat").stats()["turns"] == 3
    with pytest.raises(StorageError, match="damaged"):
        direct.session("bad").stats()
    assert direct.session("bad").forget()


def test_a_migration_that_fails_leaves_the_file_as_it_was(direct, old_file):
    old_file.execute("CREATE TABLE notes (mine)")
    before = list(old_file.iterdump())
    with pytest.raises(StorageError, match="left as it is"):
        direct.list_sessions()
    assert list(old_file.iterdump()) == before
