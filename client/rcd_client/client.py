"""The blocking client's methods."""

from rcd_client.blocking import BlockingCore, blocking
from rcd_client.calls import admin, tokens


class Client(BlockingCore):
    """Calls rcd. Connects on first use, and is safe across threads and forks."""

    # Files

    # Tokens
    count_tokens = blocking(tokens.count_tokens)
    count_tokens_batch = blocking(tokens.count_tokens_batch)

    # Sessions

    # The daemon
    status = blocking(admin.status)
    clear = blocking(admin.clear)
