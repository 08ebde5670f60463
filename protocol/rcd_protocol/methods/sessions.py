"""The methods of the sessions and reports areas, which the manual describes."""

from rcd_protocol.methods.declaration import (
    ANY,
    BOOL,
    INT,
    MAP,
    STR,
    STRS,
    Method,
    Type,
    map_of,
    of_type,
    one_of,
)

PROMPT_CHARACTERS = 8 << 20
PROMPT_LINES = 200_000
NAME_CHARACTERS = 1024

# Each API, and the field of its body that lists the messages.
APIS = {
    "openai-chat": "messages",
    "openai-responses": "input",
    "anthropic": "messages",
    "gemini": "contents",
    "bedrock-converse": "messages",
}
TOOL_FIELDS = ("tools", "toolConfig")  # of a body, which a delta may leave out
ENDPOINT_FEATURES = (
    *("prompt_cache_key", "breakpoints", "system_messages", "long_retention"),
    *("inline_tools", "allowed_tools", "additional_tools"),
)
# The only header whose value the daemon needs. Of the others it is told the names.
BETA_HEADER = "anthropic-beta"

_NAME = Type(
    f"a string of 1 to {NAME_CHARACTERS} characters",
    lambda value: type(value) is str and 0 < len(value) <= NAME_CHARACTERS,
)
_SECTIONS = map_of("", STR)
_PROMPT = Type(
    "a string, or a map of section names to strings",
    lambda value: type(value) is str or _SECTIONS.accepts(value),
)
_SKILLS = Type(
    "true, false, 'lines', 'names' or 'keep'",
    lambda value: type(value) is bool or value in ("lines", "names", "keep"),
)
_HEADERS = map_of("a map of names to strings", STR)
_FLAGS = map_of("", BOOL)
_TAKES = Type(
    f"a map from any of {', '.join(ENDPOINT_FEATURES)} to true or false",
    lambda value: _FLAGS.accepts(value) and value.keys() <= set(ENDPOINT_FEATURES),
)

_DELTA = Type(
    "a map of base (an integer or nil), keep (an integer), changed (a map), added (a list) "
    "and perhaps same (a list of strings)",
    lambda value: (
        type(value) is dict
        and type(value.get("base", "")) in (int, type(None))
        and [type(value.get(key)) for key in ("keep", "changed", "added")] == [int, dict, list]
        and STRS.accepts(value.get("same", []))
    ),
)

GROUPINGS = ("agent", "session", "model", "day")
_SINCE = of_type("a number of seconds, or a text such as '7d'", str, int, float)

_SESSION = {"session": _NAME}

# The options of both `freeze_system` and `prepare_request`.
PINNING = {
    "churn": BOOL,
    "skills": _SKILLS,
    "order": BOOL,
    "volatile": STRS,
    "specific": STRS,
    "parent": _NAME,
}
PREPARING = PINNING | {
    "trust_user": BOOL,
    "observe": BOOL,
    "agent": _NAME,
    "on_change": one_of("auto", "append"),
    "retention": one_of("default", "long"),
    "takes": _TAKES,
    "tail": STR,
    "compacted": BOOL,
    "warmup": BOOL,
    "stream_usage": BOOL,
}

METHODS = (
    Method(
        "freeze_system",
        "sessions",
        _SESSION | {"prompt": _PROMPT},
        PINNING | {"refreeze": BOOL, "call_id": _NAME, "confirms": BOOL},
    ),
    Method("confirm_update", "sessions", _SESSION | {"update": STR}),
    Method(
        "prepare_request",
        "sessions",
        {"body": ANY, "api": one_of(*APIS)},
        _SESSION
        | PREPARING
        | {"endpoint": STR, "headers": _HEADERS, "edits": BOOL, "delta": _DELTA},
    ),
    Method("record_usage", "sessions", _SESSION, {"request": INT, "usage": MAP, "keep_warm": BOOL}),
    Method("record_error", "sessions", _SESSION | {"status": INT, "text": STR}, {"request": INT}),
    Method("session_stats", "sessions", _SESSION, {"last": INT}),
    Method("explain_session", "sessions", _SESSION),
    Method("list_sessions", "sessions"),
    Method("enable_session", "sessions", _SESSION, {"enabled": BOOL}),
    Method("reset_session", "sessions", _SESSION),
    Method("forget_session", "sessions", _SESSION),
    Method(
        "report", "reports", optional={"since": _SINCE, "by": one_of(*GROUPINGS), "sessions": STRS}
    ),
)
