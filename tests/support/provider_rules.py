"""What the five APIs accept, from their documentation, with the providers' own error texts.

This shares no code with rcd, so that it can judge rcd's output.
"""

import hashlib
import re

from tests.support.provider_units import blocks, messages_of, read, tools_of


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
INLINE_TOOLS = "inline-tools-2026-09-15"
TOOL_CHANGES = "mid-conversation-tool-changes-2026-07-01"
_OPENAI_FIELDS = {"prompt_cache_key", "prompt_cache_retention", "prompt_cache_options"}
_NEVER_MARKED = ("thinking", "redacted_thinking", "fallback", "mcp_tool_listing")


def units(api, body):
    """The request as a provider reads it: (place, role, block), tools first."""
    return [unit[:3] for unit in read(api, body)]


def flatten(api, body):
    return [unit.text for unit in read(api, body)]


def markers(body, api="anthropic"):
    """The place and lifetime of each of Anthropic's or Bedrock's markers."""
    found = [(unit.place, unit.marker) for unit in read(api, body)]
    found.append(("", body.get("cache_control")))
    return [(place, marker.get("ttl", "5m")) for place, marker in found if marker]


def has_breakpoints(model):
    version = re.match(r"gpt-(\d+)(?:\.(\d+))?", model)
    return bool(version) and (int(version[1]), int(version[2] or 0)) >= (5, 6)


def signature(body):
    """What binds a thinking block to the Anthropic request that it answers."""
    return "bound-" + hashlib.sha256("".join(flatten("anthropic", body)).encode()).hexdigest()[:24]


def check(
    api,
    body,
    headers=None,
    *,
    system_messages=True,
    refuses=(),
    dialect="groq",
    long_ttl=True,
    alternates=False,
    bind_thinking=False,
):
    """`refuses` names fields, or keys or types of blocks, and with `dialect=None` the error does
    not say which. `alternates` is Gemma's template.
    """
    found = read(api, body)
    for field in refuses:
        inside = (field in unit.block or unit.block.get("type") == field for unit in found)
        points = field == "cachePoint" and any(unit.marker for unit in found)
        if field in body or points or any(inside):
            raise Refusal("Bad request", body=dialect and FIELD_REFUSALS[dialect](field))
    if body.get("temperature", 0) > 2:
        raise Refusal("Invalid 'temperature': decimal above maximum value. Expected a value <= 2.")
    if api == "anthropic":
        _check_anthropic(body, found, system_messages)
        _check_anthropic_betas(body, headers or {})
        _check_markers(api, body, found, long_ttl)
        if bind_thinking:
            _check_binding(body)
    elif api == "bedrock-converse":
        _check_bedrock(body, found, system_messages)
        _check_markers(api, body, found, long_ttl)
    elif api == "gemini":
        _check_gemini(body)
    else:
        _check_openai_messages(api, body, system_messages, alternates)
        _check_openai_cache_fields(api, body, found)
        _check_openai_tools(api, body)


def _check_openai_messages(api, body, system_messages, alternates):
    text_type = "text" if api == "openai-chat" else "input_text"
    unanswered, previous = set(), None
    for message in messages_of(api, body):
        role, kind = message.get("role"), message.get("type")
        if role == "tool" or kind in ("function_call_output", "custom_tool_call_output"):
            call = message.get("tool_call_id") or message["call_id"]
            if call not in unanswered and not body.get("previous_response_id"):
                raise Refusal("messages with role 'tool' must be a response to 'tool_calls'.")
            unanswered.discard(call)
        elif kind in ("function_call", "custom_tool_call"):
            unanswered.add(message["call_id"])
        elif unanswered and (api == "openai-chat" or role not in ("assistant", None)):
            raise Refusal(
                "An assistant message with 'tool_calls' must be followed by tool messages."
            )
        unanswered.update(call["id"] for call in message.get("tool_calls") or [])
        if role not in ("system", "developer"):
            if alternates and role == "user" and previous in ("user", "tool"):
                raise Refusal("Conversation roles must alternate user/assistant/user/assistant/...")
            previous = role or kind
        elif previous and not system_messages:
            raise Refusal("System message must be at the beginning.", status=500)
        content = message.get("content")
        if kind == "additional_tools" and (role != "developer" or "content" in message):
            raise Refusal("Invalid 'additional_tools' item.")
        if role in ("user", "system", "developer") and not content and not message.get("tools"):
            raise Refusal("Invalid 'content': empty.")
        given = message.get("output") if role is None else role != "assistant" and content
        for block in given if isinstance(given, list) else []:
            if "text" in block and block["type"] != text_type:
                raise Refusal(f"Invalid value: '{block['type']}'.")
    if not isinstance(body.get("instructions") or "", str):
        raise Refusal("Invalid type for 'instructions': expected a string.")


