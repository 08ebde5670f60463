"""The line that `rcd run` ends with."""

from contextlib import suppress
from typing import TYPE_CHECKING

from rcd_client import BadRequest, Client, RcdError
from rcd_client.money_words import counted, dollars, is_unpriced, verdict
from rcd_hosts.run.launch import Launch

if TYPE_CHECKING:
    from rcd_hosts.proxy.server import Proxy

_GUESS = "the command made no model call, or made them in a way that `rcd run` does not reach"


def closing_line(proxy: "Proxy", launch: Launch, started: float, *, observed: bool) -> str:
    if not proxy.requests:
        return f"no request came through: {'; '.join(dict.fromkeys(launch.left_alone)) or _GUESS}"
    if not proxy.model_calls:
        return f"{counted(proxy.requests, 'request')} came through, but none that rcd can change"
    calls = counted(proxy.model_calls, "model call")
    if not proxy.sessions:
        return f"{calls} went as written, without a session; `rcd doctor` may tell why"
    try:
        with Client(autostart=False, timeout=10) as rcd:
            saving = _saving(rcd, proxy, started)
    except RcdError:
        saving = "the daemon did not give their figures"
    return f"{calls}{', observed only' if observed else ''}; {saving}"


def _saving(rcd: Client, proxy: "Proxy", started: float) -> str:
    with suppress(BadRequest):  # the daemon's Python has no table of prices
        total = rcd.report(started, sessions=sorted(proxy.sessions))["total"]
        # The books are kept by the half hour, in which a conversation may have had an earlier run.
        earlier = ", with the conversation's earlier calls" * (total["turns"] > proxy.model_calls)
        if not is_unpriced(total):
            return f"about {dollars(total['spent'])} spent{earlier}. {verdict(total)}"
    rows = [row for row in rcd.list_sessions() if row["session"] in proxy.sessions]
    spent, bare = (
        sum(row[key] for row in rows) for key in ("input_cost", "input_cost_without_rcd")
    )
    share = spent / bare if bare else 1
    return f"no price is known, but input cost {share:.0%} of what it would without rcd"
