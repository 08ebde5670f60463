"""Dollars a token: from the config file, or else from the table that genai-prices ships."""

import re
from datetime import UTC, datetime
from functools import cache
from typing import Any

from rcd_daemon.config import Config
from rcd_daemon.extras import how_to_install
from rcd_protocol.errors import BadRequest

from .. import profiles
from .columns import Line

_MILLION = 1_000_000
_FIELDS = {
    "input": "input_mtok",
    "output": "output_mtok",
    "read": "cache_read_mtok",
    "write": "cache_write_mtok",
    "long_write": "cache_write_1h_mtok",
}
# Only their makers run these, so behind a gateway they cost what they cost there. Any other model
# on an unknown server may be running on the user's own machine.
_HOSTED = re.compile(r"claude|gemini|grok|gpt-(?!oss)|^o\d")

Rates = tuple[float, ...]  # in the order of the fields of `Tokens`


class Prices:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._sources: dict[Line, Any] = {}
        self._rates: dict[tuple[Line, int], Rates | None] = {}

    def rates(self, line: Line, time: float) -> Rates | None:
        """None for a model without a price."""
        if line not in self._sources:
            self._sources[line] = self._declared(line) or _listed(line.endpoint, line.model)
        if (listed := self._sources[line]) is None:
            return None
        if not isinstance(listed, dict):
            listed = listed.get_prices(_moment(time))
        if (key := (line, id(listed))) not in self._rates:
            self._rates[key] = self._completed(line, listed)
        return self._rates[key]

    def _declared(self, line: Line) -> Any:
        declarations = reversed(self._config.prices)
        return next((d.facts for d in declarations if d.covers(line.endpoint, line.model)), None)

    def _completed(self, line: Line, listed: Any) -> Rates | None:
        profile = profiles.find(
            line.api, line.endpoint, line.model, declared=self._config.endpoints
        )
        if isinstance(listed, dict):
            given = listed
            read, write = given["input"] * profile.read, given["input"] * profile.write
        else:
            fields = ((name, getattr(listed, field)) for name, field in _FIELDS.items())
            given = {
                name: _in_tier(price, line.tier) for name, price in fields if price is not None
            }
            if not {"input", "output"} <= given.keys():
                return None
            read = write = given["input"]  # it lists a cache's prices wherever they differ
        write = given.get("write", write)
        long_write = given.get("long_write", max(write, given["input"] * profile.long_write))
        rates = given["input"], given.get("read", read), write, long_write, given["output"]
        return tuple(rate / _MILLION for rate in rates)


@cache
def _moment(time: float) -> datetime:
    return datetime.fromtimestamp(time, UTC)


def _in_tier(price: Any, tier: int) -> float:
    if hasattr(price, "tiers"):
        price = next((t.price for t in reversed(price.tiers) if t.start <= tier), price.base)
    return float(price)


@cache
def _listed(endpoint: str, model: str) -> Any:
    try:
        from genai_prices.data_snapshot import get_snapshot
    except ImportError:
        raise BadRequest(
            f"for a report the daemon needs genai-prices; {how_to_install('report')}"
        ) from None
    name = model.lower().rpartition("/")[2]
    ways: list[tuple[str, str | None]] = [(model, f"https://{endpoint}")]
    if _HOSTED.search(name):
        ways.append((name, None))
    for reference, url in ways:
        try:
            return get_snapshot().find_provider_model(reference, None, None, url)[1]
        except LookupError:
            continue
    return None
