"""Rendering templates. The daemon supplies a plan, and the values are filled in here."""

import warnings
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

from rcd_client.arguments import Path, Paths, as_key, checked_variables
from rcd_client.core import Core
from rcd_client.fence import Key
from rcd_client.jinja import rendering
from rcd_client.jinja.options import Syntax
from rcd_client.jinja.rendering import JinjaSource
from rcd_client.leasing import lease
from rcd_client.steps import Callback, Steps
from rcd_protocol.plan import Plan, Variables


class Companion(NamedTuple):
    """A `.py` file named like a template. The host runs it, to get variables for that template."""

    path: str
    template: str
    dirs: list[str]


RunCompanion = Callable[[Companion], Any]

_NO_SCOPES: dict[str, Variables] = {}


class _TemplateKey(NamedTuple):
    """Which plan a call needs. A warm call uses the equal plain tuple, which is quicker to make."""

    call: str
    name: str
    dirs: tuple[Path, ...]
    base: Path | None
    has_companion: bool
    keep_bom: bool


def render(
    core: Core,
    name: str,
    dirs: Iterable[Path],
    variables: Variables | None = None,
    *,
    base: Path | None = None,
    strict: bool = False,
    companion: RunCompanion | None = None,
    keep_bom: bool = False,
    syntax: Syntax = None,
) -> Steps[str] | str:
    """The template from the first of `dirs` that has it, filled in.

    Relative `dirs`, and a folder in a name, resolve against `base` if it is given. With `strict`,
    an unfilled placeholder is an error. `companion` returns a companion's variables.
    `keep_bom` leaves a file's byte-order mark in the text, as Agent Zero does. The language
    is Agent Zero's, unless `syntax` is "jinja" or a `Jinja`.
    """
    dirs = tuple(dirs) if type(dirs) is list else as_key("dirs", dirs)
    if type(variables) is not dict:
        variables = checked_variables(variables)
    if syntax is None:
        key = ("render", name, dirs, base, companion is not None, keep_bom)
        return _fill(core, key, variables, strict, companion)  # type: ignore[no-any-return]
    if companion or keep_bom:
        raise rendering.not_with_jinja("companion and keep_bom")
    source = (rendering.TEMPLATE, name, dirs, base, syntax, strict, None, ())
    try:
        copy = core.fence.copies.get(source)
    except TypeError:  # an argument of the wrong type, which the slow path will name
        copy = None
    if copy and not copy.error and copy.value.is_complete and core.fence.vouches_for(copy):
        return copy.value.render(name, variables)  # type: ignore[no-any-return]
    return rendering.render(core, JinjaSource(*source), variables)


def parse(
    core: Core,
    name: str,
    dirs: Iterable[Path],
    variables: Variables | None = None,
    *,
    base: Path | None = None,
    strict: bool = False,
    companion: RunCompanion | None = None,
    keep_bom: bool = False,
) -> Any:
    """Like `render`, without conditions or code fences. One JSON fence gives its object."""
    key = ("parse", name, as_key("dirs", dirs), base, companion is not None, keep_bom)
    return _fill(core, key, checked_variables(variables), strict, companion)


def _fill(
    core: Core, key: Key, variables: Variables, strict: bool, companion: RunCompanion | None
) -> Any:
    fence = core.fence
    try:
        copy = fence.copies.get(key)
    except TypeError:  # an argument of the wrong type, which the slow path will name
        copy = None
    # A plan that reads variables only leads to the next. The last one alone needs the fence, since
    # it is stored under what was read on the way to it.
    while copy and (plan := copy.value) and not plan.companions:
        if not plan.reads:
            if fence.vouches_for(copy):
                return plan.fill(variables, _NO_SCOPES, strict)
            break
        copy.used = True
        copy = fence.copies.get((key, plan.label, plan.observe(variables, _NO_SCOPES)))
    return _fetch_and_fill(core, _TemplateKey._make(key), variables, strict, companion)


def _fetch_and_fill(
    core: Core,
    key: _TemplateKey,
    variables: Variables,
    strict: bool,
    companion: RunCompanion | None,
) -> Steps[Any]:
    paths = Paths(key.base)
    args = {
        "name": key.name.__fspath__() if hasattr(key.name, "__fspath__") else key.name,
        "dirs": paths.many("dirs", key.dirs),
        "base": paths.base,
        "parsing": key.call == "parse",
        "keep_bom": key.keep_bom,
        "companions": key.has_companion,
    }
    scopes: dict[str, Variables] = {}
    stored_as: Key = tuple(key)
    while True:
        plan: Plan = yield from lease(core, stored_as, "plan", args, paths.cwd, Plan)
        if companion:
            yield from run_companions(companion, plan.companions, scopes)
        if not plan.reads:
            if plan.warning and not strict:
                warnings.warn(plan.warning, SyntaxWarning, stacklevel=1)
            return plan.fill(variables, scopes, strict)
        seen = plan.observe(variables, scopes)
        stored_as = (key, plan.label, seen)
        args["inputs"] = list(map(list, plan.inputs(seen)))


def run_companions(
    run: RunCompanion, wanted: dict[str, Any], scopes: dict[str, Variables]
) -> Steps[None]:
    for scope, (path, template, dirs) in wanted.items():
        if scope not in scopes:
            given = yield Callback(partial(run, Companion(path, template, list(dirs))))
            scopes[scope] = checked_variables(given)
