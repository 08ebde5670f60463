"""Daemons that are pushed into their rarer paths."""

import os
import sys

from tests.support.daemon import Daemon

# Long enough for any local file system's clock to tick, and short enough for files to settle.
SETTLING_SECONDS = 0.02

_SETTLING = f"observe._RACY_NANOSECONDS = {SETTLING_SECONDS * 1e9}"
VARIANTS = {
    "inotify": ("", ""),
    "stat": ("inotify = false", ""),
    "stat, settling quickly": ("inotify = false", _SETTLING),
    "few watches": ("max_watches = 12", _SETTLING),
    "little memory": ("max_megabytes = 1", "store._ENTRY_BYTES = 20_000"),
    "all in threads": ("", "graph._LOOP_SECONDS = 0"),
}
_PROGRAM = """
import runpy
from rcd_daemon.cache import graph, observe, store
observe._RACY_NANOSECONDS, store._ENTRY_BYTES, graph._LOOP_SECONDS  # they still exist
{}
{}
runpy.run_module("rcd_daemon", run_name="__main__")
"""


def started(variant, fault=""):
    """A daemon that file permissions apply to, even if it is root's."""
    config, tuning = VARIANTS[variant]
    command = [sys.executable, "-c", _PROGRAM.format(tuning, fault)]
    if os.geteuid() == 0:
        command = ["setpriv", "--bounding-set=-dac_override,-dac_read_search", *command]
    return Daemon(f"[cache]\n{config}").start(command)


def assert_no_error_logged(daemon):
    log = daemon.log.read_text()
    assert " ERROR " not in log, log
