"""A real `rcd proxy`, with a scripted upstream and a caller that share no HTTP code with it."""

import http.client
import json
import socket
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from tests.support.daemon import RCD

EVENTS = {"content-type": "text/event-stream"}


class RunningProxy:
    def __init__(self, daemon, upstream, *flags, **env):
        self.log = daemon.home / f"proxy-{id(self)}.log"
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [*RCD, "proxy", "--upstream", upstream, *map(str, flags)],
                env=daemon.env | {"RCD_AUTOSTART": "0"} | env,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )
        self.url = self.process.stdout.readline().strip()
        assert self.url, self.log.read_text()
        self.port, self.path = urlsplit(self.url).port, urlsplit(self.url).path

    @contextmanager
    def open(self, path, body=None, headers=(), method="POST"):
        """The reply, unread. Only `headers` are sent, and the host and the length."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        body = json.dumps(body).encode() if isinstance(body, dict) else body
        connection.putrequest(method, self.path + path, skip_accept_encoding=True)
        for name, value in headers.items() if isinstance(headers, dict) else headers:
            connection.putheader(name, value)
        if body is not None:
            connection.putheader("content-length", len(body))
        try:
            connection.endheaders(body)
            with connection.getresponse() as reply:
                yield reply
        finally:
            connection.close()

    def call(self, *args, **options):
        with self.open(*args, **options) as reply:
            reply.body = reply.read()
            return reply

    def connect(self, data=b""):
        """A bare connection that has sent `data`, in which `@` stands for the secret path."""
        connection = socket.create_connection(("127.0.0.1", self.port), timeout=60)
        connection.sendall(data.replace(b"@", self.path.encode(), 1))
        return connection

    def status_of(self, data):
        with self.connect(data) as connection, connection.makefile("rb") as lines:
            return int(lines.readline().split()[1])

    def memory(self, kind="VmHWM"):
        with open(f"/proc/{self.process.pid}/status") as status:
            return next(int(line.split()[1]) * 1024 for line in status if line.startswith(kind))

    def stop(self):
        self.process.terminate()
        self.process.communicate(timeout=30)
        return self.process.returncode

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.process.returncode is None:
            self.stop()


class ScriptedUpstream(ThreadingHTTPServer):
    """`script(call)` answers each request. `calls` has them all."""

    request_queue_size = 1024

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Call)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.reset()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def reset(self):
        self.calls, self.script = [], lambda call: call.reply(b"{}")

    def handle_error(self, *_):
        pass

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Call(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def _answer(self):
        self.body = self.rfile.read(int(self.headers.get("content-length", 0)))
        if self.headers.get("transfer-encoding") == "chunked":
            while size := int(self.rfile.readline(), 16):
                self.body += self.rfile.read(size + 2)[:-2]
            self.rfile.readline()
        self.close_connection = True  # so that one of these is one request
        self.server.calls.append(self)
        self.server.script(self)

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_OPTIONS = _answer

    def _head(self, status, headers, *more):
        self.send_response_only(status)
        for name, value in (*(headers.items() if isinstance(headers, dict) else headers), *more):
            self.send_header(name, value)
        self.send_header("connection", "close")
        self.end_headers()

    def reply(self, body, status=200, headers=()):
        self._head(status, headers, ("content-length", len(body)))
        if self.command != "HEAD":
            self.wfile.write(body)

    def start_stream(self, headers=EVENTS):
        self._head(200, headers, ("transfer-encoding", "chunked"))

    def chunk(self, data):
        """An empty one ends the stream."""
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def wait_for_hang_up(self):
        try:
            self.hung_up = self.rfile.read(1) == b""
        except ConnectionError:
            self.hung_up = True

    def log_message(self, *_):
        pass
