"""The call of the reports area."""

from collections.abc import Collection
from typing import Any, Literal

from rcd_client.core import Core
from rcd_client.steps import Steps, ask


def report(
    core: Core,
    since: str | float = "7d",
    by: Literal["agent", "session", "model", "day"] = "agent",
    *,
    sessions: Collection[str] | None = None,
) -> Steps[dict[str, Any]]:
    """What was spent, what it would have been without rcd, and what to change, in dollars.

    `since` is a number of seconds, a time such as "12h" or "7d", a date, or "all". With
    `sessions`, the report covers only those.
    """
    names = sessions if sessions is None or isinstance(sessions, str) else list(sessions)
    return ask("report", since=since, by=by, sessions=names)
