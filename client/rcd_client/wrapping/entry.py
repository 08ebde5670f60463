"""The clients' `wrap`. All else is imported when it is first called."""

from collections.abc import Callable
from typing import Any, Protocol, TypeVar

Sdk = TypeVar("Sdk")


class _HasSessions(Protocol):
    @property
    def session(self) -> Callable[..., Any]: ...


def wrap(client: _HasSessions, sdk: Sdk, /, **options: Any) -> Sdk:
    """A copy of a provider's client for all conversations. `options` are those of `session`.

    A request belongs to the enclosing `conversation`, or else to the history that it continues.
    """
    wrapped: Sdk = client.session(None, **options).wrap(sdk)
    return wrapped
