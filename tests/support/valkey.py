"""A real Valkey or Redis server on scratch paths, and daemons that share it."""

import shutil
import signal
import socket
import subprocess
import tempfile
import uuid
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest
import valkey

from rcd_client import StorageError
from tests.support.daemon import Daemon, wait_until

PROGRAM = shutil.which("valkey-server") or shutil.which("redis-server")
MISSING = "neither valkey-server nor redis-server is installed"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Server:
    """It saves nothing unless it is told to. `admin` is a client of it."""

    def __init__(self, *options, password=None):
        if not PROGRAM:
            pytest.skip(MISSING)
        self.home = Path(tempfile.mkdtemp(prefix="rcd-"))
        self.socket, self.port = self.home / "socket", free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.options = [*map(str, options), *["--requirepass", password] * bool(password)]
        self.admin = valkey.Valkey(unix_socket_path=str(self.socket), password=password)
        self.process = None

    def start(self):
        command = [PROGRAM, "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]
        command += ["--unixsocket", self.socket, "--dir", self.home, "--logfile", "log"]
        self.process = subprocess.Popen(
            [*command, "--repl-diskless-sync-delay", "0", *self.options]
        )
        wait_until(self._answers)
        return self

    def _answers(self):
        assert self.process.poll() is None, (self.home / "log").read_text()
        with suppress(valkey.ConnectionError):
            return self.admin.ping()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def restart(self):
        """It comes back with what was last saved, if anything was."""
        self.kill()
        return self.start()

    def follow(self, primary):
        self.admin.replicaof("127.0.0.1", primary.port)
        wait_until(lambda: self.admin.info("replication")["master_link_status"] == "up")

    def promote(self):
        self.admin.replicaof("no", "one")

    @contextmanager
    def paused(self):
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def contents(self):
        """Every byte that it holds."""
        self.admin.config_set("rdbcompression", "no")
        self.admin.save()
        return (self.home / "dump.rdb").read_bytes()

    @contextmanager
    def traffic(self):
        """Yields a map that then has the scripts run, the bytes sent and received, and the CPU."""
        self.admin.config_resetstat()
        seen, before = {}, self.admin.info("cpu")
        yield seen
        info = self.admin.info("all")
        scripts = info.get("cmdstat_evalsha", {})
        seen["trips"] = scripts.get("calls", 0) - scripts.get("failed_calls", 0)
        seen["sent"], seen["received"] = (
            info["total_net_input_bytes"],
            info["total_net_output_bytes"],
        )
        seen["cpu"] = sum(info[name] - before[name] for name in ("used_cpu_sys", "used_cpu_user"))

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()
        self.admin.close()
        shutil.rmtree(self.home)


def new_prefix():
    return uuid.uuid4().hex[:12]


def settings(url, prefix="", timeout=30):
    """A busy machine must not look like an outage, so the deadline is long."""
    return {"store": {"url": url, "prefix": prefix, "timeout": timeout}}


@contextmanager
def fleet(url, count=3, config="", timeout=30):
    """Daemons that share nothing but the server."""
    env = {"RCD_STORE": url, "RCD_STORE_PREFIX": new_prefix()}
    with ExitStack() as stack:
        daemons = [Daemon(f"{config}\n[store]\ntimeout = {timeout}", **env) for _ in range(count)]
        yield [stack.enter_context(daemon).start() for daemon in daemons]


def once_back(call):
    """The result of a call, once the store is found to be back."""

    def attempt():
        with suppress(StorageError):
            return [call()]

    return wait_until(attempt)[0]
