"""The steps of the calls that take `syntax="jinja"`."""

import marshal
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from rcd_client.arguments import Path, Paths, checked_variables, exact_key, is_plain
from rcd_client.core import Core
from rcd_client.jinja.options import Syntax, jinja_options
from rcd_client.leasing import UNKNOWN, fresh_copy, lease, record
from rcd_client.steps import Steps
from rcd_protocol import messages
from rcd_protocol.errors import BadRequest, LimitExceeded, TemplateError
from rcd_protocol.plan import Variables, join_tools

if TYPE_CHECKING:
    from rcd_client.jinja.library import Library

TEMPLATE, TOOLS = "jinja_template", "jinja_tools"

_KEPT_NAMES = 256  # computed ones for one source, and sources that have any
_KEPT_TEXTS = 8  # of one library


class JinjaSource(NamedTuple):
    """Which files a call renders, and how. It is the key of their library."""

    method: str
    name: str  # of the template, or the tools' pattern
    dirs: tuple[Path, ...]
    base: Path | None
    syntax: Syntax
    strict: bool
    allow: tuple[str, ...] | None = None
    block: tuple[str, ...] = ()


# A call's `variables`, `tool_variables` and `requires`.
Filling = tuple[Variables | None, Mapping[str, Variables] | None, Mapping[str, str] | None]


class _ComputedNames(dict[JinjaSource, tuple[str, ...]]):
    """The templates that only a render could name. The daemon is asked for them from then on."""

    def add(self, source: JinjaSource, name: str) -> None:
        record(UNKNOWN)
        if len(self) > _KEPT_NAMES:
            self.clear()
        if len(names := self.get(source, ())) < _KEPT_NAMES and name not in names:
            self[source] = (*names, name)


class JinjaLayer:
    """What a layer renders. Plain variables are taken as they are now; objects stay live."""

    def __init__(self, source: JinjaSource, filling: Filling) -> None:
        jinja_options(source.syntax)
        variables, tool_variables, requires = filling
        own = {tool: _taken(each) for tool, each in (tool_variables or {}).items()}
        self.source = source
        self.filling = _taken(variables), own, dict(requires or {})
        self.key = exact_key(self.filling) if is_plain(self.filling) else None
        self._last = "", b""  # a text, and the layer that it gave

    def as_text(self, core: Core, packed: bytes) -> Steps[bytes]:
        """The packed layer, with the rendered text added."""
        library = yield from _library(core, self.source)
        if self.key is None:
            text = _render(library, self.source, self.filling)
        elif not (text := library.texts.get(self.key, "")):
            # A template may change its variables, so it gets a copy.
            text = _keep(library, self.key, _render(library, self.source, marshal.loads(self.key)))
        last = self._last
        if text != last[0] or not last[1]:
            last = self._last = text, messages.pack(messages.unpack(packed) | {"text": text})
        return last[1]


def render(core: Core, source: JinjaSource, variables: Variables) -> Steps[str]:
    if isinstance(source.name, os.PathLike):
        source = source._replace(name=os.fspath(source.name))
    return (yield from _library(core, source)).render(source.name, variables)


def tools_prompt(core: Core, source: JinjaSource, filling: Filling) -> Steps[str]:
    library = yield from _library(core, source)
    key = exact_key(filling)
    if key and (text := library.texts.get(key)) is not None:
        return text
    is_keyed = key and is_plain(filling)
    text = _render(library, source, filling)
    return _keep(library, key, text) if key and is_keyed else text


def not_with_jinja(options: str) -> BadRequest:
    return BadRequest(f'{options} cannot be used with syntax="jinja"')


def _taken(variables: Variables | None) -> dict[str, Any]:
    def take(value: Any) -> Any:
        if isinstance(value, Iterator):  # which the first render would use up
            return list(value)
        return marshal.loads(marshal.dumps(value)) if is_plain(value) else value

    return {name: take(value) for name, value in checked_variables(variables).items()}


def _render(library: "Library", source: JinjaSource, filling: Filling) -> str:
    variables, tool_variables, requires = filling
    shared = checked_variables(variables)
    if source.method == TEMPLATE:
        return library.render(source.name, shared)
    texts = []
    for tool, name in library.tools.items():
        own = {**shared, **checked_variables((tool_variables or {}).get(tool))}
        if not (requires and tool in requires) or own.get(requires[tool]):
            texts.append(library.render(name, own))
    return join_tools(texts)


def _keep(library: "Library", key: bytes, text: str) -> str:
    if library.is_repeatable:
        if len(library.texts) >= _KEPT_TEXTS:
            library.texts.clear()
        library.texts[key] = text
    return text


def _library(core: Core, source: JinjaSource) -> Steps["Library"]:
    computed, more = core.state(_ComputedNames), None
    with suppress(TypeError):  # an argument of the wrong type, which is named below
        more = computed.get(source)
    key = (*source, more) if more else tuple(source)  # a plain tuple compares faster
    if copy := fresh_copy(core, key):
        return copy.value  # type: ignore[no-any-return]
    options = jinja_options(source.syntax)
    try:
        from rcd_client.jinja.library import Library
    except ModuleNotFoundError as error:
        raise TemplateError(
            f"syntax=\"jinja\" needs {error.name}: pip install 'runtime-cache-daemon[jinja]'"
        ) from None
    paths = Paths(source.base)
    args: dict[str, Any] = {"dirs": paths.many("dirs", source.dirs)}
    if source.method == TEMPLATE:
        args["name"] = source.name
    else:
        allow = None if source.allow is None else list(source.allow)
        args |= {"pattern": source.name, "allow": allow, "block": list(source.block)}
    build = partial(
        Library,
        dirs=args["dirs"],
        options=options,
        strict=bool(source.strict),
        on_unlisted=partial(computed.add, source),
    )
    if more:
        try:
            args["more"] = list(more)
            return (yield from lease(core, key, source.method, args, paths.cwd, build))  # type: ignore[no-any-return]
        except LimitExceeded:  # by all of them together, which no one render may need
            computed.pop(source, None)
            del args["more"]
    return (yield from lease(core, tuple(source), source.method, args, paths.cwd, build))  # type: ignore[no-any-return]
