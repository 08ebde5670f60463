"""Rendering inside the daemon, for a call that sent its variables."""

from collections import Counter
from typing import Any

from rcd_daemon.cache.disk import Disk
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
    decoded = values.unpack_exact(variables) if isinstance(variables, bytes) else variables or {}
    if not MAP.accepts(decoded):
        raise BadRequest(f"variables must be {MAP.description}")
    return decoded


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
    uses = Counter((name, scope) for _, name, scope, _ in plan.slots)
    size = sum(
        count * len(str(variables[name] if name in variables else scopes.get(scope, {}).get(name)))
        for (name, scope), count in uses.items()
    )
    if size > limits.RENDERED_CHARACTERS:
        raise LimitExceeded(
            f"{plan.path}: renders to over {limits.RENDERED_CHARACTERS:,} characters"
        )
    return plan.fill(variables, scopes, strict)
