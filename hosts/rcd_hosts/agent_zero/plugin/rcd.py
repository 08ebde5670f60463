"""The `rcd` command, from the plugin's own copy. Run it with Agent Zero's Python."""

import os
import runpy
import sys

if __name__ == "__main__":
    library = os.path.join(os.path.dirname(os.path.abspath(__file__)), "lib")
    sys.path.insert(0, library)
    # For the processes that a command starts, such as a daemon.
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [library, os.getenv("PYTHONPATH")]))
    runpy.run_module("rcd_daemon", run_name="__main__")  # as `python -m rcd_daemon` does
