"""An upstream, and the unguessable path that leads to it."""

import hmac
import os
import tempfile
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path
from urllib.parse import unquote
from urllib.request import getproxies, proxy_bypass

from yarl import URL

from rcd_protocol import location
from rcd_protocol.errors import BadFile, BadRequest

_KEY_BYTES = 32


class Upstream:
    def __init__(self, text: str) -> None:
        # No message quotes the URL, which may hold a key.
        try:
            url = URL(text.strip())
        except ValueError:
            url = URL()
        if url.scheme not in ("http", "https") or not url.host or " " in url.host:
            raise BadRequest("the upstream must be an http:// or https:// URL with a host")
        if url.raw_user or url.raw_password:
            raise BadRequest("the upstream's URL must hold no user or password; send a header")
        self._base = str(url.with_query(None).with_fragment(None)).rstrip("/")
        self._query = url.raw_query_string
        self.name = f"{self._base}?{self._query}"
        self.forward_proxy = _forward_proxy(url.scheme, url.host)

    def url_for(self, path: str, query: str) -> str | None:
        """None if the path could lead out from under the upstream's own."""
        if ".." in unquote(path).replace("\\", "/").split("/"):
            return None
        query = "&".join(filter(None, (self._query, query)))
        return f"{self._base}{path}?{query}" if query else self._base + path


def _forward_proxy(scheme: str, host: str) -> str | None:
    """aiohttp's `trust_env` would look this up for each request, and add keys from ~/.netrc."""
    with suppress(ValueError):
        if host == "localhost" or ip_address(host).is_loopback:
            return None
    proxies = getproxies()
    proxy = None if proxy_bypass(host) else proxies.get(scheme) or proxies.get("all")
    if proxy and "://" not in proxy:
        return f"http://{proxy}"
    if proxy and not proxy.lower().startswith(("http://", "https://")):
        raise BadRequest(f"{scheme.upper()}_PROXY must name an HTTP proxy; SOCKS is not supported")
    return proxy


def secret_path(key: bytes, port: int, upstream: Upstream) -> str:
    """Another upstream gets another path, so that an old base URL takes no key to a new host."""
    return hmac.digest(key, f"{port} {upstream.name}".encode(), "sha256")[:16].hex()


def new_key() -> bytes:
    return os.urandom(_KEY_BYTES)


def lasting_key() -> bytes:
    path = Path(location.state_directory(), "proxy.key")
    if not path.exists():
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, buffering=0) as draft:
            draft.write(new_key())
            os.fsync(draft.fileno())
            with suppress(FileExistsError):  # another proxy was first
                os.link(draft.name, path)
    if len(key := path.read_bytes()) != _KEY_BYTES:
        raise BadFile(f"{path} is damaged; delete it, and the proxy gets a new base URL")
    return key
