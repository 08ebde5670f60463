"""Calls that return a part of a system prompt, or the whole."""

from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from rcd_client.arguments import (
    Path,
    Paths,
    RecentKeys,
    as_key,
    exact_key,
    is_plain,
    sent_variables,
)
from rcd_client.calls.templates import RunCompanion, run_companions
from rcd_client.core import Core
from rcd_client.fence import Key
from rcd_client.jinja import rendering
from rcd_client.jinja.options import Syntax
from rcd_client.jinja.rendering import JinjaSource
from rcd_client.layers import Layer, Servers, check_by_tool, mcp_args, skills_args, tools_args
from rcd_client.leasing import fresh_copy, lease
from rcd_client.steps import Steps
from rcd_protocol import messages
from rcd_protocol.errors import BadRequest
from rcd_protocol.plan import Variables


class SystemPrompt(NamedTuple):
    text: str  # the sections, with a blank line between them
    sections: Mapping[str, str]
    tokens: Mapping[str, int]  # of each section
    total_tokens: int

    def __str__(self) -> str:
        return self.text


def skills_prompt(
    core: Core,
    roots: Iterable[Path],
    *,
    hidden: Iterable[str] = (),
    style: str = "lines",
    locations: bool = False,
) -> Steps[str] | str:
    """The catalog of skills: as "lines" (with `locations` if you wish), "names" or "xml"."""
    given = (as_key("roots", roots), as_key("hidden", hidden), style, locations)
    key = ("skills_prompt", given)
    if copy := fresh_copy(core, key):
        return copy.value  # type: ignore[no-any-return]
    paths = Paths()
    return lease(core, key, "skills_prompt", skills_args(paths, *given), paths.cwd, str)


def tools_prompt(
    core: Core,
    dirs: Iterable[Path],
    pattern: str,
    variables: Variables | None = None,
    *,
    tool_variables: Mapping[str, Variables] | None = None,
    requires: Mapping[str, str] | None = None,
    allow: Iterable[str] | None = None,
    block: Iterable[str] = (),
    base: Path | None = None,
    strict: bool = False,
    companion: RunCompanion | None = None,
    syntax: Syntax = None,
) -> Steps[str] | str:
    """Every template that matches `pattern`, rendered, in the order of their file names.

    A tool's name is what the pattern's * stands for. `allow` and `block` take names or globs, and
    `block` wins. A tool in `requires` is offered only if the variable named there is true.
    """
    dirs, block = as_key("dirs", dirs), as_key("block", block)
    allow = None if allow is None else as_key("allow", allow)
    data = variables, tool_variables, requires
    if syntax is not None:
        if companion:
            raise rendering.not_with_jinja("companion")
        check_by_tool(tool_variables, requires)
        source = JinjaSource(rendering.TOOLS, pattern, dirs, base, syntax, strict, allow, block)
        return rendering.tools_prompt(core, source, data)
    key: Key = ("tools_prompt", dirs, pattern, exact_key(data), allow, block, base, strict)
    if not companion and (copy := fresh_copy(core, key)):
        return copy.value  # type: ignore[no-any-return]
    paths = Paths(base)
    args = tools_args(
        paths, dirs, pattern, variables, tool_variables, requires, allow, block, strict
    )
    if not is_plain(data):
        key = ("tools_prompt", messages.pack(args))
    if not companion:
        return lease(core, key, "tools_prompt", args, paths.cwd, str)
    layer = {"name": "tools", "method": "tools_prompt", "args": args}
    return _text_of(
        _assemble(core, ("layer", key), [layer], {"count": False}, companion, paths.cwd)
    )


def mcp_prompt(core: Core, servers: Servers) -> Steps[str] | str:
    """The tools of MCP servers: `{server: [tool, ...]}`, or `[{"name", "description", "tools"}]`.

    Each tool is a dict with "name", "description" and "inputSchema", as `tools/list` gives it.
    """
    if type(servers) is not dict and type(servers) is not list:
        servers = mcp_args(servers)["servers"]
    key = ("mcp_prompt", core.state(RecentKeys).key(servers))
    if copy := fresh_copy(core, key):
        return copy.value  # type: ignore[no-any-return]
    args = mcp_args(servers)
    if not is_plain(servers):
        key = ("mcp_prompt", messages.pack(args))
    return lease(core, key, "mcp_prompt", args, None, str)


def system_prompt(
    core: Core,
    layers: Iterable[Layer],
    *,
    encoding: str = "cl100k_base",
    companion: RunCompanion | None = None,
) -> Steps[SystemPrompt] | SystemPrompt:
    """The layers in order, as one text and as named sections with their token counts."""
    layers = as_key("layers", layers)
    key = ("system_prompt", layers, encoding, companion is not None)
    if (copy := fresh_copy(core, key)) and type(copy.value) is SystemPrompt:
        return copy.value
    if not all(isinstance(layer, Layer) for layer in layers):
        raise BadRequest("layers must be a list of Layer, such as Layer.template(...)")
    return _of_layers(core, layers, encoding, companion)


def _of_layers(
    core: Core, given: tuple[Layer, ...], encoding: str, companion: RunCompanion | None
) -> Steps[SystemPrompt]:
    layers = []
    for layer in given:
        if layer.jinja:
            layer = Layer(layer.name, (yield from layer.jinja.as_text(core, layer.packed)))
        layers.append(layer)
    # Without a Jinja layer this is the key that a warm call looks under.
    key = ("system_prompt", tuple(layers), encoding, companion is not None)
    if (copy := fresh_copy(core, key)) and type(copy.value) is SystemPrompt:
        return copy.value
    wire = [messages.unpack(layer.packed) for layer in layers]
    return (yield from _assemble(core, key, wire, {"encoding": encoding}, companion, None))


def _assemble(
    core: Core,
    key: Key,
    layers: list[dict[str, Any]],
    options: dict[str, Any],
    companion: RunCompanion | None,
    cwd: str | None,
) -> Steps[SystemPrompt]:
    scopes: dict[str, Variables] = {}
    while True:
        sent = {scope: sent_variables(variables) for scope, variables in scopes.items()}
        args = {"layers": layers, "scopes": sent if companion else None, **options}
        step_key = (key, *sent.items()) if sent else key
        result = yield from lease(core, step_key, "system_prompt", args, cwd, _system_prompt)
        if isinstance(result, SystemPrompt):
            return result
        assert companion
        yield from run_companions(companion, result, scopes)


def _system_prompt(wire: dict[str, Any]) -> SystemPrompt | dict[str, Any]:
    if "companions" in wire:
        return dict(wire["companions"])
    sections, tokens = MappingProxyType(wire["sections"]), MappingProxyType(wire["tokens"])
    return SystemPrompt(wire["text"], sections, tokens, wire["total_tokens"])


def _text_of(steps: Steps[SystemPrompt]) -> Steps[str]:
    return (yield from steps).text
