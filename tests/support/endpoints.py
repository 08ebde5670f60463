"""Each kind of endpoint, and one conversation spelled in any of the five APIs.

The URLs are only names for rcd to look up. Nothing is sent to them.
"""

from typing import NamedTuple

from tests.support.provider import Model
from tests.support.provider_rules import signature


class Endpoint(NamedTuple):
    api: str
    url: str
    model: str
    terms: dict  # the arguments of its `Model`

    def provider(self, **terms):
        return Model(**self.terms | terms)


def _openai(api, model, **terms):
    path = "chat/completions" if api == "openai-chat" else "responses"
    return Endpoint(api, f"https://api.openai.com/v1/{path}", model, {"keyed": True} | terms)


def _claude(model, **terms):
    return Endpoint("anthropic", "https://api.anthropic.com/v1/messages", model, terms)


def _local(api, path, model, **terms):
    return Endpoint(
        api, f"http://localhost:8080/v1/{path}", model, terms | {"system_messages": False}
    )


_GEMINI = "https://generativelanguage.googleapis.com/v1beta/models/gemini-2.5-pro:generateContent"
_BEDROCK = "https://bedrock-runtime.us-east-1.amazonaws.com/model/us.anthropic.claude-sonnet-4-6"
_DAY = 86_400

ENDPOINTS = {
    "gpt-5.4": _openai("openai-chat", "gpt-5.4", minimum=1024, step=128, lifetime=_DAY),
    "gpt-5.5-responses": _openai(
        "openai-responses", "gpt-5.5", minimum=1024, step=2048, lifetime=_DAY
    ),
    "gpt-6.2": _openai("openai-chat", "gpt-6.2-sol", minimum=1024, read_price=0.05),
    "gpt-5.6-responses": _openai("openai-responses", "gpt-5.6", minimum=1024),
    "sonnet-5.6": _claude("claude-sonnet-5-6", minimum=512, read_price=0.05),
    "sonnet-4.6": _claude("claude-sonnet-4-6", minimum=1024, system_messages=False),
    "haiku-4.5": _claude("claude-haiku-4-5", minimum=4096, system_messages=False),
    "gemini": Endpoint("gemini", _GEMINI, "gemini-2.5-pro", {"minimum": 2048}),
    "bedrock": Endpoint(
        "bedrock-converse",
        f"{_BEDROCK}/converse",
        "us.anthropic.claude-sonnet-4-6",
        {"minimum": 1024, "system_messages": False},
    ),
    "local": _local("openai-chat", "chat/completions", "gemma-3", alternates=True),
    "local-responses": _local("openai-responses", "responses", "qwen3"),
}


class Said(NamedTuple):
    role: str  # "user" or "assistant"
    text: str
    signed: str | None = None  # the signature of a thinking block in front, on Anthropic


class Calls(NamedTuple):
    """The model's tool calls, and their results."""

    results: dict  # by the call's id
    signed: str | None = None
    server_tool: str | None = None  # the id of a server tool's call that stays open, on Anthropic


class Habits(NamedTuple):
    """How a host spells its requests."""

    blocks: bool = False  # lists of blocks where a string would do
    instructions: bool = False  # on Responses, the field of that name for the prompt
    marks: tuple = ()  # on Anthropic and Bedrock: "tools", "system", "last" or "top"
    ttl: str | None = None


def spell(endpoint, prompt, history, tools=None, habits=Habits()):  # noqa: B008 (immutable)
    """`prompt` is a text or a list of them. `tools` maps names to descriptions."""
    texts = [prompt] if isinstance(prompt, str) else prompt
    specs = [{"name": name, "description": text} for name, text in (tools or {}).items()]
    return _SPELLINGS[endpoint.api](endpoint.model, texts, history, specs, habits)


def signed(turn, request):
    """The model's turn with a thinking block that is bound to the request that it answers."""
    return turn._replace(signed=signature(request))


def _schema():
    return {"type": "object", "properties": {"path": {"type": "string"}}}


def _content(text, habits, kind="text"):
    return [{"type": kind, "text": text}] if habits.blocks and text else text


def _chat(model, texts, history, specs, habits):
    messages = [{"role": "system", "content": _content(text, habits)} for text in texts]
    for turn in history:
        if isinstance(turn, Said):
            messages.append({"role": turn.role, "content": _content(turn.text, habits)})
            continue
        function = {"name": "read", "arguments": "{}"}
        calls = [{"id": call, "type": "function", "function": function} for call in turn.results]
        messages.append({"role": "assistant", "content": None, "tool_calls": calls})
        for call, result in turn.results.items():
            messages.append(
                {"role": "tool", "tool_call_id": call, "content": _content(result, habits)}
            )
    tools = [{"type": "function", "function": spec | {"parameters": _schema()}} for spec in specs]
    return {"model": model, "messages": messages} | ({"tools": tools} if tools else {})


