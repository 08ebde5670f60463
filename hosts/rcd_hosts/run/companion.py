"""The process that holds the proxy while the command runs.

It has a session of its own, so Ctrl-C and Ctrl-Z, which are meant for the command, cut no stream.
"""

import asyncio
import multiprocessing
import os
import resource
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING, Any

from rcd_hosts.run.agents import route
from rcd_hosts.run.launch import Launch, find_agent
from rcd_hosts.run.summary import closing_line
from rcd_protocol.errors import RcdError, Unavailable

if TYPE_CHECKING:
    from rcd_hosts.proxy.server import Proxy


class CompanionProcess:
    def __init__(self, line: Connection) -> None:
        self._line = line
        try:
            self.launch: Launch = line.recv()
        except EOFError:
            raise Unavailable("the proxy did not start") from None
        if isinstance(self.launch, Exception):
            raise self.launch

    def finish(self) -> str:
        """Ends the proxy, and gives the closing line."""
        try:
            self._line.send(None)
            return str(self._line.recv())
        except (EOFError, OSError):
            return "the proxy ended before the command did"


@contextmanager
def companion(
    command: Sequence[str], proxy_class: "Callable[[], type[Proxy]]", **options: Any
) -> Iterator[CompanionProcess]:
    """`options` are those of a session. Only the companion calls `proxy_class`, to import it."""
    ours, theirs = multiprocessing.Pipe()

    def main() -> None:
        import uvloop

        ours.close()  # so that the death of `rcd run` is the end of the line
        os.setsid()
        # Each request takes two descriptors. The command keeps its own limit.
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2
        )
        with suppress(ConnectionError):
            try:
                theirs.send(uvloop.run(_serve(theirs, command, proxy_class(), options)))
            except (RcdError, OSError) as error:
                theirs.send(error)

    process = multiprocessing.get_context("fork").Process(target=main)
    process.start()
    theirs.close()
    try:
        yield CompanionProcess(ours)
    finally:
        ours.close()
        process.join()


async def _serve(
    line: Connection, command: Sequence[str], kind: "type[Proxy]", options: dict[str, Any]
) -> str:
    from rcd_hosts.run.owner import OwnersProxy
    from rcd_hosts.run.switchboard import Switchboard

    _, agent = find_agent(command)
    kind = OwnersProxy if agent == "codex" else kind
    started, ended = time.time(), asyncio.Event()
    launch = Launch(list(command), dict(os.environ))
    async with (
        kind(trust_user=True, agent=agent, **options) as proxy,
        Switchboard(proxy, launch.left_alone).listening() as switchboard,
    ):
        await route(launch, proxy.add, switchboard)
        line.send(launch)
        loop = asyncio.get_running_loop()
        loop.add_reader(line.fileno(), ended.set)
        await ended.wait()
        loop.remove_reader(line.fileno())
    return closing_line(proxy, launch, started, observed=options["observe"])
