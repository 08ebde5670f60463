"""Rendering inside the daemon, for a call that sent its variables."""

from collections import Counter
from typing import Any

from rcd_daemon.cache.disk import Disk
from rcd_daemon.formats.request import read_values
from rcd_daemon.templates.compiler import Template, compile_plan
from rcd_protocol import limits, values
from rcd_protocol.errors import BadRequest, LimitExceeded
from rcd_protocol.methods.declaration import MAP
from rcd_protocol.plan import Plan, Variables

SentVariables = dict[str, Any] | bytes | None


class Companions:
    """The variables of the companions that the client has run, and those it has yet to run."""

    def __init__(self, sent: dict[str, SentVariables]) -> None:
        self.scopes = {scope: received(variables) for scope, variables in sent.items()}
        self.wanted: dict[str, Any] = {}


def received(variables: SentVariables) -> dict[str, Any]:
    decoded = read_values(variables, _printed) if isinstance(variables, bytes) else variables or {}
    if not MAP.accepts(decoded):
        raise BadRequest(f"variables must be {MAP.description}")
    return decoded


def _printed(foreign: values.Foreign) -> values.Foreign:
    if list(map(type, foreign.printed)) != [str, str, bool]:
        raise BadRequest("an object among the variables does not say how it prints")
    return foreign


def within_limit(characters: int, what: str, most: int = limits.RENDERED_CHARACTERS) -> int:
    if characters > most:
        raise LimitExceeded(f"{what}: renders to more than {most:,} characters")
    return characters


def fill(
    disk: Disk,
    template: Template,
    variables: Variables,
    strict: bool,
    companions: Companions | None = None,
) -> Any:
    """The result is void if it adds to `companions.wanted`."""
    scopes = companions.scopes if companions else {}
    inputs: tuple[tuple[Any, ...], ...] = ()
    while True:
        plan = Plan(disk.use(compile_plan, template, inputs))
        if companions and (missing := plan.companions.keys() - scopes.keys()):
            companions.wanted |= {scope: plan.companions[scope] for scope in sorted(missing)}
            return ""
        if not plan.reads:
            break
        inputs = plan.inputs(plan.observe(variables, scopes))
    # A few kilobytes of placeholders and one large value could otherwise fill the memory.
    most = limits.FILE_BYTES if plan.is_json else limits.RENDERED_CHARACTERS
    size = sum(map(len, plan.parts))
    for (name, scope), uses in Counter((slot[1], slot[2]) for slot in plan.slots).items():
        value = variables[name] if name in variables else scopes.get(scope, {}).get(name, "")
        size = within_limit(size + uses * len(str(value)), plan.path, most)
    if size > limits.MEBIBYTE:
        disk.leave_loop()
    return plan.fill(variables, scopes, strict)
