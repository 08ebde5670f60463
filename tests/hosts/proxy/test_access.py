"""Who may use the proxy, where it leads, and what it keeps."""

import asyncio
import json
import socket
import ssl
import stat
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import aiohttp
import pytest

from rcd_client import AsyncClient
from rcd_hosts.proxy import listener, server
from tests.hosts.proxy.rig import RunningProxy, ScriptedUpstream
from tests.support.chats import PATHS, chat_body

KEY = "sk-made-up-0123456789"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def test_it_listens_on_loopback_only(proxy):
    tables = [path for name in ("tcp", "tcp6") if (path := Path("/proc/net", name)).exists()]
    rows = [line.split() for table in tables for line in table.read_text().splitlines()]
    bound = [row[1] for row in rows if row[3] == "0A" and row[1].endswith(f":{proxy.port:04X}")]
    assert bound == [f"0100007F:{proxy.port:04X}"]


@pytest.mark.parametrize(
    ("target", "status"),
    [
        ("/v1/models", 403),
        ("/", 403),
        ("/" + "0" * 32 + "/v1/models", 403),
        ("@0/v1/models", 403),
        ("/x@/v1/models", 403),
        ("{other}@/v1/models", 403),
        ("@/../admin", 400),
        ("@/v1/%2e%2E/admin", 400),
    ],
)
def test_only_the_base_url_leads_anywhere(proxy, upstream, target, status):
    with ScriptedUpstream() as other:
        request = f"GET {target.format(other=other.url)} HTTP/1.1\r\nHost: x\r\n\r\n"
        assert proxy.status_of(request.encode()) == status
    assert upstream.calls == other.calls == []


def test_neither_a_path_nor_a_header_picks_another_host(proxy, upstream):
    with ScriptedUpstream() as other:
        host = other.url.removeprefix("http://")
        for path in (f"//{host}/x", f"/@{host}/x", f"?@{host}"):
            request = f"GET @{path} HTTP/1.1\r\nHost: {host}\r\n\r\n"
            assert proxy.status_of(request.encode()) == 200
    assert (len(upstream.calls), other.calls) == (3, [])


def test_a_fixed_ports_url_lasts_but_never_leads_to_another_upstream(daemon, upstream):
    def url(*args):
        with RunningProxy(daemon, *args) as proxy:
            assert proxy.call("/", method="GET").status == 200
        return proxy.url

    port = "--port", free_port()
    assert (
        url(upstream.url, *port)
        == url(upstream.url + "/", *port)
        != url(upstream.url + "/b", *port)
    )
    assert stat.S_IMODE((daemon.state / "proxy.key").stat().st_mode) == 0o600


