"""Loads the adapter from the plugin's own copy, and leaves Agent Zero's import path as it was."""

import importlib
import os
import sys
from functools import cache
from typing import Any


@cache
def adapter() -> Any:
    """None where rcd cannot run."""
    # Installed over a running 0.1.0, which stays until a restart. Two adapters would both patch.
    if running := sys.modules.get("rcd_client.hosts.agent_zero"):
        return running
    library = os.path.join(os.path.dirname(__file__), "lib")
    sys.path.append(library)  # last, so that it hides none of Agent Zero's packages
    try:
        return importlib.import_module("rcd_hosts.agent_zero.lifecycle")
    except Exception as error:
        warn = importlib.import_module("helpers.print_style").PrintStyle.warning
        warn(f"rcd: the plugin is off, since it cannot be loaded here (it needs Linux): {error!r}")
        return None
    finally:
        sys.path.remove(library)
