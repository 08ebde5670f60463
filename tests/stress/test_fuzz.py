"""Whatever comes in, the answer is a result or a typed error, and never InternalError."""

import copy
import socket
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgpack import ExtType, Timestamp

from rcd_client import RcdError
from rcd_daemon.formats.request import call_id_of, read_call
from rcd_protocol import messages, methods, values
from rcd_protocol.edits import edited
from tests.daemon.sessions.agent import APIS, PROMPT, body_of, name, tool, tool_round
from tests.support.daemon import Daemon
from tests.support.files import skill, write_tree


@pytest.fixture(scope="module")
def target(private_home):
    with Daemon().start() as daemon:
        daemon.files = daemon.home / "files"
        yield daemon
        assert "ERROR" not in daemon.log.read_text()


@pytest.fixture
def fuzz(long):
    """Runs the function that it decorates."""
    return lambda examples, *strategies: (
        lambda check: settings(max_examples=examples * (10 if long else 1))(
            given(*strategies)(check)
        )()
    )


@pytest.fixture
def ask(target):
    """Gives a call's error type and result."""
    with target.raw() as raw:
        decoder = messages.Decoder()

        def ask(method, /, **args):
            raw.socket.sendall(messages.request(1, method, args))
            while (reply := decoder.next()) is None:
                data = raw.socket.recv(1 << 16)
                assert data
                decoder.feed(data)
            kind = reply[2] and reply[2]["type"]
            assert kind != "InternalError", target.log.read_text()[-1500:]
            return kind, reply[3]

        yield ask


def texts_of(*pieces, size=14):
    return st.lists(st.sampled_from(pieces), max_size=size).map("".join)


def data_of(leaves, keys):
    return st.recursive(
        leaves,
        lambda inner: st.lists(inner, max_size=4) | st.dictionaries(keys, inner, max_size=4),
        max_leaves=8,
    )


ODD = st.sampled_from(
    [None, True, False, 0, -1, 2**63, -(2**70), 1.5, float("nan"), float("inf"), b"", b"\xff"]
    + ["", " ", "\0", "\ud800", "\n", "*", "[", "a" * 5000, Timestamp(1)]
    + [ExtType(code, b"") for code in (2, 3, 5, 99)]
)
KEYS = st.sampled_from(["a", "name", "text", 1, None, b"a", 1.5])
ANYTHING = data_of(ODD, KEYS)


def places(data, path=()):
    yield path
    if type(data) in (list, dict):
        for key in data if type(data) is dict else range(len(data)):
            yield from places(data[key], (*path, key))


@st.composite
def spoiled(draw, original, replacements=ANYTHING):
    """Valid data with a few parts replaced or left out, which gets further than noise does."""
    data = copy.deepcopy(original)
    for _ in range(draw(st.integers(1, 2))):
        if not (inner := list(places(data))[1:]):
            break
        *path, last = draw(st.sampled_from(inner))
        parent = data
        for step in path:
            parent = parent[step]
        if draw(st.integers(0, 4)):
            parent[last] = draw(replacements)
        else:
            del parent[last]
    return data


@st.composite
def damaged_streams(draw):
    calls = st.builds(lambda args: [0, 1, "count_tokens", [args]], ANYTHING)
    data = bytearray(b"".join(map(messages.pack, draw(st.lists(calls, min_size=1, max_size=3)))))
    for _ in range(draw(st.integers(0, 3))):
        start = draw(st.integers(0, min(len(data), 60)))
        data[start : start + draw(st.integers(0, 2))] = draw(st.binary(max_size=3))
    return bytes(data)


def test_the_decoder_gives_the_same_calls_however_the_bytes_are_cut(fuzz):
    def decode(data, step):
        decoder, outcomes = messages.Decoder(), []
        with suppress(RcdError):
            for start in range(0, len(data), step):
                decoder.feed(data[start : start + step])
                for frame in iter(decoder.next_frame, None):
                    outcomes.append((frame, call_id_of(frame)))
                    with suppress(RcdError):
                        outcomes.append(repr(read_call(frame)))
        return outcomes

    @fuzz(200, damaged_streams() | st.binary(), st.integers(1, 9))
    def _(data, step):
        assert decode(data, step) == decode(data, len(data) + 1)


def test_the_daemon_answers_a_damaged_stream_and_closes_it(fuzz, target):
    @fuzz(100, damaged_streams() | st.binary())
    def _(data):
        decoder = messages.Decoder()
        with target.raw() as raw:
            raw.socket.sendall(data)
            raw.socket.shutdown(socket.SHUT_WR)
            decoder.feed(raw.socket.makefile("rb").read())
        assert all(not error or error["type"] == "BadRequest" for _, _, error, _ in decoder)
        assert not decoder.pending


