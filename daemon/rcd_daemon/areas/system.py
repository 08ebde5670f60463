"""A whole system prompt, from layers that the other areas make."""

from typing import Any

from rcd_daemon.areas import mcp, secrets, skills, templates, tools
from rcd_daemon.cache.disk import Disk
from rcd_daemon.templates.filling import Companions, SentVariables, within_limit
from rcd_daemon.tokens.encodings import vocabulary_for
from rcd_daemon.tokens.processes import COUNTER
from rcd_protocol import limits, messages, methods
from rcd_protocol.errors import BadRequest, LimitExceeded, RcdError
from rcd_protocol.methods.declaration import MAP, STR, Method, one_of

_SOURCES = one_of("render", "tools_prompt", "mcp_prompt", "secret_keys", "skills_prompt")
_LAYER = Method(
    "a layer of system_prompt",
    "system",
    {"name": STR},
    {"heading": STR, "text": STR, "method": _SOURCES, "args": MAP, "line": STR},
)


def system_prompt(
    disk: Disk,
    layers: list[dict[str, Any]],
    encoding: str = "cl100k_base",
    count: bool = True,
    scopes: dict[str, SentVariables] | None = None,
) -> dict[str, Any]:
    """With `scopes`, the result may instead name the companions that the client must run first."""
    if len(layers) > limits.LAYERS:
        raise LimitExceeded(f"system_prompt: more than {limits.LAYERS:,} layers")
    layers = [_LAYER.check(layer) for layer in layers]
    if len({layer["name"] for layer in layers}) < len(layers):
        raise BadRequest("system_prompt: two layers have the same name")
    if count:
        disk.leave_loop()  # counting waits for another process
    sections: dict[str, str] = {}
    wanted: dict[str, Any] = {}
    size, packed_scopes = 0, messages.pack(scopes)
    for layer in layers:
        text, more_wanted = disk.use(_section, messages.pack(layer), packed_scopes)
        wanted |= more_wanted
        size = within_limit(size + len(text), "system_prompt")
        if text:
            sections[layer["name"]] = text
    if wanted:
        return {"companions": wanted}
    whole = "\n\n".join(sections.values())
    total, *each = _count(disk, [whole, *sections.values()], encoding) if count else [0]
    return {
        "text": whole,
        "sections": sections,
        "tokens": dict(zip(sections, each, strict=count)),
        "total_tokens": total,
    }


def _count(disk: Disk, texts: list[str], encoding: str) -> list[int]:
    vocabulary = vocabulary_for(encoding)
    try:
        return list(COUNTER.named(vocabulary).ask_and_wait("each", texts))
    except RcdError:  # such as a failed download: no event would say that its cause has passed
        disk.do_not_cache()
        raise


def _section(disk: Disk, packed_layer: bytes, packed_scopes: bytes) -> tuple[str, dict[str, Any]]:
    layer, scopes = messages.unpack(packed_layer), messages.unpack(packed_scopes)
    companions = None if scopes is None else Companions(scopes)
    body = _body(disk, layer, companions).strip("\n")
    heading = layer["heading"] + "\n" if layer.get("heading") else ""
    return heading + body if body.strip() else "", companions.wanted if companions else {}


def _body(disk: Disk, layer: dict[str, Any], companions: Companions | None) -> str:
    if ("text" in layer) == ("method" in layer):
        raise BadRequest(f"system_prompt: the layer {layer['name']} needs either text or a method")
    if "text" in layer:
        return str(layer["text"])
    args = methods.find(layer["method"]).check(layer.get("args", {}))
    match layer["method"]:
        case "render":
            return templates.render(disk, **args, companions=companions)
        case "tools_prompt":
            return tools.tools_prompt(disk, **args, companions=companions)
        case "mcp_prompt":
            return mcp.mcp_prompt(disk, **args)
        case "skills_prompt":
            return skills.skills_prompt(disk, **args)
    line, keys = layer.get("line", "- {key}"), secrets.secret_keys(disk, **args)
    within_limit(len(line) * len(keys) + line.count("{key}") * sum(map(len, keys)), "system_prompt")
    return "\n".join(line.replace("{key}", key) for key in keys)
