"""A report's figures in words, for the terminal and the page alike."""

import time
from collections.abc import Iterator
from typing import Any

from rcd_client.money_words import Group, counted, dollars, is_unpriced, saved, verdict

NOTHING = "No turns in this time. A turn is a request that went through a session."
ESTIMATES = "All figures are estimates, from reported usage and list prices."
CAUSES = {
    "system": "The system prompt changed",
    "tools": "The tools changed",
    "history": "The history was rewritten or trimmed",
    "settings": "The request's settings changed",
    "no_breakpoint": "No cache marker covered the messages",
    "unshared": "A conversation's own text hid shared text",
    "update": "rcd took back text that was replaced",
    "cold": "A conversation's first request",
    "handoff": "Another agent took over",
    "compaction": "The history was compacted",
    "branch": "The conversation branched",
    "model": "The model was switched",
    "idle": "The cache expired in a pause",
    "below_minimum": "Too short for the provider to cache",
    "skipped": "rcd passed the request through",
    "provider": "The provider lost the cache",
}


def period(report: dict[str, Any]) -> str:
    since = report["since"]
    return time.strftime("Since %Y-%m-%d %H:%M", time.localtime(since)) if since else "All time"


def summary(total: Group) -> str:
    turns = counted(total["turns"], "turn")
    if is_unpriced(total):
        return f"{turns} used {total['unpriced_tokens']:,} tokens, at no known price."
    return f"{turns} cost {dollars(total['spent'])}. {verdict(total)}"


def caveats(report: dict[str, Any]) -> Iterator[str]:
    """What the figures in dollars leave out."""
    total = report["total"]
    if models := report["unpriced_models"]:
        names = ", ".join(name or "(no model)" for name in models[:10]) + ", ..." * (
            len(models) > 10
        )
        yield f"No price is known for {names}. Add a [[prices]] table to config.toml."
    if count := total["turns_without_usage"]:
        yield f"{counted(count, 'turn')} had no usage recorded, so tokens are guessed from size."
    if count := total["turns_without_output"]:
        yield f"{counted(count, 'turn')} reported no output tokens, so only the input is priced."


def titles(report: dict[str, Any]) -> list[str]:
    unpriced = ["Unpriced"] * bool(report["total"]["unpriced_turns"])
    would_save = ["Would save"] * _has_observed(report["total"])
    return ["Turns", "Spent", "Without rcd", "Saved", *would_save, "Avoidable", *unpriced]


def cells(group: Group, report: dict[str, Any]) -> list[str]:
    """A group's name, and then its figures, under `titles`."""
    only_observed = group["observed_turns"] == group["turns"]
    money = [dollars(group["spent"]), dollars(group["without_rcd"])]
    money.append("" if only_observed else dollars(saved(group)))
    if _has_observed(report["total"]):
        money.append(dollars(group["would_save"]) * _has_observed(group))
    money.append(dollars(group["avoidable"]))
    if is_unpriced(group):
        money = ["unknown", *[""] * (len(money) - 1)]
    rest = f"{counted(group['unpriced_turns'], 'turn')}, {group['unpriced_tokens']:,} tokens"
    unpriced = [rest * bool(group["unpriced_turns"])] * bool(report["total"]["unpriced_turns"])
    return [group["name"] + " (observed)" * only_observed, f"{group['turns']:,}", *money, *unpriced]


def _has_observed(group: Group) -> bool:
    """Of the turns that rcd 0.2.0 observed, only the saving is known."""
    return bool(group["observed_turns"] or group["would_save"])


def cause_cells(cause: dict[str, Any]) -> list[str]:
    """Its words, its tokens, its cost, and how much of that is avoidable."""
    cost = dollars(cause["cost"]) if cause["cost"] else "unknown"
    part = cause["avoidable_cost"]
    avoidable = dollars(part) if part else "yes" * cause["avoidable"]
    return [CAUSES[cause["cause"]], f"{cause['tokens']:,}", cost, avoidable]


def saving(piece: dict[str, Any]) -> str:
    """What a piece of advice promises. Without a price, that is in plain input tokens."""
    money, tokens = piece["saves"], piece["saves_tokens"]
    amounts = [dollars(money)] * bool(money) + [f"{tokens:,} tokens"] * bool(tokens)
    return " and ".join(amounts)