def test_no_arguments_cause_an_internal_error(fuzz, target, ask):
    files = {
        "t.md": '{{a}} {{if a and a > 1}}x{{endif}} {{include "{{a}}"}}',
        "t.py": "",
        "j.md": "```json\n{{a}}\n```",
        "s/SKILL.md": skill("s"),
        ".env": "P_a=1",
    }
    root = str(write_tree(target.files, files))
    template = {"name": "t.md", "dirs": [root], "base": root}
    filled = template | {"variables": {"a": [1]}, "strict": False}
    tools = {"dirs": [root], "pattern": "*.md", "variables": {"a": 1}, "requires": {"t": "a"}}
    tools |= {"tool_variables": {"t": {"a": 2}}, "allow": ["*"], "block": ["j"]}
    servers = [{"name": "s", "tools": [{"name": "t", "description": "d", "inputSchema": {"a": 1}}]}]
    layers = [
        {"name": "a", "heading": "h", "method": "render", "args": filled},
        {
            "name": "b",
            "method": "secret_keys",
            "args": {"files": [root + "/.env"]},
            "line": "{key}",
        },
    ]
    watched = {"files": [root], "trees": [root], "pattern": "*", "exclude": ["x"], "depth": 1}
    valid = [
        ("render", filled),
        ("parse", filled | {"name": "j.md"}),
        ("plan", template | {"companions": False, "inputs": [["a", "", "value", 2]]}),
        ("get_settings", {"directory": root, "defaults": {"a": 1}, "env_prefix": "P_"}),
        ("skills_prompt", {"roots": [root], "hidden": ["x"], "style": "xml"}),
        ("tools_prompt", tools),
        ("mcp_prompt", {"servers": servers}),
        ("system_prompt", {"layers": layers, "scopes": {"s": {"a": 1}}, "count": True}),
        ("watch", watched),
        ("memo_find", {"key": b"k", "held": [1, 1]}),
        ("memo_keep", {"tickets": [[1, 1]], "key": b"k", "value": b"v"}),
        ("lease", {"method": "render", "args": filled, "held": [1, 1]}),
        ("count_tokens_batch", {"texts": ["a"], "encoding": "cl100k_base"}),
        ("count_tokens_running", {"text": "a"}),
        ("freeze_system", {"session": "s", "prompt": {"a": "b"}, "volatile": ["a"], "parent": "p"}),
        ("record_error", {"session": "s", "status": 400, "text": "t", "request": 1}),
        ("session_stats", {"session": "s", "last": 1}),
    ]
    assert [method for method, args in valid if ask(method, **args)[0]] == []
    # Exact values that are not quite right, and paths that cannot be.
    exact = st.builds(lambda head, rest: [head, *rest], ODD, st.lists(ANYTHING, max_size=5))
    exact = st.builds(lambda a: messages.pack({"a": a}), exact) | ANYTHING.map(messages.pack)
    odd = ANYTHING | exact | st.sampled_from([root + "/\ud800", root + "/" + "a" * 5000])

    @fuzz(700, st.sampled_from(valid), st.data())
    def _(call, data):
        ask(call[0], **data.draw(spoiled(call[1], odd)))

    undescribed = values.pack_exact({"a": object()}, values.describe)
    assert ask("render", **template, variables=undescribed)[0] == "BadRequest"


DIRECTIVES = texts_of(
    *("{{", "}}", "{", "}", '"', "'", " ", "\n", "if ", "include ", "x", "/", "..", "\0", "\ufeff"),
    *("{{a}}", "{{b}}", "{{if a}}", "{{if not b}}", "{{if a == b}}", "{{endif}}", "{{if\ta}}"),
    *('{{include "t"}}', '{{include "u"}}', '{{include "{{a}}"}}', '{{include "low/u"}}'),
    *('{{include "', '"}}', "{{include original}}", "```json\n", "\n```", "~~~"),
)
VALUES = st.sampled_from(
    ["u", "", "..", "a/b", "{{b}}", '{{include "u"}}', "\0", 0, 1.5, [1], None]
)


def test_any_template_gives_the_same_through_the_client_and_the_wire(fuzz, target, ask):
    rcd, dirs = target.client(), [str(target.files), str(target.files / "low")]
    variables = st.dictionaries(st.sampled_from("ab"), VALUES)

    @fuzz(200, st.lists(DIRECTIVES, min_size=3, max_size=3), variables, st.booleans())
    def _(texts, variables, strict):
        write_tree(target.files, dict(zip(("t", "u", "low/u"), texts, strict=True)))
        for method in ("render", "parse"):
            try:
                outcome = None, getattr(rcd, method)("t", dirs, variables, strict=strict)
            except RcdError as error:
                outcome = type(error).__name__, None
            assert ask(method, name="t", dirs=dirs, variables=variables, strict=strict) == outcome
            assert "\\ud8" not in ascii(outcome)  # the compiler's own marks


