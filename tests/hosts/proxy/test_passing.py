"""All that is no model call passes through the proxy as it is."""

import gzip
import json
import os
import threading
import zlib

import brotli
import pytest

from rcd_hosts.proxy.codings import zstd
from rcd_hosts.proxy.server import MODEL_CALL_BYTES
from tests.hosts.proxy.rig import EVENTS, RunningProxy
from tests.support.chats import chat_body, counted, unique
from tests.support.daemon import wait_until

CHAT = "/v1/chat/completions"
USAGE = {"prompt_tokens": 5000, "prompt_tokens_details": {"cached_tokens": 4000}}


@pytest.mark.parametrize(
    ("method", "path", "body"),
    [
        ("GET", "/v1/models?after=a%2Fb&x=%7E+y&&z", None),
        ("GET", "/", None),
        ("GET", "/a//b/./%2Fc%20d", None),
        ("GET", CHAT, None),
        ("HEAD", "/version", None),
        ("DELETE", "/v1/responses/resp_1", None),
        ("OPTIONS", "/v1/messages", None),
        ("PUT", "/upload", bytes(range(256)) * 4096),
        ("POST", "/v1/embeddings", b'{ "input":  "x" }'),
        ("POST", "/v1/messages/count_tokens", json.dumps(chat_body("anthropic")).encode()),
        ("POST", "/v1/batches/1/cancel", b""),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_other_paths_and_methods(proxy, upstream, method, path, body):
    upstream.script = lambda call: call.reply(b"\0answer\xff")
    reply = proxy.call(path, body, method=method)
    [call] = upstream.calls
    assert (call.requestline, call.body) == (f"{method} {path} HTTP/1.1", body or b"")
    assert (reply.status, reply.headers["content-length"]) == (200, "8")
    assert reply.body == (b"" if method == "HEAD" else b"\0answer\xff")


@pytest.mark.parametrize("path", ["/other", CHAT])
def test_headers_arrive_with_none_added(proxy, upstream, path):
    kept = [("Authorization", "Bearer " + "k" * 20_000), ("X-Two", "1"), ("X-Two", "2")]
    kept += [("Cookie", "a=b"), ("X-Title", "Zoë".encode().decode("latin-1"))]
    dropped = [("Connection", "X-Hop"), ("X-Hop", "1"), ("X-Rcd-Session", unique())]
    answered = [("Set-Cookie", "c=1"), ("Set-Cookie", "d=2"), ("Request-Id", "req_1")]
    upstream.script = lambda call: call.reply(b"{}", headers=answered)
    for _ in range(2):  # the second would show a cookie that was kept
        reply = proxy.call(path, chat_body("openai-chat"), kept + dropped)
    call = upstream.calls[-1]
    assert call.headers["host"] == upstream.url.removeprefix("http://")
    assert [
        h for h in call.headers.items() if h[0].lower() not in ("host", "content-length")
    ] == kept
    assert [header for header in reply.headers.items() if header in answered] == answered


def test_a_header_in_latin_1_stops_nothing(proxy, upstream):
    upstream.script = lambda call: call.reply(b"{}", headers={"x-note": "Zo\xeb"})
    reply = proxy.call(CHAT, chat_body("openai-chat"), {"x-session-id": "Zo\xeb"})
    assert (reply.status, reply.body) == (200, b"{}")


@pytest.mark.parametrize("status", [204, 304, 307, 400, 401, 429, 500, 529])
def test_errors_and_redirects(proxy, upstream, status):
    body = b"" if status in (204, 304) else gzip.compress(os.urandom(1_500_000), 1)
    headers = {"content-encoding": "gzip", "retry-after": "7", "location": upstream.url + "/next"}
    upstream.script = lambda call: call.reply(body, status, headers)
    reply = proxy.call(CHAT, chat_body("openai-chat", topic=unique()))
    assert (reply.status, reply.body, len(upstream.calls)) == (status, body, 1)
    assert {name: reply.headers[name] for name in headers} == headers


COMPRESSORS = {
    "gzip": lambda data: gzip.compress(data[:30]) + gzip.compress(data[30:]),
    "deflate": zlib.compress,
    "br": brotli.compress,
    "zstd": lambda data: zstd.compress(data[:30]) + zstd.compress(data[30:]),
}


@pytest.mark.parametrize("encoding", COMPRESSORS)
@pytest.mark.parametrize("is_stream", [False, True])
def test_a_compressed_reply_keeps_its_bytes_and_is_counted(
    proxy, upstream, rcd, encoding, is_stream
):
    def script(call):
        call.start_stream({"content-encoding": encoding} | (EVENTS if is_stream else {}))
        for start in range(0, len(packed), 9):
            call.chunk(packed[start : start + 9])
        call.chunk(b"")

    plain, session, upstream.script = json.dumps({"usage": USAGE}).encode(), unique(), script
    packed = COMPRESSORS[encoding](b"data: %s\n\n" % plain if is_stream else plain)
    reply = proxy.call(CHAT, chat_body("openai-chat"), {"x-rcd-session": session})
    assert (reply.body, reply.headers["content-encoding"]) == (packed, encoding)
    wait_until(lambda: counted(rcd, session) == [(4000, 0, 1000)])


@pytest.mark.parametrize("encoding", ["gzip", "br", "zstd", "unheard-of"])
def test_a_reply_that_cannot_be_decoded_still_arrives(proxy, upstream, encoding):
    upstream.script = lambda call: call.reply(
        b"\xffno" * 99, headers={"content-encoding": encoding}
    )
    assert proxy.call(CHAT, chat_body("openai-chat")).body == b"\xffno" * 99


@pytest.mark.parametrize("path", ["/other", "/v1/messages"])
def test_each_chunk_arrives_before_the_next_is_sent(proxy, upstream, path):
    def script(call):
        call.start_stream()
        for chunk in chunks:
            assert arrived.acquire(timeout=30)  # at first, the head alone
            call.chunk(chunk)
        call.chunk(b"")

    chunks = [b": ping\n\n", b'data: {"half', b' an event": 1}\n', b"\n", b'data: {"usage": {}}']
    arrived, upstream.script = threading.Semaphore(0), script
    with proxy.open(path, chat_body("anthropic", stream=True)) as reply:
        for chunk in chunks:
            arrived.release()
            assert reply.read(len(chunk)) == chunk
        assert reply.read() == b""


@pytest.mark.parametrize(
    ("query", "headers"),
    [
        ("", {"authorization": "AWS4-HMAC-SHA256 Credential=x, Signature=y"}),
        ("", {"authorization": 'Signature version="1",keyId="x"'}),
        ("", {"content-digest": "sha-256=:x:"}),
        ("?X-Amz-Signature=abc", {}),
    ],
)
def test_a_signed_request_is_never_altered(proxy, upstream, query, headers):
    headers = headers | {"x-rcd-session": unique()}
    bodies = [json.dumps(chat_body("openai-chat", turn), indent=1).encode() for turn in range(3)]
    for body in bodies:
        proxy.call(CHAT + query, body, headers)
    assert [call.body for call in upstream.calls] == bodies
    assert {name: upstream.calls[-1].headers[name] for name in headers} == headers


def test_a_compressed_or_huge_model_call_goes_as_written(proxy, upstream):
    named = {"x-rcd-session": unique()}
    proxy.call(CHAT, chat_body("openai-chat"), named)
    packed = gzip.compress(json.dumps(chat_body("openai-chat", 1)).encode())
    huge = json.dumps(chat_body("openai-chat", 1, user="x" * MODEL_CALL_BYTES)).encode()
    proxy.call(CHAT, packed, named | {"content-encoding": "gzip"})
    proxy.call(CHAT, huge, named)
    assert [
        call.body == sent for call, sent in zip(upstream.calls[1:], (packed, huge), strict=True)
    ] == [True] * 2


@pytest.mark.parametrize("path", [b"/other", CHAT.encode()])
def test_a_chunked_body_that_waits_for_leave(proxy, upstream, path):
    head = b"POST @%s HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\nExpect: 100-continue"
    with proxy.connect(head % path + b"\r\n\r\n") as caller, caller.makefile("rb") as lines:
        assert lines.readline() + lines.readline() == b"HTTP/1.1 100 Continue\r\n\r\n"
        caller.sendall(b'3\r\n{"a\r\n4\r\n":1}\r\n0\r\n\r\n')
        assert lines.readline() == b"HTTP/1.1 200 OK\r\n"
    assert upstream.calls[0].body == b'{"a":1}'


def test_a_websocket_gets_426_and_an_offer_of_http2_is_ignored(proxy, upstream):
    upgrade = {"connection": "Upgrade", "upgrade": "WebSocket"}
    assert proxy.call("/v1/responses", None, upgrade, "GET").status == 426
    assert upstream.calls == []
    assert proxy.call(CHAT, b'{"a":1}', upgrade | {"upgrade": "h2c"}).status == 200
    assert (upstream.calls[0].body, upstream.calls[0].headers["upgrade"]) == (b'{"a":1}', None)


def test_the_upstreams_own_path_and_query_come_first(shared_daemon, upstream):
    with RunningProxy(shared_daemon, upstream.url + "/openai/v1/?api-version=1") as proxy:
        for path in ("/models?limit=2", ""):
            proxy.call(path, method="GET")
    paths = ["/openai/v1/models?api-version=1&limit=2", "/openai/v1?api-version=1"]
    assert [call.path for call in upstream.calls] == paths


def test_the_environments_http_proxy_is_used(shared_daemon, upstream):
    env = {"http_proxy": upstream.url, "no_proxy": ""}
    with RunningProxy(shared_daemon, "http://provider.invalid", **env) as proxy:
        assert proxy.call("/v1/models", method="GET").status == 200
    assert upstream.calls[0].path == "http://provider.invalid/v1/models"
