"""Calls about the daemon itself."""

from typing import Any

from rcd_client.core import Core
from rcd_client.steps import Steps, ask


def status(core: Core) -> Steps[dict[str, Any]]:
    """What `rcd status --json` prints."""
    return ask("status")


def clear(core: Core) -> Steps[int]:
    """Drop the daemon's cached file results, and so every client's copies. Returns how many."""
    return ask("clear")
