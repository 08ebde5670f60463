"""What users hold: clients and sessions, whose only public attributes are the documented ones."""

import os
from collections.abc import Callable, Generator, Sequence
from functools import update_wrapper
from typing import TYPE_CHECKING, Any, Generic, TypeVar, get_args, get_origin

from rcd_client.core import Core
from rcd_protocol import limits

if TYPE_CHECKING:
    from inspect import Signature

Target = TypeVar("Target")
AnyCore = TypeVar("AnyCore", bound=Core)


class Facade(Generic[Target, AnyCore]):
    """Each method passes `_target` to a call, and has `_core` perform the call's steps."""

    _target: Target
    _core: AnyCore


class ClientBase(Facade[Core, AnyCore]):
    _core_class: type[AnyCore]

    def __init__(
        self,
        socket: str | os.PathLike[str] | None = None,
        *,
        timeout: float = 10.0,
        autostart: bool | None = None,
        command: Sequence[str] | None = None,
        max_bytes: int = 64 * limits.MEBIBYTE,
    ) -> None:
        """Nothing connects until the first call.

        `timeout` is the deadline of one whole call, in seconds. `command` runs the `rcd` program,
        where it is not installed in this Python. `max_bytes` bounds the local copies of results.
        """
        self._target = self._core = self._core_class(socket, timeout, autostart, command, max_bytes)

    @property
    def socket_path(self) -> str:
        return self._core.socket_path

    @property
    def timeout(self) -> float:
        return self._core.timeout

    @timeout.setter
    def timeout(self, seconds: float) -> None:
        self._core.timeout = seconds


def described(method: Callable[..., Any], call: Callable[..., Any]) -> Callable[..., Any]:
    """Give a method its call's name, text and parameters, and the type that it really returns."""
    update_wrapper(method, call)
    _, *parameters, (_, returned) = call.__annotations__.items()
    method.__annotations__ = dict(parameters) | {"return": _result_type(returned)}
    vars(method)["__wrapped__"] = _LazySignature(call, method.__annotations__["return"])
    return method


def _result_type(returned: Any) -> Any:
    """`T`, from `Steps[T]` or `Steps[T] | T`."""
    for option in (returned, *get_args(returned)):
        if get_origin(option) is Generator:
            result = get_args(option)[-1]
            return None if result is type(None) else result
    return returned


class _LazySignature:
    """`inspect` finds this behind a method. It is slow to import, so only its users pay for it."""

    def __init__(self, call: Callable[..., Any], result_type: Any) -> None:
        self.__wrapped__ = call
        self._result_type = result_type

    @property
    def __signature__(self) -> "Signature":
        from inspect import Parameter, Signature, signature

        target, *parameters = signature(self.__wrapped__).parameters.values()
        return Signature(
            [Parameter("self", target.kind), *parameters], return_annotation=self._result_type
        )
