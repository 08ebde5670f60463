"""Hands a Python program's model calls to `rcd run`, once the program has chosen their URL.

Every Python under the command loads this, whatever its version and packages. So it imports next to
nothing until an HTTP library is loaded. It sits below the layers that tests mock.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_SWITCHBOARD = os.environ.get("RCD_RUN_SOCKET", "")
_PATIENCE = 5  # seconds; the first answer for a host waits for a handshake with it


def _detour(url: str) -> str | None:
    """Where to send a POST instead. The query may hold a key, so it is not part of the question."""
    import socket

    address, mark, query = url.partition("?")
    try:
        with socket.socket(socket.AF_UNIX) as line:
            line.settimeout(_PATIENCE)
            line.connect(_SWITCHBOARD)
            line.sendall(address.encode() + b"\n")
            answer = b"".join(iter(lambda: line.recv(4096), b"")).decode()
    except OSError:  # `rcd run` has ended
        return None
    return answer + mark + query if answer else None


def _hook_httpcore(httpcore: Any) -> None:
    """What httpx sends with, and so the SDKs of OpenAI, Anthropic and Google."""

    def is_direct(pool: Any) -> bool:
        """A subclass, a proxy, a socket file or another backend has a say in where a URL leads."""
        return (
            type(pool) in (httpcore.ConnectionPool, httpcore.AsyncConnectionPool)
            and type(pool._network_backend).__module__.startswith(httpcore.__name__)
            and not (getattr(pool, "_proxy", None) or pool._uds)
        )

    def routed(pool: Any, request: Any) -> Any:
        if request.method != b"POST" or not is_direct(pool):
            return request
        url = bytes(request.url).decode()
        hosts = [value.decode() for name, value in request.headers if name.lower() == b"host"]
        detour = _detour(url) if hosts == [url.split("/")[2]] else None
        if not detour:
            return request
        headers = [header for header in request.headers if header[0].lower() != b"host"]
        return httpcore.Request(
            b"POST",
            detour,
            headers=[(b"Host", detour.split("/")[2].encode()), *headers],
            content=request.stream,
            extensions=request.extensions,
        )

    def route(kind: type, method: str) -> None:
        send = getattr(kind, method)
        setattr(kind, method, lambda pool, request: send(pool, routed(pool, request)))

    route(httpcore.ConnectionPool, "handle_request")
    route(httpcore.AsyncConnectionPool, "handle_async_request")


def _hook_aiohttp(aiohttp: Any) -> None:
    """What LiteLLM's async calls are sent with."""
    send = aiohttp.ClientSession._request

    def is_direct(session: Any, options: dict[str, Any]) -> bool:
        from urllib.request import getproxies

        return not (
            type(session.connector) is not aiohttp.TCPConnector
            or options.get("proxy")
            or getattr(session, "_default_proxy", None)
            or session._base_url
            or "Host" in session._prepare_headers(options.get("headers"))
            or (session.trust_env and getproxies().keys() & {"http", "https"})
        )

    async def request(session: Any, method: str, str_or_url: Any, **options: Any) -> Any:
        direct = method.upper() == "POST" and is_direct(session, options)
        detour = _detour(str(str_or_url)) if direct else None
        return await send(session, method, detour or str_or_url, **options)

    aiohttp.ClientSession._request = request


class _AfterImport:
    """A finder that lets the others find a library, and hooks it once it has loaded."""

    def __init__(self, **hooks: Any) -> None:
        self._hooks = hooks
        self._finding: set[str] = set()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in self._hooks or name in self._finding:
            return None
        from importlib.util import find_spec

        self._finding.add(name)
        try:
            spec: Any = find_spec(name)
        finally:
            self._finding.discard(name)
        # Other loaders, such as that of a zip file, serve many modules.
        if spec and type(spec.loader).__name__ == "SourceFileLoader":
            load = spec.loader.exec_module

            def load_and_hook(module: Any) -> None:
                load(module)
                try:  # noqa: SIM105
                    self._hooks[name](module)
                except AttributeError:  # another version, or a namesake
                    pass

            spec.loader.exec_module = load_and_hook
        return spec


def _load_the_hidden_sitecustomize() -> None:
    """Python loads only the first, and a distribution or a user may have one too."""
    here = os.path.dirname(__file__)
    sys.path[:] = [entry for entry in sys.path if entry != here]
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)


if __name__ == "sitecustomize":
    sys.meta_path.insert(
        0, _AfterImport(httpcore=_hook_httpcore, httpcore2=_hook_httpcore, aiohttp=_hook_aiohttp)
    )
    _load_the_hidden_sitecustomize()
