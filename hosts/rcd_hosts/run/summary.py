"""The line that `rcd run` ends with."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from rcd_client import Client, RcdError
from rcd_hosts.run.launch import Launch

if TYPE_CHECKING:
    from rcd_hosts.proxy.server import Proxy

_GUESS = "the command made no model call, or made them in a way that `rcd run` does not reach"


def closing_line(proxy: "Proxy", launch: Launch, started: float, *, observed: bool) -> str:
    if not proxy.requests:
        return f"no request came through: {'; '.join(dict.fromkeys(launch.left_alone)) or _GUESS}"
    if not proxy.model_calls:
        return f"{_counted(proxy.requests, 'request')} came through, but none that rcd can change"
    calls = _counted(proxy.model_calls, "model call")
    if not proxy.sessions:
        return f"{calls} went as written, without a session; `rcd doctor` may tell why"
    try:
        with Client(autostart=False, timeout=2) as rcd:
            saving = _saving(rcd, proxy.sessions, started)
    except RcdError:
        saving = "the daemon did not give their figures"
    return f"{calls}{', observed only' if observed else ''}; {saving}"


def _saving(rcd: Client, sessions: Iterable[str], started: float) -> str:
    """Of this run alone, since a conversation may have been resumed."""
    turns = [
        turn
        for name in sessions
        for turn in rcd.session(name).stats()["per_turn"]
        if turn["time"] >= started and turn["hit_rate"] is not None
    ]
    read, total = (sum(turn[key] for turn in turns) for key in ("cache_read", "prompt_tokens"))
    if not total:
        return "the provider reported no cache usage"
    return f"{read:,} of {total:,} input tokens ({read / total:.0%}) were read from the cache"


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
