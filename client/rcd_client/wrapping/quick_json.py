"""JSON for requests and replies, which comes out with the values that it went in with.

JavaScript leaves half of a surrogate pair where it cuts text. Only the slower library takes that.
"""

import json
import math
from typing import Any

import msgspec


def loads(data: bytes) -> Any:
    try:
        return msgspec.json.decode(data)
    except (ValueError, msgspec.DecodeError):  # before 0.21, that is no ValueError
        return json.loads(data, parse_float=_finite, parse_constant=_finite)


def dumps(body: Any) -> bytes:
    try:
        return msgspec.json.encode(body)
    except UnicodeEncodeError:
        return json.dumps(body, separators=(",", ":")).encode()


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text} could not be written back")
    return number
