"""What the benchmarks of the file areas stand on: a daemon, each interface to it, and Redis."""

import asyncio
import itertools
import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import redis

from rcd_client import AsyncClient
from tests.benchmarks.harness import async_timer, timer
from tests.support.daemon import Daemon, wait_until

RCD_COMMAND = str(Path(sys.executable).with_name("rcd"))


class Bench:
    def __init__(self, stack):
        self.daemon = stack.enter_context(Daemon().start())
        self.rcd = self.daemon.client()
        self.raw = stack.enter_context(self.daemon.raw())
        self._runner = stack.enter_context(asyncio.Runner())
        self._async = self.daemon.client(AsyncClient)
        stack.callback(lambda: self._runner.run(self._async.close()))
        self.redis = self._start_redis(stack) if shutil.which("redis-server") else None
        self._roots = itertools.count()

    def _start_redis(self, stack):
        self.redis_socket = self.daemon.home / "redis.sock"
        command = ["redis-server", "--port", "0", "--save", "", "--unixsocket", self.redis_socket]
        server = stack.enter_context(subprocess.Popen(command, stdout=subprocess.DEVNULL))
        stack.callback(server.terminate)
        wait_until(self.redis_socket.exists)
        return stack.enter_context(redis.Redis(unix_socket_path=str(self.redis_socket)))

    def new_root(self):
        root = self.daemon.home / f"agent{next(self._roots)}"
        root.mkdir()
        return root

    def sync(self, call, before=None):
        return timer(partial(call, self.rcd), before)

    def awaited(self, call, before=None):
        return async_timer(self._runner, partial(call, self._async), before)

    def program(self, *command):
        run = partial(subprocess.run, env=self.daemon.env, stdout=subprocess.DEVNULL, check=True)
        return timer(partial(run, command))


@contextmanager
def bench():
    with ExitStack() as stack:
        yield Bench(stack)