def _check_openai_cache_fields(api, body, found):
    if len(key := body.get("prompt_cache_key") or "") > 64:
        message = (
            "Invalid 'prompt_cache_key': string too long. Expected a string with maximum length "
            f"64, but got a string with length {len(key)} instead."
        )
        raise Refusal(key, body={"error": {"message": message, "code": "string_above_max_length"}})
    if not body["model"].startswith("gpt-"):  # other servers ignore what they do not know
        return
    marked = [unit for unit in found if unit.marker]
    options = body.get("prompt_cache_options") or {}
    if (marked or options) and not has_breakpoints(body["model"]):
        field = "prompt_cache_breakpoint" if marked else "prompt_cache_options"
        raise Refusal(f"{field} is not supported on this model")
    chat = api == "openai-chat"
    for place, _, block, marker, _ in marked:
        kinds = ("text", "image_url", "input_audio", "file")
        kinds = kinds if chat else ("input_text", "input_image", "input_file")
        if "cache_control" in block or block.get("type") not in kinds:
            raise Refusal(f"Unknown parameter: a cache marker at '{place}'.")
        if marker.get("mode") != "explicit" or (chat and "ttl" in marker):
            raise Refusal(f"Invalid '{place}.prompt_cache_breakpoint'.")
    for setting in (options, *(unit.marker for unit in marked)):
        if setting.get("ttl", "30m") not in (("30m",) if chat else ("30m", "12h")):
            raise Refusal(f"Invalid value for 'ttl': '{setting['ttl']}'.")


def _check_openai_tools(api, body):
    def names(tools):
        for tool in tools:
            yield tool.get(tool.get("type"), tool).get("name", tool.get("type"))
            yield from names(tool.get("tools") or [])

    later = [tool for message in messages_of(api, body) for tool in message.get("tools") or []]
    known, choice = set(names([*tools_of(body), *later])), body.get("tool_choice")
    if not isinstance(choice, dict):
        return
    chosen = [choice]
    if choice["type"] == "allowed_tools":
        allowed = choice.get("allowed_tools", {}) if api == "openai-chat" else choice
        if allowed.get("mode") not in ("auto", "required") or not allowed.get("tools"):
            raise Refusal("Invalid 'tool_choice': allowed_tools needs a mode and a tool.")
        chosen = allowed["tools"]
    for name in set(names(chosen)) - known:
        raise Refusal(f"Tool choice '{name}' not found in 'tools' parameter.")


def _check_anthropic(body, found, system_messages):
    for field in body.keys() & {*_OPENAI_FIELDS, "stream_options"}:
        raise Refusal(f"{field}: Extra inputs are not permitted")
    for place, _, block, _, _ in found:
        if block.get("type") == "text" and not block["text"].strip():
            raise Refusal(f"{place}: text content blocks must be non-empty")
        if block.get("type") == "thinking" and not (
            block.get("thinking") or block.get("signature")
        ):
            raise Refusal(f"{place}.thinking: each thinking block must contain thinking")
    messages, unanswered, running = body["messages"], [], set()
    continued = body.get("thread", {}).get("type") == "continue"
    for n, message in enumerate(messages):
        content = blocks(message["content"])
        if message["role"] == "system":
            _check_system_message(messages, n, system_messages)
        elif not content and n < len(messages) - 1:
            raise Refusal(f"messages.{n}: all messages must have non-empty content")
        results = [block["tool_use_id"] for block in content if block["type"] == "tool_result"]
        first = [block.get("tool_use_id") for block in content[: len(results)]]
        if first != results or (sorted(results) != sorted(unanswered) and (n or not continued)):
            raise Refusal(
                f"messages.{n}: `tool_use` ids were found without `tool_result` blocks "
                "immediately after"
            )
        if running and message["role"] != "assistant" and len(results) < len(content):
            raise Refusal(
                f"messages.{n}: `server_tool_use` with id `{min(running)}` was found without a "
                "corresponding result block"
            )
        unanswered = [block["id"] for block in content if block["type"] == "tool_use"]
        running |= {block["id"] for block in content if block["type"] == "server_tool_use"}
        running -= {block.get("tool_use_id") for block in content}


