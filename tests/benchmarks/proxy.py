"""The proxy beside other proxies: CPU time, with the daemon's.

LiteLLM's and Headroom's are measured if `litellm` and `headroom` are on PATH; each needs an
environment of its own, with its extra `proxy`. All run in a network namespace that has only
loopback, and so can reach nothing but the upstream here.
"""

import asyncio
import copy
import json
import random
import secrets
import shutil
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import aiohttp
from aiohttp import web

from tests.benchmarks.harness import Row, Skip
from tests.support.chats import CLAUDE, RULES, unique
from tests.support.daemon import RCD, Daemon

UPSTREAM_PORT, ROUNDS, TURNS, CHUNKS = 18_000, 7, 10, 1000
UPSTREAM = f"http://127.0.0.1:{UPSTREAM_PORT}"
RELAY = "a bare aiohttp relay"
KEY = "sk-" + secrets.token_hex()
HEADERS = {"x-api-key": KEY, "anthropic-version": "2023-06-01"}
HEADERS |= {"content-type": "application/json"}
QUIET = {
    "DO_NOT_TRACK": "1",
    "HF_HUB_OFFLINE": "1",
    "HEADROOM_OFFLINE": "1",
    "HEADROOM_BEACON": "off",
    "HEADROOM_TELEMETRY": "off",
    "HEADROOM_UPDATE_CHECK": "off",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_LOCAL_AUTOROUTER_PRESETS": "True",
    "LITELLM_LOCAL_BLOG_POSTS": "True",
    "LITELLM_LOCAL_POLICY_TEMPLATES": "True",
}


def rows():
    script = 'ip link set lo up && exec "$0" -m tests.benchmarks.proxy'
    command = ["unshare", "--user", "--map-root-user", "--net", "sh", "-c", script, sys.executable]
    if not shutil.which("ip") or subprocess.run([*command[:4], "true"]).returncode:
        raise Skip("it needs `ip`, and user namespaces")
    for line in subprocess.check_output(command).splitlines():
        yield Row(*json.loads(line))


class Server:
    """A proxy under test. `helper` is the id of another process whose CPU time counts."""

    def __init__(self, stack, command, env, port=None, helper=None):
        self.started = time.perf_counter()
        output = subprocess.DEVNULL if port else subprocess.PIPE
        self.process = stack.enter_context(
            subprocess.Popen(command, env=env, stdout=output, stderr=port and output, text=True)
        )
        stack.callback(self.process.terminate)
        self.url = f"http://127.0.0.1:{port}" if port else self.process.stdout.readline().strip()
        self.helpers = [helper] if helper else []

    async def ready(self, http):
        """The seconds from its start to its first answer."""
        while self.process.poll() is None:
            try:
                async with http.get(self.url + "/livez"):
                    return time.perf_counter() - self.started
            except aiohttp.ClientConnectorError:
                await asyncio.sleep(0.02)
        raise RuntimeError(f"{self.process.args} did not start")

    def _ids(self):
        ids = [self.process.pid, *self.helpers]
        for pid in ids:
            for children in Path(f"/proc/{pid}/task").glob("*/children"):
                ids += map(int, children.read_text().split())
        return ids

    def cpu(self):
        return sum(time.clock_gettime(~pid << 3 | 2) for pid in self._ids())  # its CPU clock

    def memory(self):
        return (
            sum(int(Path(f"/proc/{pid}/statm").read_text().split()[1]) for pid in self._ids())
            * 4096
        )


def _event(kind, **fields):
    return f"event: {kind}\ndata: {json.dumps({'type': kind} | fields)}\n\n".encode()


