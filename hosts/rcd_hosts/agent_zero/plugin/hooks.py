"""What Agent Zero's plugin manager calls."""

from usr.plugins.rcd.loader import adapter  # type: ignore[import-not-found]


def install() -> None:
    if rcd := adapter():
        rcd.sync()


def uninstall() -> None:
    if rcd := adapter():
        rcd.stop()