def test_an_https_upstream_must_have_a_trusted_certificate(shared_daemon, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    make = (
        "openssl req -x509 -newkey ed25519 -nodes -subj /CN=t -addext subjectAltName=IP:127.0.0.1"
    )
    subprocess.run([*make.split(), "-keyout", key, "-out", certificate], check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with ScriptedUpstream(tls) as upstream:
        with RunningProxy(shared_daemon, upstream.url) as proxy:
            reply = proxy.call("/v1/messages", chat_body("anthropic"))
        assert (reply.status, b"CERTIFICATE" in reply.body, upstream.calls) == (502, True, [])
        with RunningProxy(shared_daemon, upstream.url, SSL_CERT_FILE=str(certificate)) as proxy:
            assert proxy.call("/v1/messages", chat_body("anthropic")).status == 200


def test_no_key_is_stored_or_logged(daemon, rcd, upstream):
    keys = {"authorization": f"Bearer {KEY}", "x-api-key": KEY, "x-goog-api-key": KEY}
    with RunningProxy(daemon, upstream.url, "--keep-warm", "1h") as proxy:
        for status in (200, 400, None):
            upstream.script = lambda call, status=status: status and call.reply(b"{}", status)
            for api, path in PATHS.items():
                reply = proxy.call(f"{path}?key={KEY}", chat_body(api), keys)
                assert (reply.status, KEY.encode() in reply.body) == (status or 502, False)
        assert proxy.status_of(f"GET @ HTTP/1.1\r\nx-api-key: {KEY}\0\r\n\r\n".encode()) == 400
    assert rcd.list_sessions()
    daemon.kill()
    files = [path for path in daemon.home.rglob("*") if path.is_file()]
    assert [path for path in files if KEY.encode() in path.read_bytes()] == []


def test_a_fault_is_logged_without_its_text(shared_daemon, upstream, monkeypatch, caplog):
    def fail(*_):
        raise ValueError(KEY)

    async def ask():
        async with server.Proxy(rcd=shared_daemon.client(AsyncClient)) as proxy:
            return await status_of(proxy.add(upstream.url), proxy.port)

    monkeypatch.setattr(server, "is_signed", fail)
    assert asyncio.run(ask()) == 500
    assert "ValueError at " in caplog.text and KEY not in caplog.text


async def status_of(url, port, keep=None):
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write(f"GET /{url.rpartition('/')[2]} HTTP/1.1\r\nHost: x\r\n\r\n".encode())
    try:
        return int((await reader.readline()).split()[1])
    except ConnectionResetError:
        return 503
    finally:
        keep.callback(writer.close) if keep else writer.close()


def test_connections_are_bounded_and_strangers_make_room(shared_daemon, upstream, monkeypatch):
    async def crowd():
        async with server.Proxy(rcd=shared_daemon.client(AsyncClient)) as proxy:
            url = proxy.add(upstream.url)
            with ExitStack() as kept:
                for _ in range(4):
                    kept.callback((await asyncio.open_connection("127.0.0.1", proxy.port))[1].close)
                return [await status_of(url, proxy.port, kept) for _ in range(5)]

    monkeypatch.setattr(listener, "CONNECTIONS", 4)
    assert asyncio.run(crowd()) == [200] * 4 + [503]


@pytest.mark.parametrize(
    ("data", "status"),
    [
        (b"\x16\x03\x01\x02\x00\x01\x00\r\n\r\n", 400),
        (b"GET @ HTTP/9\r\n\r\n", 400),
        (b"GET @ HTTP/1.1\r\nHost: x\r\nno colon\r\n\r\n", 400),
        (b"GET @ HTTP/1.1\r\nHost: x\r\nX: " + b"x" * 70_000 + b"\r\n\r\n", 400),
        (b"POST @/v1/messages HTTP/1.1\r\nHost: x\r\nContent-Length: -1\r\n\r\n", 400),
        (
            b"POST @ HTTP/1.1\r\nHost: x\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\n",
            400,
        ),
        (
            b"POST @/v1/messages HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\n\r\nzz\r\n",
            400,
        ),
        (b"POST @/v1/messages HTTP/1.1\r\nHost: x\r\nContent-Length: 2000000000\r\n\r\n", 413),
    ],
    ids=range(8),
)
def test_malformed_http_is_refused(proxy, upstream, data, status):
    assert proxy.status_of(data) == status
    assert upstream.calls == []
    assert proxy.call("/", method="GET").status == 200


@pytest.mark.parametrize("rest", [b"1\r\n{\r\nzz\r\n", b""])
def test_a_body_that_goes_wrong_or_stalls_is_refused(shared_daemon, upstream, monkeypatch, rest):
    async def ask():
        async with server.Proxy(rcd=shared_daemon.client(AsyncClient)) as proxy:
            secret = proxy.add(upstream.url).rpartition("/")[2]
            reader, writer = await asyncio.open_connection("127.0.0.1", proxy.port)
            head = "Host: x\r\nTransfer-Encoding: chunked\r\nExpect: 100-continue"
            writer.write(f"POST /{secret}/v1/messages HTTP/1.1\r\n{head}\r\n\r\n".encode())
            await reader.readuntil(b"100 Continue\r\n\r\n")
            writer.write(rest)
            status = await reader.readline()
            writer.close()
            return status

    monkeypatch.setattr(server, "STALL_SECONDS", 0.1)
    assert (asyncio.run(ask()), upstream.calls) == (b"HTTP/1.1 400 Bad Request\r\n", [])


def test_a_model_call_past_the_memory_bound_goes_as_written(shared_daemon, upstream, monkeypatch):
    async def ask():
        async with server.Proxy(rcd=shared_daemon.client(AsyncClient)) as proxy:
            async with aiohttp.ClientSession() as http:
                for body in bodies:
                    await http.post(proxy.add(upstream.url) + "/v1/messages", data=body)
            return proxy.requests, proxy.model_calls

    bodies = [json.dumps(chat_body("anthropic", turn)).encode() for turn in (0, 0, 30, 0)]
    monkeypatch.setattr(server, "HELD_BYTES", 30_000)
    assert asyncio.run(ask()) == (4, 3) and upstream.calls[2].body == bodies[2]


def test_a_body_that_is_cut_short_is_not_sent(proxy, upstream):
    proxy.connect(b"POST @/v1/messages HTTP/1.1\r\nHost: x\r\nContent-Length: 9\r\n\r\n{}").close()
    assert proxy.call("/next", method="GET").status == 200
    assert [call.path for call in upstream.calls] == ["/next"]


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"{",
        b"[]",
        b"\xff\xfe",
        b"[" * 100_000,
        b'{"messages": 3}',
        b'{"messages": [null, 1, {"role": []}], "model": {}, "stream_options": 1}',
        b'{"temperature": 1e999, ' + json.dumps(chat_body("anthropic")).encode()[1:],
        b'{"temperature": NaN, ' + json.dumps(chat_body("anthropic")).encode()[1:],
    ],
    ids=range(9),
)
def test_a_malformed_body_is_the_upstreams_to_refuse(proxy, upstream, body):
    upstream.script = lambda call: call.reply(b"no", 400)
    for path in PATHS.values():
        assert proxy.call(path, body).body == b"no"
    assert [call.body for call in upstream.calls] == [body] * len(PATHS)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--upstream", "localhost:1"], "must be an http:// or https:// URL"),
        (["--upstream", f"http://me:{KEY}@127.0.0.1:1"], "no user or password"),
        (["--port", "70000"], "up to 65535"),
        (["--port", "{taken}"], "Address already in use"),
        (["--keep-warm", "soon"], "a time such as 30m"),
        (["--keep-warm", "30m", "--observe"], "cannot go with observe"),
    ],
)
def test_a_wrong_flag_is_named(shared_daemon, upstream, flags, message):
    flags = [flag.format(taken=upstream.server_port) for flag in flags]
    done = shared_daemon.cli("proxy", "--upstream", upstream.url, *flags, timeout=60)
    assert (done.returncode in (1, 2), done.stdout) == (True, "")
    assert message in done.stderr.splitlines()[-1]
    assert KEY not in done.stderr and "Traceback" not in done.stderr


def test_a_missing_extra_is_one_line(shared_daemon, upstream):
    code = "import sys; sys.modules['aiohttp'] = None; import rcd_daemon.__main__"
    command = [sys.executable, "-c", code, "proxy", "--upstream", upstream.url]
    done = subprocess.run(command, env=shared_daemon.env, capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.startswith("rcd: the proxy needs aiohttp;") and done.stderr.count("\n") == 1
