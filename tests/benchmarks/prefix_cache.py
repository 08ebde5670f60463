"""Uncached tokens on a real prefix cache.

Set LLAMA_SERVER to llama.cpp's `llama-server`, and LLAMA_MODEL to a small GGUF model with a chat
template and a context of 8,192 tokens. The figures are the server's own counts, so they do not
depend on the machine. Each conversation gets a new server, and so an empty cache.
"""

import json
import os
import socket
import subprocess
import urllib.request
from contextlib import contextmanager
from itertools import accumulate

from tests.benchmarks.harness import Row, Skip
from tests.daemon.sessions.agent import body_of, tool_round
from tests.support import reader
from tests.support.daemon import Daemon, wait_until

PATHS = {
    "openai-chat": "chat/completions",
    "openai-responses": "responses",
    "anthropic": "messages",
}
RULES = [
    f"- Keep module {n} tidy, with its tests passing and its notes current." for n in range(36)
]


def clock(turn):
    return f"Current time: 2027-01-02 10:{turn:02}"


def status(turn):
    return f"Open tickets: {turn + 10}"


def steady(turn):
    return "Open tickets: none"


def prompt_with(line):
    return "\n".join(["You are a careful coding agent.", *RULES, line, "Answer briefly."])


def post(url, body=None):
    data = body and json.dumps(body).encode()
    request = urllib.request.Request(url, data, {"content-type": "application/json"})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
        return json.load(response)


@contextmanager
def llama_server():
    if not (os.environ.get("LLAMA_SERVER") and os.environ.get("LLAMA_MODEL")):
        raise Skip("set LLAMA_SERVER and LLAMA_MODEL")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [os.environ["LLAMA_SERVER"], "--model", os.environ["LLAMA_MODEL"], "--offline"]
    command += ["--host", "127.0.0.1", "--port", str(port), "--no-ui", "--parallel", "1"]
    command += ["--ctx-size", "8192", "--cache-ram", "0", "--threads", "1"]
    url = f"http://127.0.0.1:{port}"

    def is_ready():
        assert server.poll() is None, f"llama-server ended: {' '.join(command)}"
        try:
            return post(f"{url}/health")
        except OSError:
            return False

    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            wait_until(is_ready, 120)
            yield url
        finally:
            server.kill()


def uncached_in(api, usage):
    if api == "anthropic":
        return usage["input_tokens"]
    name = "prompt_tokens" if api == "openai-chat" else "input_tokens"
    return usage[name] - usage[f"{name}_details"]["cached_tokens"]


def converse(api, line, turns, chat=None):
    """The uncached tokens up to each turn. A turn adds a quarter of the prompt's length."""
    messages, uncached = [{"role": "user", "content": "Tidy the project."}], []
    limit = {"max_output_tokens" if api == "openai-responses" else "max_tokens": 2}
    with llama_server() as url:
        for turn in range(turns):
            prompt = prompt_with(line(turn))
            notes = f"Note {turn}: this module reads the settings and checks every value.\n" * 20
            messages += tool_round(api, f"call_{turn}", notes[: len(prompt) // 4])
            body = body_of(api, prompt, messages, **limit)
            endpoint = f"{url}/v1/{PATHS[api]}"
            if chat:
                request = chat.prepare_request(body, api, endpoint)
                body = request.body
                told = reader.read(api, body, expected=prompt).prompt
                assert told == prompt, "a change was not delivered"
            usage = post(endpoint, body)["usage"]
            if chat:
                chat.record_usage(request, usage)
            uncached.append(uncached_in(api, usage))
    assert not chat or chat.stats()["uncached"] == sum(uncached)
    return list(accumulate(uncached))


def rows():
    cases = (
        ("a time line changes", "openai-chat", clock, {}, {10: 3, 30: 8}),
        ("nothing changes", "openai-chat", steady, {}, {10: 1}),
        ("a time line stays the same", "openai-chat", lambda turn: clock(0), {}, {10: 1}),
        # It may be an instruction, so it is re-pinned until a trusted user's agent shows a habit.
        ("an unrecognised line changes", "openai-chat", status, {}, {10: 1}),
        ("the same, with trust_user", "openai-chat", status, {"trust_user": True}, {10: 3}),
        ("a time line changes", "openai-responses", clock, {}, {10: 3}),
        ("a time line changes", "anthropic", clock, {}, {10: 3}),
    )
    with Daemon() as daemon:
        rcd = daemon.start().client()
        for what, api, line, options, targets in cases:
            ours = converse(api, line, max(targets), rcd.session(f"{what} {api}", **options))
            theirs = converse(api, line, max(targets))
            for turns, target in targets.items():
                figures = ours[turns - 1], "without rcd", theirs[turns - 1], target
                yield Row(f"{turns} turns, {what}", api, *figures, "tokens")
