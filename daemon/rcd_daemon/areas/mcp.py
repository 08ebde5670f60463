"""The prompt that describes MCP servers' tools. The order of the input never changes it."""

import json
from typing import Any

from rcd_daemon.cache.disk import Disk
from rcd_daemon.templates.filling import within_limit
from rcd_protocol import limits
from rcd_protocol.errors import BadRequest


def mcp_prompt(disk: Disk, servers: list[dict[str, Any]]) -> str:
    sections, size = [], 0
    for name, server in _by_name(servers, "server"):
        if tools := _by_name(server.get("tools") or [], f"tool of the server {name}"):
            lines = [_item(f"Server {name}", server)]
            for tool_name, tool in tools:
                disk.leave_loop_if_slow()
                line = _item(f"- {name}.{tool_name}", tool)
                if schema := tool.get("inputSchema") or tool.get("input_schema"):
                    line += f"\n  Input schema: {_as_json(schema, tool_name)}"
                lines.append(line)
                size = within_limit(size + len(line), "mcp_prompt")
            sections.append("\n".join(lines))
    return "\n\n".join(sections)


def _by_name(items: object, what: str) -> list[tuple[str, dict[str, Any]]]:
    named: dict[str, dict[str, Any]] = {}
    for item in items if isinstance(items, list) else [None]:
        if not (isinstance(item, dict) and isinstance(item.get("name"), str)):
            raise BadRequest(f"mcp_prompt: each {what} must be a map with a name, in a list")
        name = " ".join(_short(item["name"]).split())
        if not isinstance(item.get("description") or "", str):
            raise BadRequest(f"mcp_prompt: the description of {name} must be a string")
        if named.setdefault(name, item) != item:
            raise BadRequest(f"mcp_prompt: more than one {what} is named {name}")
    return sorted(named.items())


def _item(label: str, described: dict[str, Any]) -> str:
    """Later lines are indented, so that a description cannot pose as another tool or server."""
    description = "\n    ".join(_short(described.get("description") or "").strip().splitlines())
    return f"{label}: {description}" if description else label


def _short(text: str) -> str:
    within_limit(len(text), "mcp_prompt: a name or description", limits.MEBIBYTE)
    return text


def _as_json(schema: object, tool: str) -> str:
    try:
        return json.dumps(schema, ensure_ascii=False, separators=(",", ":"), sort_keys=True)
    except TypeError as error:
        raise BadRequest(f"mcp_prompt: the schema of {tool} is not JSON: {error}") from None