def _responses(model, texts, history, specs, habits):
    body = {"model": model}
    if habits.instructions:
        body["instructions"], *texts = texts
    items = [{"role": "developer", "content": _content(t, habits, "input_text")} for t in texts]
    for turn in history:
        if isinstance(turn, Said):
            content = (
                _content(turn.text, habits, "input_text") if turn.role == "user" else turn.text
            )
            items.append({"role": turn.role, "content": content})
            continue
        for call in turn.results:
            items.append(
                {"type": "function_call", "call_id": call, "name": "read", "arguments": "{}"}
            )
        for call, result in turn.results.items():
            output = _content(result, habits, "input_text")
            items.append({"type": "function_call_output", "call_id": call, "output": output})
    tools = [
        {"type": "function", **spec, "parameters": _schema(), "strict": False} for spec in specs
    ]
    return body | {"input": items} | ({"tools": tools} if tools else {})


def _anthropic(model, texts, history, specs, habits):
    habits = habits._replace(blocks=habits.blocks or bool(habits.marks))
    system = [{"type": "text", "text": text} for text in texts]
    messages = []
    for turn in history:
        front = [{"type": "thinking", "thinking": "Hm.", "signature": turn.signed}] * bool(
            turn.signed
        )
        if isinstance(turn, Said):
            own = [*front, {"type": "text", "text": turn.text}]
            messages.append(
                {"role": turn.role, "content": own if front or habits.blocks else turn.text}
            )
            continue
        if turn.server_tool:
            search = {"name": "web_search", "input": {"query": "prices"}}
            front.append({"type": "server_tool_use", "id": turn.server_tool} | search)
        uses = [
            {"type": "tool_use", "id": call, "name": "read", "input": {}} for call in turn.results
        ]
        results = [
            {"type": "tool_result", "tool_use_id": call, "content": _content(result, habits)}
            for call, result in turn.results.items()
        ]
        messages.append({"role": "assistant", "content": front + uses})
        messages.append({"role": "user", "content": results})
    tools = [spec | {"input_schema": _schema()} for spec in specs]
    body = {"model": model, "max_tokens": 500, "messages": messages}
    body["system"] = system if habits.blocks or len(texts) > 1 else texts[0]
    ends = {"tools": tools[-1:], "system": system[:1], "top": [body]}
    for place in habits.marks:
        for holder in ends.get(place, messages[-1]["content"][-1:]):
            holder["cache_control"] = {"type": "ephemeral"} | _ttl(habits)
    return body | ({"tools": tools} if tools else {})


def _ttl(habits):
    return {"ttl": habits.ttl} if habits.ttl else {}


def _gemini(model, texts, history, specs, habits):
    contents = []
    for turn in history:
        if isinstance(turn, Said):
            role = "user" if turn.role == "user" else "model"
            contents.append({"role": role, "parts": [{"text": turn.text}]})
            continue
        calls = [
            {"functionCall": {"id": call, "name": "read", "args": {}}} for call in turn.results
        ]
        results = [
            {"functionResponse": {"id": call, "name": "read", "response": {"output": result}}}
            for call, result in turn.results.items()
        ]
        contents += [{"role": "model", "parts": calls}, {"role": "user", "parts": results}]
    declared = [spec | {"parametersJsonSchema": _schema()} for spec in specs]
    body = {
        "systemInstruction": {"parts": [{"text": text} for text in texts]},
        "contents": contents,
    }
    return body | ({"tools": [{"functionDeclarations": declared}]} if declared else {})


def _bedrock(model, texts, history, specs, habits):
    messages = []
    for turn in history:
        if isinstance(turn, Said):
            if messages and messages[-1]["role"] == turn.role:  # its roles must alternate
                messages[-1]["content"].append({"text": turn.text})
            else:
                messages.append({"role": turn.role, "content": [{"text": turn.text}]})
            continue
        uses = [
            {"toolUse": {"toolUseId": call, "name": "read", "input": {}}} for call in turn.results
        ]
        results = [
            {"toolResult": {"toolUseId": call, "content": [{"text": result or "(none)"}]}}
            for call, result in turn.results.items()
        ]
        messages += [{"role": "assistant", "content": uses}, {"role": "user", "content": results}]
    system = [{"text": text} for text in texts]
    tools = [{"toolSpec": spec | {"inputSchema": {"json": _schema()}}} for spec in specs]
    for place in habits.marks:
        if row := {"tools": tools, "system": system}.get(place, messages[-1]["content"]):
            point = {"cachePoint": {"type": "default"} | _ttl(habits)}
            row.insert(1 if row is system else len(row), point)
    return {"system": system, "messages": messages} | (
        {"toolConfig": {"tools": tools}} if tools else {}
    )


_SPELLINGS = {
    "openai-chat": _chat,
    "openai-responses": _responses,
    "anthropic": _anthropic,
    "gemini": _gemini,
    "bedrock-converse": _bedrock,
}
