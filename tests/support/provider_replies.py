"""An answer in each API's form: the whole reply, and the events of its stream."""

import json
import struct
import uuid
import zlib


def usage(api, read, written, uncached, output):
    """`written` counts tokens by their lifetime."""
    total = read + written.total() + uncached
    if api == "anthropic":
        return {
            "input_tokens": uncached,
            "cache_read_input_tokens": read,
            "cache_creation_input_tokens": written.total(),
            "cache_creation": {f"ephemeral_{t}_input_tokens": written[t] for t in ("5m", "1h")},
            "output_tokens": output,
        }
    if api == "bedrock-converse":
        return {
            "inputTokens": uncached,
            "cacheReadInputTokens": read,
            "cacheWriteInputTokens": written.total(),
            "cacheDetails": [{"ttl": ttl, "inputTokens": n} for ttl, n in written.items() if n],
            "outputTokens": output,
            "totalTokens": total + output,
        }
    if api == "gemini":
        counts = {"promptTokenCount": total, "cachedContentTokenCount": read}
        counts |= {"candidatesTokenCount": output, "totalTokenCount": total + output}
        return {name: count for name, count in counts.items() if count}
    given, made = ("prompt", "completion") if api == "openai-chat" else ("input", "output")
    writes = {"cache_write_tokens": written.total()} if written else {}
    return {
        f"{given}_tokens": total,
        f"{given}_tokens_details": {"cached_tokens": read} | writes,
        f"{made}_tokens": output,
        "total_tokens": total + output,
    }


def build(api, body, answer, usage, number=1):
    call = answer | {"id": f"call_{uuid.uuid4().hex[:12]}"} if isinstance(answer, dict) else None
    form = {
        "openai-chat": _chat,
        "openai-responses": _responses,
        "anthropic": _anthropic,
        "gemini": _gemini,
        "bedrock-converse": _bedrock,
    }[api]
    return form(body, answer, call, usage, number)


def stream(api, events):
    """The content type and the bytes."""
    if api == "bedrock-converse":
        return "application/vnd.amazon.eventstream", b"".join(_frame(*event) for event in events)
    if api in ("openai-chat", "gemini"):
        lines = [f"data: {json.dumps(event)}" for event in events]
        lines += ["data: [DONE]"] * (api == "openai-chat")
    else:
        lines = [f"event: {event['type']}\ndata: {json.dumps(event)}" for event in events]
    return "text/event-stream", "".join(f"{line}\n\n" for line in lines).encode()


def _frame(kind, payload):
    named = {":event-type": kind, ":content-type": "application/json", ":message-type": "event"}
    headers = b"".join(
        struct.pack(f">B{len(k)}sBH{len(v)}s", len(k), k.encode(), 7, len(v), v.encode())
        for k, v in named.items()
    )
    data = json.dumps(payload).encode()
    frame = struct.pack(">II", len(headers) + len(data) + 16, len(headers))
    frame += struct.pack(">I", zlib.crc32(frame)) + headers + data
    return frame + struct.pack(">I", zlib.crc32(frame))


def _chat(body, text, call, usage, number):
    message = {"role": "assistant", "content": None if call else text}
    if call:
        function = {"name": call["name"], "arguments": json.dumps(call["arguments"])}
        message["tool_calls"] = [
            {"index": 0, "id": call["id"], "type": "function", "function": function}
        ]
    stop = {"index": 0, "finish_reason": "tool_calls" if call else "stop"}
    head = {"id": f"chatcmpl-{number}", "created": 1, "model": body["model"]}
    chunk = head | {"object": "chat.completion.chunk"}
    events = [
        chunk | {"choices": [{"index": 0, "delta": message, "finish_reason": None}]},
        chunk | {"choices": [stop | {"delta": {}}]},
    ]
    if (body.get("stream_options") or {}).get("include_usage"):
        events.append(chunk | {"choices": [], "usage": usage})
    choices = [stop | {"message": message}]
    return head | {"object": "chat.completion", "choices": choices, "usage": usage}, events


def _responses(body, text, call, usage, number):
    item = {"id": f"item_{number}", "status": "completed"}
    place = {"output_index": 0, "content_index": 0, "item_id": item["id"]}
    if call:
        arguments = json.dumps(call["arguments"])
        item |= {"type": "function_call", "call_id": call["id"], "name": call["name"]}
        empty, item = item | {"arguments": ""}, item | {"arguments": arguments}
        parts = [place | {"type": "response.function_call_arguments.delta", "delta": arguments}]
    else:
        part = {"type": "output_text", "text": text, "annotations": []}
        item |= {"type": "message", "role": "assistant"}
        empty, item = item | {"content": []}, item | {"content": [part]}
        parts = [
            place | {"type": "response.content_part.added", "part": part | {"text": ""}},
            place | {"type": "response.output_text.delta", "delta": text, "logprobs": []},
        ]
    head = {"id": f"resp_{number}", "object": "response", "created_at": 1, "model": body["model"]}
    reply = head | {"status": "completed", "output": [item], "usage": usage}
    events = [
        {"type": "response.created", "response": head | {"output": [], "usage": None}},
        {"type": "response.output_item.added", "output_index": 0, "item": empty},
        *parts,
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": reply},
    ]
    return reply, [event | {"sequence_number": n} for n, event in enumerate(events)]


def _anthropic(body, text, call, usage, number):
    if call:
        empty = {"type": "tool_use", "id": call["id"], "name": call["name"], "input": {}}
        block = empty | {"input": call["arguments"]}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(call["arguments"])}
    else:
        empty, block = {"type": "text", "text": ""}, {"type": "text", "text": text}
        delta = {"type": "text_delta", "text": text}
    head = {"id": f"msg_{number}", "type": "message", "role": "assistant", "model": body["model"]}
    stop = {"stop_reason": "tool_use" if call else "end_turn", "stop_sequence": None}
    early = usage | {"output_tokens": 1}  # only the stream's end has the true count
    events = [
        {"type": "message_start", "message": head | {"content": [], "usage": early}},
        {"type": "content_block_start", "index": 0, "content_block": empty},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {
            "type": "message_delta",
            "delta": stop,
            "usage": {"output_tokens": usage["output_tokens"]},
        },
        {"type": "message_stop"},
    ]
    return head | stop | {"content": [block], "usage": usage}, events


def _gemini(body, text, call, usage, number):
    part = {"text": text}
    if call:
        part = {"functionCall": {"id": call["id"], "name": call["name"], "args": call["arguments"]}}
    candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP", "index": 0}
    reply = {"candidates": [candidate], "usageMetadata": usage, "responseId": f"gemini-{number}"}
    return reply, [reply]


def _bedrock(body, text, call, usage, number):
    place, block, delta = {"contentBlockIndex": 0}, {"text": text}, {"text": text}
    events = [("messageStart", {"role": "assistant"})]
    if call:
        use = {"toolUseId": call["id"], "name": call["name"]}
        block = {"toolUse": use | {"input": call["arguments"]}}
        delta = {"toolUse": {"input": json.dumps(call["arguments"])}}
        events.append(("contentBlockStart", place | {"start": {"toolUse": use}}))
    stop = {"stopReason": "tool_use" if call else "end_turn"}
    figures = {"usage": usage, "metrics": {"latencyMs": 1}}
    events += [
        ("contentBlockDelta", place | {"delta": delta}),
        ("contentBlockStop", place),
        ("messageStop", stop),
        ("metadata", figures),
    ]
    return {
        "output": {"message": {"role": "assistant", "content": [block]}}
    } | stop | figures, events
