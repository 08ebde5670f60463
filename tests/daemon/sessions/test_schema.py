"""Every release must read a state file of schema 1. Never regenerate the two fixtures."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

HERE = Path(__file__).parent


def test_a_state_file_of_schema_1_gives_the_same_bytes_and_statistics(direct, tmp_path):
    with closing(sqlite3.connect(tmp_path / "sessions.db")) as db:
        db.executescript((HERE / "schema_1.sql").read_text())
    then = json.loads((HERE / "schema_1.json").read_text())
    chat = direct.session("chat")

    assert chat.stats() == then["stats"]
    assert chat.explain()["misses"] == then["misses"]
    assert direct.freeze_system("chat", then["prompt"])._asdict() == then["frozen"]
    request = chat.prepare_request(then["body"], "openai-chat", "https://api.openai.com/v1")
    assert json.dumps(request.body) == json.dumps(then["sent"])
