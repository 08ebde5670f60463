import inspect
import socket

import msgpack
import pytest

from rcd_daemon.server.dispatch import function_of
from rcd_protocol.methods import METHODS
from tests.support.files import write_tree


@pytest.fixture
def raw(shared_daemon):
    with shared_daemon.raw() as raw:
        yield raw


def test_every_declared_argument_is_one_that_its_function_takes():
    for method in METHODS.values():
        inspect.signature(function_of(method)).bind(None, **method.types)
        inspect.signature(function_of(method)).bind(None, **method.required)


@pytest.mark.parametrize(
    ("params", "method", "cause"),
    [
        ([{}], "nope", "no method is named 'nope'"),
        ([{"name": "t"}], "render", "the argument dirs is missing"),
        ([{"name": "t", "dirs": ["relative"]}], "render", "dirs must be a list of absolute paths"),
        ([{"name": "t", "dirs": [], "colour": 1}], "render", "no argument is named 'colour'"),
        (["t", []], "render", "a list of one map"),
        ([{"method": "stop", "args": {}}], "lease", "not a cached method"),
    ],
)
def test_a_bad_call_gets_an_error_and_the_connection_lives_on(raw, params, method, cause):
    raw.socket.sendall(msgpack.packb([0, 7, method, params]))
    kind, call_id, error, result = raw.receive()
    assert (kind, call_id, error["type"], result) == (1, 7, "BadRequest", None)
    assert cause in error["message"]
    assert raw.call("status")["pid"]


@pytest.mark.parametrize(
    "data", [b"\xc1", b"GET / HTTP/1.1\r\n", msgpack.packb([1, 1, None, None]), b"\x91" * 5000]
)
def test_what_is_not_a_request_gets_an_error_and_ends_the_connection(raw, data):
    raw.socket.sendall(data)
    _, call_id, error, _ = raw.receive()
    assert (call_id, error["type"], raw.receive()) == (None, "BadRequest", None)


def test_pipelined_calls_are_all_answered_after_the_client_stops_sending(raw, tmp_path):
    write_tree(tmp_path, {"t.md": "{{n}}" * 500})
    args = {"name": "t.md", "dirs": [str(tmp_path)]}
    calls = [[0, n, "render", [args | {"variables": {"n": n}}]] for n in range(300)]
    raw.socket.sendall(b"".join(map(msgpack.packb, [[2, "status", []], *calls])))
    raw.socket.shutdown(socket.SHUT_WR)
    replies = {reply[1]: reply[3] for reply in iter(raw.receive, None)}
    assert replies == {n: str(n) * 500 for n in range(300)}


def test_plain_results(raw, tmp_path):
    write_tree(tmp_path, {"settings.json": '{"a": 1}', "s/SKILL.md": "---\ndescription: d\n---"})
    assert raw.call("get_settings", directory=str(tmp_path), defaults=None) == {"a": 1}
    layers = [
        {"name": "one", "text": "hello"},
        {"name": "two", "method": "skills_prompt", "args": {"roots": [str(tmp_path)]}},
    ]
    assert raw.call("system_prompt", layers=layers)["text"] == "hello\n\n- s: d"


@pytest.mark.parametrize("call_id", [0, 10, 200, 2570, 2**32 - 1, 2**40, -1])
def test_a_repeated_call_is_a_hit_under_its_own_id_until_its_file_changes(raw, tmp_path, call_id):
    def call():
        raw.send("render", call_id, name="t.md", dirs=[str(tmp_path)])
        _, answered, error, text = raw.receive()
        assert answered == call_id
        return error["type"] if error else text

    before = raw.call("status")["areas"]["templates"]
    assert [call(), call()] == ["NotFound"] * 2
    for text in ("old", "new"):
        write_tree(tmp_path, {"t.md": text})
        assert [call(), call()] == [text] * 2
    after = raw.call("status")["areas"]["templates"]
    assert (after["hits"] - before["hits"], after["misses"] - before["misses"]) == (3, 3)