class Upstream:
    """Streams an answer in Anthropic's form. With `pace`, each chunk waits for the one before."""

    pace = None

    async def answer(self, request):
        self.latest = await request.read()
        if request.method != "POST":
            return web.Response()
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        usage = {"input_tokens": 9, "cache_read_input_tokens": len(self.latest) // 4}
        message = {"id": unique(), "type": "message", "role": "assistant", "model": CLAUDE}
        message |= {"content": [], "usage": usage | {"output_tokens": 1}}
        await response.write(
            _event("message_start", message=message)
            + _event("content_block_start", index=0, content_block={"type": "text", "text": ""})
        )
        delta = _event(
            "content_block_delta", index=0, delta={"type": "text_delta", "text": "word "}
        )
        for _ in range(CHUNKS if self.pace else 1):
            if self.pace:
                await self.pace.wait()
                self.pace.clear()
            await response.write(delta)
        await response.write_eof(
            _event("content_block_stop", index=0)
            + _event("message_delta", delta={"stop_reason": "end_turn"}, usage={"output_tokens": 9})
            + _event("message_stop")
        )
        return response


def conversation(size):
    """A coding agent's next requests: a clock in the prompt, tools, and a growing history."""
    chance, source = random.Random(), Path(statistics.__file__).read_text()
    schema = {"type": "object", "properties": {"path": {"type": "string"}}}
    tools = [
        {"name": f"tool_{n}", "description": "Works on one file. " * 20, "input_schema": schema}
        for n in range(10)
    ]
    messages = [{"role": "user", "content": f"Work on {unique()}."}]

    def add_round(characters):
        call, start = "toolu_" + unique(), chance.randrange(len(source) - characters)
        use = {"type": "tool_use", "id": call, "name": "tool_0", "input": {"path": "a.py"}}
        result = {
            "type": "tool_result",
            "tool_use_id": call,
            "content": source[start:][:characters],
        }
        messages.extend(
            [{"role": "assistant", "content": [use]}, {"role": "user", "content": [result]}]
        )

    def body(minute):
        system = f"{RULES[:8000]}\n\nCurrent time: 2027-01-02 09:{minute:02}"
        fields = {
            "model": CLAUDE,
            "max_tokens": 99,
            "stream": True,
            "system": system,
            "tools": tools,
        }
        return json.dumps(fields | {"messages": messages}).encode()

    while len(body(0)) < size - TURNS * 300:
        add_round(2000)
    for minute in range(TURNS + 1):
        yield body(minute)
        add_round(300)


async def call(http, server, body, headers, upstream):
    async with http.post(server.url + "/v1/messages", data=body, headers=headers) as reply:
        chunks = []
        async for chunk in reply.content.iter_any():
            chunks.append(chunk)
            if upstream.pace:
                upstream.pace.set()
    assert b"message_stop" in b"".join(chunks), chunks


async def cpu_a_request(http, server, bodies, upstream, is_named=True):
    headers = HEADERS | ({"x-session-id": unique()} if is_named else {})
    await call(http, server, bodies[0], headers, upstream)
    await asyncio.sleep(0.05)  # for what is done after the reply
    before = server.cpu()
    for body in bodies[1:]:
        await call(http, server, body, headers, upstream)
    await asyncio.sleep(0.05)
    return (server.cpu() - before) / (len(bodies) - 1)


async def start_peers(stack, home, http):
    env = QUIET | {"LITELLM_MASTER_KEY": KEY, "HOME": str(home), "PATH": "/usr/bin:/bin"}
    model = {"model": f"anthropic/{CLAUDE}", "api_base": UPSTREAM, "api_key": "sk-none"}
    config = {"model_list": [{"model_name": CLAUDE, "litellm_params": model}]}
    (home / "litellm.yaml").write_text(json.dumps(config))
    litellm = ["litellm", "--config", home / "litellm.yaml"]
    commands = {
        "LiteLLM": (litellm, {}),
        "LiteLLM with LITELLM_RUST=1": (litellm, {"LITELLM_RUST": "1"}),
        "Headroom": (["headroom", "proxy", "--anthropic-api-url", UPSTREAM, "--no-rate-limit"], {}),
    }
    for port, (name, (command, more)) in enumerate(commands.items(), UPSTREAM_PORT + 1):
        if program := shutil.which(command[0]):
            command = [program, *command[1:], "--host", "127.0.0.1", "--port", str(port)]
            server = Server(stack, command, env | more, port)
            yield name, server, await server.ready(http)


async def measure(stack, http, upstream):
    daemon = stack.enter_context(
        Daemon(f'[[endpoints]]\nurl = "{UPSTREAM}"\nbreakpoints = true').start()
    )
    command, starts = [*RCD, "proxy", "--upstream", UPSTREAM], []
    for _ in range(5):
        with ExitStack() as briefly:
            starts.append(await Server(briefly, command, daemon.env).ready(http))
    ready = statistics.median(starts)
    yield Row("From start to the first answer", "proxy", ready, "half a second", 0.5, 1)

    ours = Server(stack, command, daemon.env, helper=daemon.process.pid)
    by_itself = copy.copy(ours)
    by_itself.helpers = []
    relay = Server(stack, [sys.executable, "-m", "tests.benchmarks.relay", UPSTREAM], None)
    peers = {RELAY: relay}
    async for name, peers[name], seconds in start_peers(stack, daemon.home, http):
        yield Row("From start to the first answer", "proxy", ready, name, seconds)

    for size in (40_000, 400_000):
        rounds = []
        for _ in range(ROUNDS):
            bodies = list(conversation(size))
            found = await cpu_a_request(http, ours, list(conversation(size)), upstream, False)
            assert b"<system-update>" in upstream.latest, "rcd did not do its work"
            alone = await cpu_a_request(http, by_itself, list(conversation(size)), upstream)
            servers = (ours, *peers.values())
            rounds.append(
                [alone, found] + [await cpu_a_request(http, s, bodies, upstream) for s in servers]
            )
        what = f"A request of {size // 1000} KB"
        alone, found, named, *theirs = map(statistics.median, zip(*rounds, strict=True))
        for name, seconds in zip(peers, theirs, strict=True):
            yield Row(what, "proxy", named, name, seconds, None if name == RELAY else 10)
        yield Row(f"{what}, found by its history", "proxy", found, "one with a name", named)
        yield Row(f"{what}, without the daemon's share", "proxy", alone, RELAY, theirs[0])

    async def cpu_a_chunk(server):
        bodies, upstream.pace = list(conversation(0))[:2], None
        without = await cpu_a_request(http, server, bodies, upstream)
        upstream.pace = asyncio.Event()
        return (await cpu_a_request(http, server, bodies, upstream) - without) / CHUNKS

    rounds = [[await cpu_a_chunk(server) for server in (ours, relay)] for _ in range(3 * ROUNDS)]
    mine, theirs = map(statistics.median, zip(*rounds, strict=True))
    yield Row("A chunk of a stream", "proxy", mine, RELAY, theirs, 1 / 1.2)

    yield Row("Memory, after all that", "proxy", ours.memory(), "100 MB", 100e6, 1, "B")
    yield Row(
        "Memory without the daemon's", "proxy", by_itself.memory(), RELAY, relay.memory(), None, "B"
    )
    del peers[RELAY]
    for name, peer in peers.items():
        yield Row("Memory, after all that", "proxy", ours.memory(), name, peer.memory(), None, "B")


async def main():
    if len(Path("/proc/net/route").read_text().splitlines()) > 1:
        sys.exit("run this as `python -m tests.benchmarks proxy`, which takes the network away")
    upstream = Upstream()
    app = web.Application(client_max_size=1 << 24)
    app.router.add_route("*", "/{path:.*}", upstream.answer)
    runner = web.AppRunner(app)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", UPSTREAM_PORT).start()
    with ExitStack() as stack:
        async with aiohttp.ClientSession() as http:
            async for row in measure(stack, http, upstream):
                print(json.dumps(row), flush=True)
    await runner.cleanup()


if __name__ == "__main__":
    asyncio.run(main())