def _check_system_message(messages, n, allowed):
    if not allowed:
        raise Refusal("role 'system' is not supported on this model")
    if not messages[n]["content"]:
        if not messages[n].get("output_config"):
            raise Refusal(f"messages.{n}: a system message needs content or output_config")
        return
    before = [message["role"] for message in messages[:n] if message["role"] != "system"]
    after = [message["role"] for message in messages[n:] if message["role"] != "system"]
    if before[-1:] != ["user"] or after[:1] == ["user"]:
        raise Refusal(f"messages.{n}: a system message is out of place")


def _check_anthropic_betas(body, headers):
    listed = (value for name, value in headers.items() if name.lower() == "anthropic-beta")
    betas = {beta.strip() for value in listed for beta in value.split(",")}
    betas.update(body.get("betas") or [])  # as Pi's extensions see it, before the SDK moves it

    def need(what, *any_of):
        if not betas.intersection(any_of):
            raise Refusal(f"{what}: Extra inputs are not permitted without the beta {any_of[0]}")

    names = [tool.get("name", tool.get("mcp_server_name")) for tool in tools_of(body)]
    if len(set(names)) < len(names):
        raise Refusal("tools: Tool names must be unique.")
    if names and all(tool.get("defer_loading") for tool in tools_of(body)):
        raise Refusal("At least one tool must have defer_loading=false.")
    for n, message in enumerate(body["messages"]):
        if "clear_at" in message:
            need(f"messages.{n}.clear_at", "mid-conversation-system-clear-at-2026-08-21")
        if "output_config" in message:
            need(f"messages.{n}.output_config", "mid-conversation-output-config-2026-07-01")
        for block in blocks(message["content"]):
            if block["type"] not in ("tool_addition", "tool_removal"):
                continue
            if message["role"] != "system":
                raise Refusal(f"messages.{n}: {block['type']} is only allowed in a system message")
            if definition := block["tool"].get("definition"):
                need(f"messages.{n}: tool_definition", INLINE_TOOLS)
                names.append(definition.get("name"))
                continue
            need(f"messages.{n}: {block['type']}", INLINE_TOOLS, TOOL_CHANGES)
            if block["tool"]["name"] not in names and "thread" not in body:
                raise Refusal(f"Tool reference '{block['tool']['name']}' not found in tools")
    if (forced := body.get("tool_choice", {}).get("name")) and forced not in names:
        raise Refusal(f"Tool '{forced}' not found in provided tools")


def _check_markers(api, body, found, long_ttl):
    for place, _, block, marker, _ in found:
        if marker and (block.get("type") in _NEVER_MARKED or "reasoningContent" in block):
            raise Refusal(f"{place}.cache_control: Extra inputs are not permitted")
        if marker and block.get("defer_loading"):
            raise Refusal(
                f"Tool '{block['name']}' cannot have both defer_loading=true and cache_control set."
            )
        if marker and marker.get("type") != ("ephemeral" if api == "anthropic" else "default"):
            raise Refusal(f"{place}.cache_control.type: Input tag is not known")
    placed = markers(body, api)
    if len(placed) > 4:
        raise Refusal(
            f"A maximum of 4 blocks with cache_control may be provided. Found {len(placed)}."
        )
    # A proxy that puts a marker of its own in front makes every 1h marker illegal.
    short = not long_ttl
    for place, ttl in placed:
        if ttl == "1h" and short:
            raise Refusal(f"{place}.cache_control.ttl: {TTL_ORDER}")
        short |= ttl == "5m"
    if body.get("cache_control") and found[-1].marker and placed[-1][1] != placed[-2][1]:
        raise Refusal("The top-level cache_control conflicts with the TTL of the last block.")


