"""Amounts in words, for `rcd report` and the last line of `rcd run`."""

from typing import Any

Group = dict[str, Any]


def dollars(amount: float) -> str:
    """An amount below ten cents keeps four places, so that it does not pass for nothing."""
    if 0 < abs(amount) < 0.00005:
        return "<$0.0001" if amount > 0 else "-<$0.0001"
    places = 4 if 0 < abs(amount) < 0.1 else 2
    return f"{'-' * (amount < 0)}${abs(amount):,.{places}f}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def is_unpriced(group: Group) -> bool:
    return bool(group["unpriced_turns"]) and not group["spent"]


def saved(group: Group) -> float:
    return round(float(group["without_rcd"] - group["spent"]), 9) + 0.0


def verdict(total: Group) -> str:
    """What rcd saved or lost."""
    said = []
    if gain := saved(total):
        of = " of the turns that it could change" if total.get("observed_turns") else ""
        bare = total["without_rcd"] - total.get("observed_spent", 0)
        share = f" ({abs(gain) / bare:.0%}{of})" if bare else ""
        amount = f"{dollars(abs(gain))}{share}"
        said += [f"rcd saved {amount}." if gain > 0 else f"rcd cost {amount} more than it saved."]
    elif not total["would_save"]:
        said += ["rcd saved nothing."]
    if would := total["would_save"]:
        verb = "saved" if would > 0 else "lost"
        said += [f"Where it only observed, rcd would have {verb} {dollars(abs(would))}."]
    return " ".join(said)
