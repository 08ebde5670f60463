"""The connection to a Valkey or Redis server. An outage costs its callers one deadline."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from valkey import Valkey, exceptions

from rcd_daemon.config import StoreConfig
from rcd_protocol.errors import StorageError

_FIRST_PAUSE, _LONGEST_PAUSE = 0.01, 1  # seconds between two looks at a server that is away
# A former primary keeps its connections, while its name has gone over to the new one.
_OUTAGES = (exceptions.ConnectionError, exceptions.TimeoutError, exceptions.ReadOnlyError, OSError)


class ServerLink:
    """After a failure, calls fail at once, until a thread has found that `probe` works again."""

    def __init__(
        self,
        config: StoreConfig,
        probe: Callable[[], object],
        waiting: Callable[[], AbstractContextManager[object]],
    ) -> None:
        self.name = config.address
        is_tls = config.url.startswith(("rediss:", "valkeys:"))
        options: dict[str, Any] = {"ssl_check_hostname": True} if is_tls else {}
        self.client: Any = Valkey.from_url(
            config.url, socket_timeout=config.timeout, lib_name=None, lib_version=None, **options
        )
        self._probe, self._waiting = probe, waiting
        self._outage: str | None = None
        self._is_probing = threading.Lock()
        self._closed = threading.Event()

    def close(self) -> None:
        self._closed.set()
        self.client.close()

    @contextmanager
    def asking(self) -> Iterator[None]:
        if outage := self._outage:
            raise StorageError(outage)
        try:
            with self._waiting():
                yield
        except (exceptions.ValkeyError, OSError) as error:
            message = self._describe(error)
            if isinstance(error, _OUTAGES) and self._is_probing.acquire(blocking=False):
                self._outage = message
                threading.Thread(target=self._await_return, daemon=True).start()
            raise StorageError(message) from None

    def _describe(self, error: Exception) -> str:
        cause = str(error).partition(" script: ")[0]
        return f"{self.name}: {cause}"

    def _await_return(self) -> None:
        pause = _FIRST_PAUSE
        while not self._closed.is_set():
            self.client.connection_pool.disconnect(inuse_connections=False)
            try:
                self._probe()
                break
            except _OUTAGES as error:
                self._outage = self._describe(error)
            except exceptions.ValkeyError:  # it answers, and callers can hear that for themselves
                break
            self._closed.wait(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)
        self._outage = None
        self._is_probing.release()
