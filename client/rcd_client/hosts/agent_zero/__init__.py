"""The Agent Zero adapter. The plugin's files call `sync` and `stop`; see docs/agent-zero.md.

This package is outside `usr.plugins`, so it outlives Agent Zero's purges of plugin modules.
"""

from rcd_client.hosts.agent_zero.lifecycle import stop, sync

__all__ = ["stop", "sync"]
