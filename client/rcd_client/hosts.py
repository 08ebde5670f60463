"""Tells an Agent Zero plugin of release 0.1.0, which looks for its adapter here, what to do.

Without this file, a leftover `hosts/` folder would import as an empty package, and that plugin
would crash Agent Zero.
"""

raise ImportError("rcd was upgraded; run `rcd install agent-zero` again, and restart Agent Zero")
