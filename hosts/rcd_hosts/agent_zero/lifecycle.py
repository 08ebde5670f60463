"""Putting the patches in while the plugin is enabled, and taking them out when it is not.

The plugin's files call `sync` and `stop`. This module is outside `usr.plugins`, so it outlives
Agent Zero's purges of plugin modules.
"""

import os
import shutil
import sys
import threading
from functools import cache, wraps
from importlib import import_module
from typing import Any

from rcd_client import Client
from rcd_hosts.agent_zero.host import Host
from rcd_hosts.agent_zero.link import Link
from rcd_hosts.agent_zero.parts import PARTS
from rcd_protocol import location

NAME = "rcd"

# Agent Zero keeps its API keys in the environment, so a daemon that it starts gets only these.
_DAEMON_VARIABLES = ("RCD_", "XDG_", "TIKTOKEN_CACHE_DIR=", "HOME=", "PATH=", "LANG=", "LC_")
# Its file history leaves out folders of this name.
_STATE = "usr/.cache/rcd"
_TIMEOUT_SECONDS = 5

_lock = threading.RLock()
_host: Host | None = None


def sync(afresh: bool = False) -> None:
    """Start or stop, whichever the plugin's toggle asks for."""
    with _lock:
        try:
            plugins = import_module("helpers.plugins")
            folder = NAME in plugins.get_enabled_plugins(None) and plugins.find_plugin_dir(NAME)
            if afresh or not folder:
                stop()
            if folder and not _host:
                _start(plugins, folder)
        except Exception as error:  # it would end Agent Zero's start, or its loop
            stop()
            _warn_once(f"the plugin is off, since it does not fit this Agent Zero: {error!r}")


def _start(plugins: Any, folder: str) -> None:
    global _host
    root = import_module("helpers.files").get_base_dir()
    client = Client(command=_daemon_command(root, folder), timeout=_TIMEOUT_SECONDS)
    _host = Host(root, Link(client, root, _warn), _warn_once)
    _follow_plugin_changes(_host, plugins)
    _host.apply(PARTS)
    _host.link.start()


def stop() -> None:
    """Give Agent Zero its own functions back."""
    global _host
    with _lock:
        if _host:
            _host.restore()
            _host = None


def _follow_plugin_changes(host: Host, plugins: Any) -> None:
    """A disabled plugin's extensions are not called, so it takes a patch to hear of that."""
    stock = plugins.after_plugin_change

    @wraps(stock)
    def after_plugin_change(*args: Any, **kwargs: Any) -> Any:
        try:
            return stock(*args, **kwargs)
        finally:
            sync(afresh=True)  # patched modules may have been purged

    host.replace(plugins, "after_plugin_change", after_plugin_change)


def _daemon_command(root: str, folder: str) -> list[str]:
    kept = [
        item for item in map("=".join, os.environ.items()) if item.startswith(_DAEMON_VARIABLES)
    ]
    if import_module("helpers.runtime").is_dockerized():  # only usr/ outlives the container
        kept.insert(0, f"RCD_STATE_DIR={os.path.join(root, _STATE)}")
    installed = shutil.which("rcd")
    program = [installed] if installed else [sys.executable, os.path.join(folder, "rcd.py")]
    return ["env", "-i", *kept, f"RCD_SOCKET={location.socket_path()}", *program]


def _warn(message: str) -> None:
    import_module("helpers.print_style").PrintStyle.warning(f"rcd: {message}")


_warn_once = cache(_warn)
