"""A real daemon on scratch paths, and a client of its wire that knows nothing of rcd."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import msgpack

from rcd_client import Client, locks

RCD = [sys.executable, "-m", "rcd_daemon"]


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (outcome := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.005)
    return outcome


class Raw:
    """Plain MessagePack-RPC, as a client in any language would speak it."""

    def __init__(self, path):
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.connect(str(path))
        self.unpacker = msgpack.Unpacker(max_buffer_size=0)

    def send(self, method, call_id=1, /, **args):
        self.socket.sendall(msgpack.packb([0, call_id, method, [args]]))

    def receive(self):
        """The next message, or None at the end of the stream."""
        while (message := next(self.unpacker, None)) is None:
            data = self.socket.recv(1 << 16)
            if not data:
                return None
            self.unpacker.feed(data)
        return message

    def call(self, method, /, **args):
        self.send(method, **args)
        _, _, error, result = self.receive()
        assert error is None, error
        return result

    def error(self, method, /, **args):
        self.send(method, **args)
        _, _, error, result = self.receive()
        assert result is None
        return error

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()


class Daemon:
    """`start` it yourself, or leave that to a client. Leaving the block ends whichever runs."""

    def __init__(self, config="", **env):
        self.home = Path(tempfile.mkdtemp(prefix="rcd-"))  # short enough for a socket's path
        self.socket = self.home / "run" / "rcd.sock"
        self.state = self.home / "state"
        self.log = self.home / "log"
        self.config = self.home / "config" / "rcd" / "config.toml"
        self.config.parent.mkdir(parents=True)
        self.config.write_text(config)
        self.settings = {
            "RCD_SOCKET": str(self.socket),
            "RCD_STATE_DIR": str(self.state),
            "XDG_CONFIG_HOME": str(self.home / "config"),
            "XDG_CACHE_HOME": str(self.home / "cache"),
            **env,
        }
        self.process = None
        self._clients = []

    @property
    def env(self):
        """The environment of a process that should use this daemon."""
        return os.environ | self.settings

    def start(self, command=RCD):
        with self.log.open("a") as log:
            self.process = subprocess.Popen([*command, "serve"], env=self.env, stderr=log)
        wait_until(self._listens)
        return self

    def _listens(self):
        assert self.process.poll() is None, self.log.read_text()
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(str(self.socket)) == 0

    def kill(self, how=signal.SIGKILL):
        self.process.send_signal(how)
        return self.process.wait(30)

    def restart(self):
        self.kill()
        return self.start()

    @contextmanager
    def paused(self):
        self.process.send_signal(signal.SIGSTOP)
        os.waitpid(self.process.pid, os.WUNTRACED)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def client(self, kind=Client, **options):
        """A client that starts a daemon, with this one's settings, only if you pass `autostart`."""
        command = ["env", *(f"{name}={value}" for name, value in self.settings.items()), *RCD]
        defaults = {"autostart": False, "timeout": 60, "command": command}
        client = kind(self.socket, **defaults | options)
        if kind is Client:
            self._clients.append(client)
        return client

    def raw(self):
        return Raw(self.socket)

    def cli(self, *args, **options):
        options = {"capture_output": True, "text": True, "env": self.env} | options
        return subprocess.run([*RCD, *map(str, args)], **options)

    def python(self, code, *args, **options):
        """Run a program that uses this daemon, and return what it printed."""
        options = {"stdout": subprocess.PIPE, "text": True, "env": self.env} | options
        command = [sys.executable, "-c", code, *map(str, args)]
        return subprocess.run(command, check=True, **options).stdout

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for client in self._clients:
            client.close()
        if self.process and self.process.poll() is None:
            self.kill()
        if locks.daemon_runs(str(self.socket)):  # a client started it
            self.cli("stop")
        # A killed daemon's second process may still be closing the state file.
        shutil.rmtree(self.home, ignore_errors=True)
