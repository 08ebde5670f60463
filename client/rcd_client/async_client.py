"""The asyncio client's methods."""

from rcd_client.awaiting import AwaitingCore, awaited
from rcd_client.calls import admin, tokens


class AsyncClient(AwaitingCore):
    """Has the methods of `Client`, awaited. One instance may serve several event loops."""

    # Files

    # Tokens
    count_tokens = awaited(tokens.count_tokens)
    count_tokens_batch = awaited(tokens.count_tokens_batch)

    # Sessions

    # The daemon
    status = awaited(admin.status)
    clear = awaited(admin.clear)
