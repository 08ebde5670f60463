"""A store's URL. It may hold a password, so no message quotes it."""

import re
from urllib.parse import parse_qs, urlsplit

from rcd_protocol.errors import BadFile

_URL = re.compile(
    r"(?:(?:redis|valkey)s?://(?:[^@/?#]*@)?(?:[\w.-]+|\[[\da-fA-F:.]+\])(?::\d+)?(?:/\d*)?"
    r"|unix://(?:[^@/?#]*@)?/[^@?#]+)(?:\?[^@#]*)?"
)
_OPTIONS = ("db", "username", "password")
_TLS_OPTIONS = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile", "ssl_password")


def check(url: str, source: str) -> None:
    try:
        parts = urlsplit(url)
        is_valid = _URL.fullmatch(url) and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid:
        raise BadFile(
            f"{source} must look like redis://USER:PASSWORD@HOST:6379/0, or start with rediss://, "
            "valkey://, valkeys:// or unix://; percent-encode any of @ / ? # in a password"
        )
    known = _OPTIONS + _TLS_OPTIONS * parts.scheme.endswith(("rediss", "valkeys"))
    options = parse_qs(parts.query, keep_blank_values=True)
    if not options.keys() <= set(known) or not options.get("db", ["0"])[0].isdecimal():
        raise BadFile(f"{source} takes only these after its `?`: {', '.join(known)}")


def shown(url: str, prefix: str) -> str:
    parts = urlsplit(url)
    database = "".join(f"?db={number}" for number in parse_qs(parts.query).get("db", ()))
    apart = f" (prefix {prefix})" if prefix else ""
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}{database}{apart}"
