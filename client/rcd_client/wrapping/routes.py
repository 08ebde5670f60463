"""Tells from a request's method, URL and headers whether it is a model call that rcd may change."""

import re
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import urlsplit

from rcd_client.calls.sessions import Api

_PATHS: dict[Api, re.Pattern[str]] = {
    "anthropic": re.compile(r"/v1/messages$"),
    "openai-chat": re.compile(r"/chat/completions$"),
    "openai-responses": re.compile(r"/responses(/compact)?$"),
    "gemini": re.compile(r"/(models|tunedModels|endpoints)/[^/]+(:|%3A)(streamG|g)enerateContent$"),
    "bedrock-converse": re.compile(r"/model/.+/converse(-stream)?$"),
}

# AWS, Alibaba, Tencent and Volcengine name an HMAC in the scheme, and Oracle a signature.
_SIGNING_SCHEME = re.compile(r"\S*(AWS4|HMAC|Signature)", re.IGNORECASE)
_SIGNING_HEADER = re.compile(r"signature|digest|content-md5")


class ApiRoute(NamedTuple):
    api: Api
    endpoint: str  # for the daemon, so without the query and the user's part, which may hold a key


def route_of(method: str, url: str, headers: Mapping[str, str]) -> ApiRoute | None:
    """`headers` has its names in lower case."""
    if method != "POST" or headers.get("content-encoding", "identity") != "identity":
        return None
    parts = urlsplit(url)
    for api, path in _PATHS.items():
        if path.search(parts.path) and not is_signed(url, headers):
            return ApiRoute(api, f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}")
    return None


def is_signed(url: str, headers: Mapping[str, str]) -> bool:
    return (
        bool(_SIGNING_SCHEME.match(headers.get("authorization", "")))
        or bool(_SIGNING_HEADER.search(" ".join(headers)))
        or "signature=" in url.partition("?")[2].lower()
    )
