"""Starts the adapter. The installer puts this file at each hook point that may come first."""

from typing import Any

from helpers.extension import Extension  # type: ignore[import-not-found]
from usr.plugins.rcd.loader import adapter  # type: ignore[import-not-found]


class StartRcd(Extension):  # type: ignore[misc]
    def execute(self, **_: Any) -> None:
        if rcd := adapter():
            rcd.sync()
