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

from rcd_daemon.sessions.providers.usage import read_usage
from tests.benchmarks.harness import Row, Skip
from tests.daemon.sessions.agent import body_of, in_force, lines, system_of, tool_round, updates_in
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
            if chat:
                request = chat.prepare_request(body, api, url)
                body = request.body
                told = in_force(system_of(api, body), updates_in(api, body))
                assert told == lines(prompt), "a change was not delivered"
            usage = post(f"{url}/v1/{PATHS[api]}", body)["usage"]
            if chat:
                chat.record_usage(request, usage)
            total, read, _ = read_usage(usage)
            uncached.append(total - read)
    assert not chat or chat.stats()["uncached"] == sum(uncached)
    return list(accumulate(uncached))


def rows():
    if not (os.environ.get("LLAMA_SERVER") and os.environ.get("LLAMA_MODEL")):
        raise Skip("set LLAMA_SERVER and LLAMA_MODEL")
    cases = (
        ("a time line changes", "openai-chat", clock, {10: 3, 30: 8}),
        ("nothing changes", "openai-chat", steady, {10: 1}),
        # The line travels in an update all the same, whose wording is paid for once.
        ("a time line stays the same", "openai-chat", lambda turn: clock(0), {10: None}),
        ("an unrecognised line changes", "openai-chat", status, {10: 3}),
        ("a time line changes", "openai-responses", clock, {10: 3}),
        ("a time line changes", "anthropic", clock, {10: 3}),
    )
    with Daemon() as daemon:
        rcd = daemon.start().client()
        for what, api, line, targets in cases:
            ours = converse(api, line, max(targets), rcd.session(f"{what} {api}"))
            theirs = converse(api, line, max(targets))
            for turns, target in targets.items():
                figures = ours[turns - 1], "without rcd", theirs[turns - 1], target
                yield Row(f"{turns} turns, {what}", api, *figures, "tokens")
