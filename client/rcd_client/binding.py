"""Making a client's method from a call.

The method is compiled with the call's own parameters, as a dataclass's `__init__` is. Passing on
`*args` and `**kwargs` would add a fifteenth to a warm call.
"""

from collections.abc import Callable, Generator
from types import GeneratorType
from typing import Any, get_args, get_origin

# On one line, since a traceback shows it as the line that defines the call.
_METHOD = (
    "{define} {name}(self, {parameters}): _result = _call(self._target, {arguments}); "
    "return {wait} self._core.drive(_result) if _type(_result) is _Steps else _result"
)
_TAKES_ANY_POSITIONAL, _TAKES_ANY_KEYWORD = 0x04, 0x08  # as in `inspect`, which is slow to import


def method_of(call: Callable[..., Any], is_async: bool) -> Callable[..., Any]:
    """It has its call's name, text and parameters, and the type that it really returns."""
    code = call.__code__
    assert not code.co_flags & _TAKES_ANY_POSITIONAL, "a call names its positional parameters"
    _, *positional = code.co_varnames[: code.co_argcount]
    keywords = code.co_varnames[code.co_argcount :][: code.co_kwonlyargcount]
    rest = []
    if code.co_flags & _TAKES_ANY_KEYWORD:
        rest.append("**" + code.co_varnames[code.co_argcount + code.co_kwonlyargcount])
    source = _METHOD.format(
        define="async def" if is_async else "def",
        name=call.__name__,
        parameters=", ".join([*positional, *(("*", *keywords) if keywords else ()), *rest]),
        arguments=", ".join([*positional, *(f"{name}={name}" for name in keywords), *rest]),
        wait="await" if is_async else "",
    )
    names: dict[str, Any] = {"_call": call, "_type": type, "_Steps": GeneratorType}
    exec(source, names)
    method: Callable[..., Any] = names[call.__name__]
    method.__code__ = method.__code__.replace(
        co_filename=code.co_filename, co_firstlineno=code.co_firstlineno
    )
    method.__module__, method.__doc__ = call.__module__, call.__doc__
    method.__defaults__, method.__kwdefaults__ = call.__defaults__, call.__kwdefaults__
    _, *parameters, (_, returned) = call.__annotations__.items()
    method.__annotations__ = dict(parameters) | {"return": _result_type(returned)}
    return method


def _result_type(returned: Any) -> Any:
    """`T`, from `Steps[T]` or `Steps[T] | T`."""
    for option in (returned, *get_args(returned)):
        if get_origin(option) is Generator:
            result = get_args(option)[-1]
            return None if result is type(None) else result
    return returned
