"""Optional libraries, which the daemon loads from its own Python and not from its caller's."""

import shlex
import sys


def how_to_install(extra: str) -> str:
    return f"run `{shlex.quote(sys.executable)} -m pip install 'runtime-cache-daemon[{extra}]'`"
