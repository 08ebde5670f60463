"""What the three APIs accept, from their documentation, with the providers' own error texts.

This shares no code with rcd, so that it can judge rcd's output.
"""

import json


class Refusal(Exception):
    def __init__(self, message, status=400, body=None):
        super().__init__(message)
        self.status = status
        error = {"type": "invalid_request_error", "message": message}
        self.body = {"type": "error", "error": error} if body is None else body


# How real endpoints refuse a field that they do not know.
FIELD_REFUSALS = {
    "gemini": lambda field: [
        {
            "error": {
                "code": 400,
                "message": f'Invalid JSON payload received. Unknown name "{field}": '
                "Cannot find field.",
                "status": "INVALID_ARGUMENT",
            }
        }
    ],
    "groq": lambda field: {"error": {"message": f"property '{field}' is unsupported"}},
    "fireworks": lambda field: {
        "error": {"message": f"Extra inputs are not permitted, field: '{field}', value: '24h'"}
    },
    "nim": lambda field: {"error": {"message": f"Validation: Unsupported parameter(s): `{field}`"}},
    "codex": lambda field: {"detail": f"Unsupported parameter: {field}"},
    "openai": lambda field: {"error": {"message": f"{field} is not supported on this model"}},
}

TTL_ORDER = "a ttl='1h' cache_control block must not come after a ttl='5m' cache_control block"


def blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def units(api, body):
    """The request as a provider reads it: (place, role, block), tools first."""
    for n, tool in enumerate(body.get("tools") or []):
        yield f"tools.{n}", "tool definition", tool
    for n, block in enumerate(blocks(body.get("system") or body.get("instructions") or None)):
        yield f"system.{n}", "system", block
    messages = body["input" if api == "openai-responses" else "messages"]
    if isinstance(messages, str):
        messages = [{"role": "user", "content": messages}]
    for m, message in enumerate(messages):
        for n, block in enumerate(blocks(message.get("content"))):
            yield f"messages.{m}.content.{n}", message.get("role"), block
        if rest := {k: v for k, v in message.items() if k not in ("role", "content")}:
            yield f"messages.{m}", message.get("role", "item"), rest


def flatten(api, body):
    """The units as text without cache markers, which are no part of a prefix."""
    flat = []
    for _, role, block in units(api, body):
        plain = {key: value for key, value in block.items() if key != "cache_control"}
        flat.append(f"\n[{role}]\n{plain['text'] if 'text' in plain else json.dumps(plain)}")
    return flat


def check(api, body, *, system_messages=True, refuses=(), dialect="groq", long_ttl=True):
    for field in refuses:
        if field in body:
            raise Refusal(field, body=FIELD_REFUSALS[dialect](field))
    if body.get("temperature", 0) > 2:
        raise Refusal("Invalid 'temperature': decimal above maximum value. Expected a value <= 2.")
    if api == "anthropic":
        _check_anthropic(body, system_messages)
        _check_markers(body, long_ttl)
        return
    if len(key := body.get("prompt_cache_key", "")) > 64:
        message = (
            "Invalid 'prompt_cache_key': string too long. Expected a string with maximum length "
            f"64, but got a string with length {len(key)} instead."
        )
        raise Refusal(key, body={"error": {"message": message, "code": "string_above_max_length"}})
    messages = body["messages" if api == "openai-chat" else "input"]
    if isinstance(messages, list):
        _check_openai(messages, "text" if api == "openai-chat" else "input_text", system_messages)


def _check_openai(messages, text_type, system_messages):
    unanswered, started = set(), False
    for message in messages:
        role, kind = message.get("role"), message.get("type")
        if role == "tool" or kind == "function_call_output":
            call = message.get("tool_call_id") or message["call_id"]
            if call not in unanswered:
                raise Refusal("messages with role 'tool' must be a response to 'tool_calls'.")
            unanswered.remove(call)
        elif kind == "function_call":
            unanswered.add(message["call_id"])
        elif unanswered:
            raise Refusal(
                "An assistant message with 'tool_calls' must be followed by tool messages."
            )
        unanswered.update(call["id"] for call in message.get("tool_calls") or [])
        if role in ("system", "developer") and started and not system_messages:
            raise Refusal("System message must be at the beginning.", status=500)
        started |= role not in ("system", "developer")
        content = message.get("content")
        if role in ("user", "system", "developer") and not content:
            raise Refusal("Invalid 'content': empty.")
        if role == "user" and isinstance(content, list):
            for block in content:
                if "text" in block and block["type"] != text_type:
                    raise Refusal(f"Invalid value: '{block['type']}'.")


def _check_anthropic(body, system_messages):
    for field in body.keys() & {"prompt_cache_key", "prompt_cache_retention", "stream_options"}:
        raise Refusal(f"{field}: Extra inputs are not permitted")
    messages, unanswered = body["messages"], []
    for place, _, block in units("anthropic", body):
        if block.get("type") == "text" and not block["text"].strip():
            raise Refusal(f"{place}: text content blocks must be non-empty")
    for n, message in enumerate(messages):
        content = blocks(message["content"])
        if message["role"] == "system":
            if not system_messages:
                raise Refusal("role 'system' is not supported on this model")
            following = [later["role"] for later in messages[n + 1 : n + 2]]
            if not n or messages[n - 1]["role"] != "user" or following not in ([], ["assistant"]):
                raise Refusal(f"messages.{n}: a system message is out of place")
        if [block.get("tool_use_id") for block in content[: len(unanswered)]] != unanswered:
            raise Refusal(
                f"messages.{n}: `tool_use` ids were found without `tool_result` blocks "
                "immediately after"
            )
        unanswered = [block["id"] for block in content if block["type"] == "tool_use"]


def markers(body):
    found = [(place, block) for place, _, block in units("anthropic", body)] + [("", body)]
    return [
        (place, b["cache_control"].get("ttl", "5m")) for place, b in found if "cache_control" in b
    ]


def _check_markers(body, long_ttl):
    found = markers(body)
    if len(found) > 4:
        raise Refusal(
            f"A maximum of 4 blocks with cache_control may be provided. Found {len(found)}."
        )
    # A proxy that puts a marker of its own in front makes every 1h marker illegal.
    short = not long_ttl
    for place, ttl in found:
        if ttl == "1h" and short:
            raise Refusal(f"{place}.cache_control.ttl: {TTL_ORDER}")
        short |= ttl == "5m"