def _check_binding(body):
    if body.get("thinking", {}).get("block_binding", {}).get("prefix_mismatch_behavior") == (
        "drop_block"
    ):
        return
    for n, message in enumerate(body["messages"]):
        for block in blocks(message["content"]):
            if block["type"] == "thinking" and block["signature"] != signature(
                body | {"messages": body["messages"][:n]}
            ):
                raise Refusal(
                    f"messages.{n}.content.0: Invalid `signature` in `thinking` block. "
                    "The block is bound to a different conversation."
                )


def _check_bedrock(body, found, system_messages):
    def refuse(message):
        raise Refusal(message, body={"message": message})

    for field in body.keys() & {*_OPENAI_FIELDS, "cache_control", "tools"}:
        refuse(f"Malformed input request: extraneous key [{field}] is not permitted")
    for place, _, block, _, _ in found:
        if len(block) != 1:
            refuse(f"The ContentBlock object at {place} must set exactly one key.")
        for part in (block, *block.get("toolResult", {}).get("content", [])):
            if "text" in part and not part["text"].strip():
                refuse(f"The text field in the ContentBlock object at {place} is blank.")
            if "cachePoint" in part:
                refuse(f"The toolResult at {place} cannot hold a cachePoint.")
        if block.keys() & {"toolUse", "toolResult"} and not tools_of(body):
            refuse("The toolConfig field must be defined when using toolUse and toolResult.")
    messages, unanswered, previous = body["messages"], [], "assistant"
    for row in (tools_of(body), body.get("system"), *(message["content"] for message in messages)):
        if row and (isinstance(row, str) or "cachePoint" in row[0]):
            refuse("There is nothing available to cache. Please remove the invalid cache point.")
    for n, message in enumerate(messages):
        if message["role"] == "system":
            _check_system_message(messages, n, system_messages)
            continue
        if message["role"] == previous:
            refuse("A conversation must start with a user message, and its roles must alternate.")
        previous, content = message["role"], message["content"]
        results = [block["toolResult"]["toolUseId"] for block in content if "toolResult" in block]
        if sorted(results) != sorted(unanswered):
            refuse(f"Expected toolResult blocks at messages.{n}.content for: {unanswered}")
        unanswered = [block["toolUse"]["toolUseId"] for block in content if "toolUse" in block]


def _check_gemini(body):
    def refuse(message):
        error = {"code": 400, "message": message, "status": "INVALID_ARGUMENT"}
        raise Refusal(message, body={"error": error})

    parts = [part for content in body["contents"] for part in content["parts"]]
    parts += body.get("systemInstruction", {}).get("parts", [])
    foreign = {*_OPENAI_FIELDS, "cache_control", "prompt_cache_breakpoint", "cachePoint", "type"}
    for field in {key for holder in (body, *parts) for key in holder} & foreign:
        refuse(f'Invalid JSON payload received. Unknown name "{field}": Cannot find field.')
    if body.get("cachedContent") and body.keys() & {"systemInstruction", "tools", "toolConfig"}:
        refuse("CachedContent can not be used with system_instruction, tools or tool_config.")
    calls = 0
    for content in body["contents"]:
        if content.get("role", "user") not in ("user", "model"):
            refuse("Please use a valid role: user, model.")
        if not content["parts"]:
            refuse("contents.parts must not be empty.")
        if sum("functionResponse" in part for part in content["parts"]) != calls:
            refuse(
                "Please ensure that the number of function response parts is equal to the number "
                "of function call parts of the function call turn."
            )
        calls = sum("functionCall" in part for part in content["parts"])
