"""The `rcd` command, from the plugin's own copy. Run it with Agent Zero's Python."""

import asyncio
import importlib.util
import os
import runpy
import sys

if __name__ == "__main__":
    sys.path.insert(0, os.path.join(os.path.dirname(os.path.abspath(__file__)), "lib"))
    if not importlib.util.find_spec("uvloop"):  # a build of it fits only one version of Python
        sys.modules["uvloop"] = asyncio
    runpy.run_module("rcd_daemon", run_name="__main__")  # as `python -m rcd_daemon` does
