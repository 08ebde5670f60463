"""Opens the store that the settings name. Nothing is touched until its first call."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING

from rcd_daemon.config import Config
from rcd_daemon.extras import how_to_install
from rcd_protocol.errors import StorageError

from .contract import Store
from .sqlite import SqliteStore

if TYPE_CHECKING:
    from .valkey import ValkeyStore

Waiting = Callable[[], AbstractContextManager[object]]


def open_store(
    directory: str, config: Config, clock: Callable[[], float], waiting: Waiting = nullcontext
) -> Store:
    """A remote store enters `waiting` for each round trip."""
    if config.store.url:
        return open_server(config, clock, waiting)
    return SqliteStore(directory, config.sessions, clock)


def open_server(
    config: Config, clock: Callable[[], float], waiting: Waiting = nullcontext
) -> "ValkeyStore":
    try:
        from .valkey import ValkeyStore
    except ModuleNotFoundError:
        raise StorageError(
            f"{config.store.address} needs the valkey library; {how_to_install('valkey')}"
        ) from None
    return ValkeyStore(config, clock, waiting)
