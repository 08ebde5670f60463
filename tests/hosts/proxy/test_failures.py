"""The daemon, the upstream or the caller fails, or is slow."""

import http.client
import json
import random
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.hosts.proxy.rig import RunningProxy
from tests.support.chats import chat_body, counted, unique
from tests.support.daemon import wait_until

CHAT, MESSAGES = "/v1/chat/completions", "/v1/messages"
COUNTS = {"input_tokens": 7, "cache_read_input_tokens": 4000, "cache_creation_input_tokens": 0}
START = b"data: %s\n\n" % json.dumps({"message": {"id": "m", "usage": COUNTS}}).encode()
END = b'data: {"type": "message_delta", "usage": {"output_tokens": 9}}\n\n'


def in_two_halves(upstream, second_half=(END, b"")):
    def script(call):
        call.start_stream()
        call.chunk(START)
        assert go_on.wait(60)
        for chunk in second_half:
            call.chunk(chunk)

    go_on, upstream.script = threading.Event(), script
    return go_on


def test_the_daemon_is_killed_in_mid_stream(daemon, upstream):
    go_on, named = in_two_halves(upstream), {"x-rcd-session": unique()}
    later = [json.dumps(chat_body("anthropic", turn), indent=1).encode() for turn in (1, 2)]
    with RunningProxy(daemon, upstream.url) as proxy:
        with proxy.open(MESSAGES, chat_body("anthropic", stream=True), named) as reply:
            assert reply.read(len(START)) == START
            daemon.kill()
            go_on.set()
            assert reply.read() == END
        assert proxy.call(MESSAGES, later[0], named).body == START + END
        daemon.start()
        proxy.call(MESSAGES, later[1], named)
    assert upstream.calls[1].body == later[0]
    assert "09:00" in str(json.loads(upstream.calls[2].body)["system"])  # the pin is back
    assert proxy.log.read_text().count("requests go out as they were written") == 1


def test_a_stopped_daemon_holds_up_no_stream_and_only_one_request(daemon, upstream):
    go_on, named = in_two_halves(upstream), {"x-rcd-session": unique()}
    later = [json.dumps(chat_body("anthropic", turn), indent=1).encode() for turn in (1, 2)]
    with (
        RunningProxy(daemon, upstream.url) as proxy,
        proxy.open(MESSAGES, chat_body("anthropic", stream=True), named) as reply,
    ):
        with daemon.paused():
            go_on.set()
            assert reply.read() == START + END
            assert proxy.log.read_text() == ""  # no call of the daemon's has timed out yet
            proxy.call(MESSAGES, later[0], named)
        proxy.call(MESSAGES, later[1], named)
    assert [call.body for call in upstream.calls[1:]] == later


@pytest.mark.parametrize("path", ["/other", MESSAGES])
def test_the_upstream_is_killed_in_mid_stream(proxy, upstream, rcd, path):
    go_on, session = in_two_halves(upstream, second_half=()), unique()
    with proxy.open(path, chat_body("anthropic", stream=True), {"x-rcd-session": session}) as reply:
        assert reply.read(len(START)) == START
        go_on.set()
        with pytest.raises(http.client.IncompleteRead):
            reply.read()
    if path == MESSAGES:  # the prompt was paid for all the same
        wait_until(lambda: counted(rcd, session) == [(4000, 0, 7)])


def test_an_upstream_that_is_away_or_speaks_no_http_is_a_502(shared_daemon, proxy, upstream):
    upstream.script = lambda call: call.wfile.write(b"SSH-2.0\r\n\r\n")
    assert proxy.call(CHAT, chat_body("openai-chat")).status == 502
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{deaf.getsockname()[1]}"
        with RunningProxy(shared_daemon, f"http://{host}") as other:
            reply = other.call(CHAT, chat_body("openai-chat"))
    assert reply.status == 502 and host in json.loads(reply.body)["error"]["message"]


@pytest.mark.parametrize("path", ["/other", MESSAGES])
@pytest.mark.parametrize("has_begun", [False, True])
def test_a_caller_that_hangs_up_cancels_the_upstreams_request(proxy, upstream, path, has_begun):
    def script(call):
        if has_begun:
            call.start_stream()
            call.chunk(START)
        call.wait_for_hang_up()

    upstream.script, body = script, json.dumps(chat_body("anthropic", stream=True))
    head = f"POST @{path} HTTP/1.1\r\nHost: x\r\nContent-Length: {len(body)}\r\n\r\n"
    with proxy.connect((head + body).encode()) as caller:
        wait_until(lambda: upstream.calls)
        if has_begun:
            assert caller.recv(12) == b"HTTP/1.1 200"
    wait_until(lambda: getattr(upstream.calls[0], "hung_up", False))


def test_a_slow_reader_slows_the_upstream_and_loses_nothing(shared_daemon, upstream):
    def script(call):
        call.start_stream()
        for number in range(total):
            call.chunk(event(number))
            sent.append(number)
        call.chunk(b"")

    def event(number):
        return b"data: %06d%s\n\n" % (number, b"x" * 65_000)

    def is_stalled():
        before = len(sent)
        time.sleep(0.3)
        return len(sent) == before

    total, sent, upstream.script = 2000, [], script
    with RunningProxy(shared_daemon, upstream.url) as proxy:
        before = proxy.memory()
        with proxy.open(MESSAGES, chat_body("anthropic", stream=True)) as reply:
            wait_until(is_stalled)
            assert len(sent) < total / 2
            assert all(reply.read(len(event(0))) == event(number) for number in range(total))
            assert reply.read() == b""
        assert proxy.memory() - before < 20_000_000


def test_500_streams_at_once_lose_no_byte(shared_daemon, upstream):
    def chunks(seed):
        chance = random.Random(seed)
        return [START, *(chance.randbytes(chance.randint(1, 3000)) for _ in range(10)), END]

    def script(call):
        call.start_stream()
        all_open.wait(100)
        for chunk in (*chunks(call.headers["x-seed"]), b""):
            call.chunk(chunk)

    def is_whole(seed):
        body = chat_body("anthropic", topic=seed, stream=True)
        return proxy.call(MESSAGES, body, {"x-seed": seed}).body == b"".join(chunks(seed))

    all_open, upstream.script = threading.Barrier(500), script
    with RunningProxy(shared_daemon, upstream.url) as proxy, ThreadPoolExecutor(500) as pool:
        assert list(pool.map(is_whole, map(str, range(500)))) == [True] * 500


def test_stopping_cuts_open_streams_and_counts_them(shared_daemon, upstream, rcd):
    go_on, session = in_two_halves(upstream), unique()
    with (
        RunningProxy(shared_daemon, upstream.url) as proxy,
        proxy.open(MESSAGES, chat_body("anthropic"), {"x-rcd-session": session}) as reply,
    ):
        assert reply.read(len(START)) == START
        assert (proxy.stop(), proxy.log.read_text()) == (0, "")
        with pytest.raises(http.client.IncompleteRead):
            reply.read()
    go_on.set()
    assert counted(rcd, session) == [(4000, 0, 7)]
