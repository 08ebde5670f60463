"""Where a report begins."""

import re
from datetime import datetime

from rcd_protocol.errors import BadRequest

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


def start_of(since: str | float, now: float) -> float:
    if not isinstance(since, str):
        seconds = since
    elif (text := since.strip()).lower() == "all":
        return 0
    elif span := re.fullmatch(r"([0-9]*\.?[0-9]+) ?([smhdw])", text.lower()):
        seconds = float(span[1]) * _SECONDS[span[2]]
    else:
        try:
            return max(datetime.fromisoformat(text).timestamp(), 0)
        except (ValueError, OverflowError):
            seconds = -1
    if not seconds >= 0:
        raise BadRequest(
            f"since takes a time such as 12h or 7d, a date such as 2027-01-31, or all, "
            f"and got {since!r:.80}"
        )
    return max(now - seconds, 0)
