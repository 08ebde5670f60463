"""`rcd proxy`: serve one upstream until a signal comes."""

import argparse
import resource
import signal
import warnings
from typing import TYPE_CHECKING

from rcd_client import CacheWarning
from rcd_daemon.cli.output import warn
from rcd_daemon.extras import how_to_install
from rcd_protocol.errors import Unavailable

if TYPE_CHECKING:
    from rcd_hosts.proxy.server import Proxy


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--upstream", required=True, metavar="URL", help="the provider's base URL")
    parser.add_argument(
        "--port", type=_port, default=0, metavar="N", help="keep this port, and so the base URL"
    )
    parser.add_argument(
        "--trust-user",
        action="store_const",
        const=True,  # and else None, so that config.toml decides
        help="whoever types the messages owns the agent",
    )
    parser.add_argument("--observe", action="store_true", help="count requests, and change none")
    parser.add_argument(
        "--keep-warm", metavar="TIME", help="pay to keep an idle cache for this long, such as 30m"
    )
    parser.add_argument("--agent", metavar="NAME", help="the sessions' label in reports")
    parser.epilog = "The first line of output is the base URL to give the agent."


def _port(text: str) -> int:
    if not (text.isdecimal() and int(text) < 1 << 16):
        raise argparse.ArgumentTypeError("a port is a number up to 65535")
    return int(text)


def proxy_class() -> "type[Proxy]":
    try:
        from rcd_hosts.proxy.server import Proxy
    except ModuleNotFoundError as error:
        raise Unavailable(f"the proxy needs {error.name}; {how_to_install('proxy')}") from None
    return Proxy


def run(args: argparse.Namespace) -> int:
    import uvloop

    # Each request takes two descriptors, and the usual soft limit is 1,024.
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    warnings.simplefilter("always", CacheWarning)
    warnings.showwarning = lambda message, *_, **__: warn(str(message))
    uvloop.run(_serve(args))
    return 0


async def _serve(args: argparse.Namespace) -> None:
    import asyncio

    stopped = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stopped.set)
    names = ("port", "trust_user", "observe", "keep_warm", "agent")
    async with proxy_class()(**{name: getattr(args, name) for name in names}) as proxy:
        print(proxy.add(args.upstream), flush=True)
        await stopped.wait()
