"""The asyncio client's methods."""

from rcd_client.awaiting import AwaitingCore, awaited
from rcd_client.calls import admin


class AsyncClient(AwaitingCore):
    """Has the methods of `Client`, awaited. One instance may serve several event loops."""

    # Files

    # Tokens

    # Sessions

    # The daemon
    status = awaited(admin.status)
    clear = awaited(admin.clear)
