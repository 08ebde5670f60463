"""Methods whose results are functions of files, cached until one of those changes."""

from rcd_protocol.methods.daemon import TICKET
from rcd_protocol.methods.declaration import (
    BOOL,
    BYTES,
    INT,
    MAP,
    PATH,
    PATHS,
    STR,
    STRS,
    Method,
    Type,
    list_of,
    map_of,
    one_of,
)

# Python clients send variables in the form of `rcd_protocol.values`, which keeps their types.
VARIABLES = Type(MAP.description, lambda value: type(value) is bytes or MAP.accepts(value))
MAPS = list_of("a list of maps", MAP)
_INPUT = Type(
    "",
    lambda value: (
        type(value) is list
        and len(value) == 4
        and STRS.accepts(value[:3])
        and isinstance(value[3], bool | int | str | bytes | None)
    ),
)

_TEMPLATE = {"name": STR, "dirs": PATHS}
_FILLING = {"variables": VARIABLES, "base": PATH, "strict": BOOL}

METHODS = (
    Method("render", "templates", _TEMPLATE, _FILLING, cached=True),
    Method("parse", "templates", _TEMPLATE, _FILLING, cached=True),
    Method(
        "plan",
        "templates",
        _TEMPLATE,
        {
            "base": PATH,
            "parsing": BOOL,
            "keep_bom": BOOL,
            "companions": BOOL,
            "inputs": list_of("a list of [name, scope, how, value]", _INPUT),
        },
        cached=True,
    ),
    Method("jinja_template", "templates", _TEMPLATE, {"more": STRS}, cached=True),
    Method(
        "get_settings",
        "settings",
        {"directory": PATH},
        {"defaults": MAP, "env_prefix": STR},
        cached=True,
    ),
    Method("get_presets", "presets", {"files": PATHS}, cached=True),
    Method("secret_keys", "secrets", {"files": PATHS}, cached=True),
    Method("list_skills", "skills", {"roots": PATHS}, cached=True),
    Method(
        "skills_prompt",
        "skills",
        {"roots": PATHS},
        {"hidden": STRS, "style": one_of("lines", "names", "xml"), "locations": BOOL},
        cached=True,
    ),
    Method(
        "tools_prompt",
        "tools",
        {"dirs": PATHS, "pattern": STR},
        _FILLING
        | {
            "tool_variables": map_of("a map from tools to their variables", VARIABLES),
            "requires": map_of("a map from tools to a variable's name", STR),
            "allow": STRS,
            "block": STRS,
        },
        cached=True,
    ),
    Method(
        "jinja_tools",
        "tools",
        {"dirs": PATHS, "pattern": STR},
        {"allow": STRS, "block": STRS, "more": STRS},
        cached=True,
    ),
    Method("mcp_prompt", "mcp", {"servers": MAPS}, cached=True, reads_files=False),
    Method(
        "system_prompt",
        "system",
        {"layers": MAPS},
        {"encoding": STR, "count": BOOL, "scopes": map_of("a map of variables", VARIABLES)},
        cached=True,
    ),
    Method(
        "watch",
        "memo",
        optional={
            **dict.fromkeys(("files", "dirs", "trees", "exists"), PATHS),
            "pattern": STR,
            "exclude": STRS,
            "depth": INT,
        },
        cached=True,
    ),
    Method("memo_find", "memo", optional={"key": BYTES, "held": TICKET}, reads_files=True),
    Method(
        "memo_keep",
        "memo",
        {"tickets": list_of("a list of tickets", TICKET)},
        {"key": BYTES, "value": BYTES},
        reads_files=True,
    ),
)
