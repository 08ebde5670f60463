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
from rcd_client.steps import Run, Steps
from rcd_protocol.plan import Plan, Variables


class Companion(NamedTuple):
    """A `.py` file named like a template. The host runs it, to get variables for that template."""

    path: str
    template: str
    dirs: list[str]


RunCompanion = Callable[[Companion], Any]

_NOTHING: dict[str, Any] = {}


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
    if syntax is None:
        key: Key = ("render", name, dirs, base, companion is not None, keep_bom)
    elif companion or keep_bom:
        raise rendering.not_with_jinja("companion and keep_bom")
    else:
        key = (rendering.TEMPLATE, name, dirs, base, syntax, strict, None, ())  # a JinjaSource
    return _fill(core, key, variables, strict, companion)  # type: ignore[no-any-return]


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
    return _fill(core, key, variables, strict, companion)


def _fill(
    core: Core,
    key: tuple[Any, ...],
    variables: Variables | None,
    strict: bool,
    companion: RunCompanion | None,
) -> Any:
    if type(variables) is not dict:
        variables = _NOTHING if variables is None else checked_variables(variables)
    fence = core.fence
    try:
        copy = fence.latest.get(key[1])
        if (copy is None or copy.key != key) and (copy := fence.copies.get(key)):
            fence.latest[key[1]] = copy
    except TypeError:  # an argument of the wrong type, which the slow path will name
        copy = None
    if key[0] == rendering.TEMPLATE:
        if copy and not copy.error and copy.value.is_complete and fence.vouches_for(copy):
            return copy.value.render(key[1], variables)
        return core.settle(rendering.render(core, JinjaSource(*key), variables))
    # Only the last plan needs the fence: its key says which observations it was made for.
    while copy and (plan := copy.value) and not plan.companions:
        if not plan.reads:
            if fence.vouches_for(copy):
                return plan.fill(variables, _NOTHING, strict)
            break
        copy.used = True
        copy = fence.copies.get((key, plan.label, plan.observe(variables, _NOTHING)))
    return core.settle(_fetch_and_fill(core, key, variables, strict, companion))


def _fetch_and_fill(
    core: Core,
    key: tuple[Any, ...],
    variables: Variables,
    strict: bool,
    companion: RunCompanion | None,
) -> Steps[Any]:
    call, name, dirs, base, has_companion, keep_bom = key
    paths = Paths(base)
    args = {
        "name": name.__fspath__() if hasattr(name, "__fspath__") else name,
        "dirs": paths.many("dirs", dirs),
        "base": paths.base,
        "parsing": call == "parse",
        "keep_bom": keep_bom,
        "companions": has_companion,
    }
    scopes: dict[str, Variables] = {}
    step_key: Key = key
    while True:
        plan: Plan = yield from lease(core, step_key, "plan", args, paths.cwd, Plan)
        if companion:
            yield from run_companions(companion, plan.companions, scopes)
        if not plan.reads:
            if plan.warning and not strict:
                warnings.warn(plan.warning, SyntaxWarning, stacklevel=1)
            return plan.fill(variables, scopes, strict)
        seen = plan.observe(variables, scopes)
        step_key = (key, plan.label, seen)
        args["inputs"] = list(map(list, plan.inputs(seen)))


def run_companions(
    run: RunCompanion, wanted: dict[str, Any], scopes: dict[str, Variables]
) -> Steps[None]:
    for scope, (path, template, dirs) in wanted.items():
        if scope not in scopes:
            given = yield Run(partial(run, Companion(path, template, list(dirs))))
            scopes[scope] = checked_variables(given)