def test_any_condition_is_decided_left_alone_or_refused(fuzz, target, ask):
    atoms = st.sampled_from(
        ["a", "b", "0", "99999", "-1", "1e308", "'%s'", "'x'", "b'x'", "str", "int"]
    )
    shapes = st.sampled_from(
        [f"({{}} {sign} {{}})" for sign in ("+", "*", "**", "%", "//", "<<", "in", "<", "or", "|")]
        + [f"({{}}).{name}({{}})" for name in ("join", "center", "split", "encode", "fromkeys")]
        + ["{}[{}]", "{}({})", "({}).replace({}, a)", "({}).sort(key={})", 'f"{{{}:{{{}}} }}"']
    )
    expressions = st.recursive(
        atoms, lambda inner: st.builds(str.format, shapes, inner, inner), max_leaves=10
    )

    @fuzz(200, expressions, ANYTHING)
    def _(expression, b):
        text = f"{{{{if {expression} }}}}yes{{{{endif}}}}"
        write_tree(target.files, {"c": text})
        variables = {"a": "text", "b": b}
        error, result = ask("render", name="c", dirs=[str(target.files)], variables=variables)
        assert error in (None, "LimitExceeded", "TemplateError") or "ExtType" in repr(b)
        assert error or result in ("", "yes") or result.endswith("yes{{endif}}")


YAML = texts_of(
    *(
        "a",
        "1",
        "0x",
        "1:1",
        "1e999",
        ".",
        "_",
        "-",
        "- ",
        ": ",
        "? ",
        ", ",
        "\n",
        "  ",
        "#",
        "'",
        '"',
    ),
    *(
        "[",
        "]",
        "{",
        "}",
        "&a ",
        "*a ",
        "<<: ",
        "=",
        "|",
        "---\n",
        "%",
        "\0",
        '"\\ud800"',
        "2001-13-45",
    ),
    *(f"!!{tag} " for tag in ("int", "float", "bool", "binary", "set", "omap", "pairs", "null")),
    *("!!timestamp ", "!!str ", "!!map ", "!!seq ", "!x ", "1:" * 200 + "1.5", "description: "),
    size=8,
)
DOTENV = texts_of(
    "P_a", "=", "'", '"', "\\", "\n", " ", "#", "export ", "1", "-----BEGIN K-----", "["
)


def test_no_data_file_causes_an_internal_error(fuzz, target, ask):
    root = str(target.files)

    @fuzz(400, YAML, DOTENV, st.sampled_from([1, 1.5, True, [], {}, ""]))
    def _(yaml, dotenv, default):
        files = {"p": yaml, "s/SKILL.md": f"---\n{yaml}\n---", ".env": dotenv}
        write_tree(target.files, files)
        assert ask("get_presets", files=[root + "/p"])[0] in (None, "BadFile")
        listing = ask("list_skills", roots=[root])[1]
        assert len(listing["skills"]) + len(listing["problems"]) == 1
        ask("secret_keys", files=[root + "/.env"])
        ask("get_settings", directory=root, defaults={"a": default}, env_prefix="P_")


def _conversation(api):
    marked = {"type": "text", "text": "Hello", "cache_control": {"type": "ephemeral", "ttl": "1h"}}
    history = [{"role": "user", "content": [marked]}, *tool_round(api, "call", "result")]
    return body_of(api, PROMPT, history, tools=[tool(api, "b"), tool(api, "a")], stream=True)


@pytest.mark.parametrize("api", APIS)
def test_any_body_is_rewritten_or_passed_on_as_it_came(fuzz, ask, api):
    words = ("role", "content", "type", "text", "system", "user", "tool_result", "cache_control")
    odd = data_of(ODD | st.sampled_from(words), KEYS | st.sampled_from(words))
    prompts = texts_of(
        *("<a>", "</a>", "## H", "\n", "x", "Current date: 2030-01-01", "```", "<system-update>"),
        *("<session-overview>", "<available_skills>", "<skill>", "</skill>", "\ud800", "\r"),
    )
    usage = {"input_tokens": 9, "cache_read_input_tokens": 1, "prompt_tokens": 9}
    usage |= {"prompt_tokens_details": {"cached_tokens": 1}}
    takes = dict.fromkeys(methods.sessions.ENDPOINT_FEATURES, True)
    bodies = st.lists(spoiled(_conversation(api), odd | prompts), min_size=1, max_size=3)

    @fuzz(60, bodies, spoiled(usage), st.sampled_from([{}, takes]), ODD.map(str))
    def _(bodies, usage, takes, endpoint):
        session = name()
        for body in (_conversation(api), *bodies):
            args = {"session": session, "api": api, "takes": takes, "stream_usage": True}
            error, reply = ask("prepare_request", **args, body=body, endpoint=endpoint, edits=True)
            assert error is None or (error == "BadRequest" and endpoint)
            if error:
                return
            sent = edited(body, reply["edits"])
            assert not (reply["skipped"] and reply["edits"])
            for field in body.keys() - {"messages", "input", "system", "instructions", "tools"}:
                assert repr(sent[field]) == repr(body[field])
            ask("record_usage", session=session, request=reply["request"], usage=usage)
        assert ask("explain_session", session=session)[0] is None
