"""The layers that a system prompt is made of."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from rcd_client.arguments import Path, Paths, as_key, listed, sent_variables
from rcd_client.jinja.options import Syntax
from rcd_client.jinja.rendering import TEMPLATE, TOOLS, JinjaLayer, JinjaSource
from rcd_protocol import messages
from rcd_protocol.errors import BadRequest
from rcd_protocol.plan import Variables

Servers = Iterable[Mapping[str, Any]] | Mapping[str, Iterable[Mapping[str, Any]]]

_JINJA_SUFFIX = re.compile(r"(\.md)?(\.j2|\.jinja2?)?\Z")


class Layer(NamedTuple):
    """One section of a system prompt. It is left out, heading and all, if it comes out empty.

    A layer takes its arguments as they are when it is made, and never changes. So a call with
    layers that you keep costs the same however large they are.
    """

    name: str
    packed: bytes
    jinja: JinjaLayer | None = None  # the client renders it, and sends it as text

    @classmethod
    def text(cls, name: str, text: str, *, heading: str = "") -> "Layer":
        return _layer(name, heading, text=text)

    @classmethod
    def template(
        cls,
        template: str,
        dirs: Iterable[Path],
        variables: Variables | None = None,
        *,
        base: Path | None = None,
        strict: bool = False,
        syntax: Syntax = None,
        name: str | None = None,
        heading: str = "",
    ) -> "Layer":
        """What `render` gives. It is named after the template, without the extension."""
        paths = Paths(base)
        if syntax is not None:
            folders = tuple(paths.many("dirs", dirs))
            source = JinjaSource(TEMPLATE, str(template), folders, None, syntax, strict)
            name = name or _JINJA_SUFFIX.sub("", source.name)
            return _layer(name, heading)._replace(jinja=JinjaLayer(source, (variables, None, None)))
        args = {"name": template, **_filling(paths, dirs, variables, strict)}
        name = name or str(template).removesuffix(".md")
        return _layer(name, heading, method="render", args=args)

    @classmethod
    def tools(
        cls,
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
        syntax: Syntax = None,
        name: str = "tools",
        heading: str = "",
    ) -> "Layer":
        """What `tools_prompt` gives."""
        paths = Paths(base)
        if syntax is not None:
            folders, blocked = tuple(paths.many("dirs", dirs)), as_key("block", block)
            allowed = None if allow is None else as_key("allow", allow)
            source = JinjaSource(TOOLS, pattern, folders, None, syntax, strict, allowed, blocked)
            check_by_tool(tool_variables, requires)
            filling = variables, tool_variables, requires
            return _layer(name, heading)._replace(jinja=JinjaLayer(source, filling))
        args = tools_args(
            paths, dirs, pattern, variables, tool_variables, requires, allow, block, strict
        )
        return _layer(name, heading, method="tools_prompt", args=args)

    @classmethod
    def mcp(cls, servers: Servers, *, name: str = "mcp", heading: str = "") -> "Layer":
        """What `mcp_prompt` gives."""
        return _layer(name, heading, method="mcp_prompt", args=mcp_args(servers))

    @classmethod
    def secret_keys(
        cls,
        files: Iterable[Path],
        *,
        line: str = "- {key}",
        name: str = "secrets",
        heading: str = "",
    ) -> "Layer":
        """A line for each of `secret_keys`."""
        args = {"files": Paths().many("files", files)}
        return _layer(name, heading, method="secret_keys", args=args, line=line)

    @classmethod
    def skills(
        cls,
        roots: Iterable[Path],
        *,
        hidden: Iterable[str] = (),
        style: str = "lines",
        locations: bool = False,
        name: str = "skills",
        heading: str = "",
    ) -> "Layer":
        """What `skills_prompt` gives."""
        args = skills_args(Paths(), roots, hidden, style, locations)
        return _layer(name, heading, method="skills_prompt", args=args)


def _layer(name: str, heading: str, **source: Any) -> Layer:
    return Layer(name, messages.pack({"name": name, "heading": heading, **source}))


def _filling(
    paths: Paths, dirs: Iterable[Path], variables: Variables | None, strict: bool
) -> dict[str, Any]:
    return {
        "dirs": paths.many("dirs", dirs),
        "variables": sent_variables(variables),
        "base": paths.base,
        "strict": strict,
    }


def check_by_tool(*arguments: object) -> None:
    if not all(isinstance(each or {}, Mapping) for each in arguments):
        raise BadRequest("tool_variables and requires must be mappings, with tools as their keys")


def tools_args(
    paths: Paths,
    dirs: Iterable[Path],
    pattern: str,
    variables: Variables | None,
    tool_variables: Mapping[str, Variables] | None,
    requires: Mapping[str, str] | None,
    allow: Iterable[str] | None,
    block: Iterable[str],
    strict: bool,
) -> dict[str, Any]:
    check_by_tool(tool_variables, requires)
    return _filling(paths, dirs, variables, strict) | {
        "pattern": pattern,
        "tool_variables": {
            tool: sent_variables(own) for tool, own in (tool_variables or {}).items()
        },
        "requires": dict(requires or {}),
        "allow": None if allow is None else listed("allow", allow),
        "block": listed("block", block),
    }


def mcp_args(servers: Servers) -> dict[str, Any]:
    if isinstance(servers, Mapping):
        return {"servers": [{"name": name, "tools": tools} for name, tools in servers.items()]}
    return {"servers": listed("servers", servers)}


def skills_args(
    paths: Paths, roots: Iterable[Path], hidden: Iterable[str], style: str, locations: bool
) -> dict[str, Any]:
    return {
        "roots": paths.many("roots", roots),
        "hidden": listed("hidden", hidden),
        "style": style,
        "locations": locations,
    }
