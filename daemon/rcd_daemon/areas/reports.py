"""The reports area. Each report is made by a process of its own, one at a time.

A thread would share the interpreter with requests, and leave the table of prices in the daemon.
"""

import asyncio
import sys
from asyncio.subprocess import PIPE
from typing import Any

from rcd_daemon.server.services import Services
from rcd_protocol import errors
from rcd_protocol.messages import pack, unpack

_COMMAND = (sys.executable, "-P", "-m", "rcd_daemon.sessions.money")
_one_at_a_time = asyncio.Lock()


async def report(services: Services, /, **args: Any) -> Any:
    async with _one_at_a_time:
        child = await asyncio.create_subprocess_exec(*_COMMAND, stdin=PIPE, stdout=PIPE)
        try:
            reply, _ = await child.communicate(pack(args))
        finally:
            if child.returncode is None:
                child.kill()
    if child.returncode:
        raise errors.InternalError("the report failed; the daemon's log says why")
    error, result = unpack(reply)
    if error:
        raise errors.from_wire(error)
    return result
