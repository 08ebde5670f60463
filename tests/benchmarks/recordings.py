"""Real agents' requests, from the folder that AGENT_RECORDINGS names.

Each `NAME.jsonl.xz` there has one request a line: `conversation`, `api`, `endpoint`, `headers`,
`body`, and perhaps a `kind` that tells side requests from the main ones.
"""

import json
import lzma
import os
import re
from pathlib import Path
from typing import NamedTuple

from tests.support.endpoints import ENDPOINTS, Endpoint

# The same traffic, sent to a model that takes later system messages and tool changes.
NEWEST = {
    "claude-sonnet-4-5": "claude-sonnet-5-6",
    "claude-sonnet-4-6": "claude-sonnet-5-6",
    "gpt-5.5": "gpt-6.2-sol",
}
_LIKE = {
    r"claude-\w+-5-[56]": "sonnet-5.6",
    r"claude": "sonnet-4.6",
    r"gpt-6": "gpt-6.2",
    r"gpt-5\.6": "gpt-5.6-responses",
    r"gpt-5\.5": "gpt-5.5-responses",
    r"gpt-": "gpt-5.4",
    r"gemini": "gemini",
    r"": "local-responses",
}


class Request(NamedTuple):
    endpoint: Endpoint
    body: dict
    conversation: str = ""
    kind: str = "main"
    headers: dict | None = None


def recordings(newest=False):
    """Each recording's requests, by its name. Empty without the variable."""
    folder = os.environ.get("AGENT_RECORDINGS")
    paths = sorted(Path(folder).glob("*.jsonl.xz")) if folder else []
    return {path.name.removesuffix(".jsonl.xz"): list(_read(path, newest)) for path in paths}


def _read(path, newest):
    with lzma.open(path, "rt") as lines:
        for row in map(json.loads, lines):
            body = row["body"]
            if newest and body.get("model") in NEWEST:
                body["model"] = NEWEST[body["model"]]
            model = body.get("model") or re.search(r"/models?/([^/:]+)", row["endpoint"])[1]
            like = next(name for pattern, name in _LIKE.items() if re.search(pattern, model))
            endpoint = Endpoint(row["api"], row["endpoint"], model, ENDPOINTS[like].terms)
            yield Request(
                endpoint, body, row["conversation"], row.get("kind"), row.get("headers", {})
            )
