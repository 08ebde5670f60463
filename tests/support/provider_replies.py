"""An answer in each API's form: the whole reply, and the events of its stream."""

import json
import uuid


def build(api, body, answer, usage):
    call = answer | {"id": f"call_{uuid.uuid4().hex[:12]}"} if isinstance(answer, dict) else None
    form = {"openai-chat": _chat, "openai-responses": _responses, "anthropic": _anthropic}[api]
    return form(body, answer, call, usage)


def _chat(body, text, call, usage):
    message = {"role": "assistant", "content": None if call else text}
    if call:
        function = {"name": call["name"], "arguments": json.dumps(call["arguments"])}
        message["tool_calls"] = [
            {"index": 0, "id": call["id"], "type": "function", "function": function}
        ]
    stop = {"index": 0, "finish_reason": "tool_calls" if call else "stop"}
    head = {"id": "chatcmpl-1", "created": 1, "model": body["model"]}
    chunk = head | {"object": "chat.completion.chunk"}
    events = [
        chunk | {"choices": [{"index": 0, "delta": message, "finish_reason": None}]},
        chunk | {"choices": [stop | {"delta": {}}]},
    ]
    if (body.get("stream_options") or {}).get("include_usage"):
        events.append(chunk | {"choices": [], "usage": usage})
    choices = [stop | {"message": message}]
    return head | {"object": "chat.completion", "choices": choices, "usage": usage}, events


def _responses(body, text, call, usage):
    item = {"id": "item_1", "status": "completed"}
    place = {"output_index": 0, "content_index": 0, "item_id": "item_1"}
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
    head = {"id": "resp_1", "object": "response", "created_at": 1, "model": body["model"]}
    reply = head | {"status": "completed", "output": [item], "usage": usage}
    events = [
        {"type": "response.created", "response": head | {"output": [], "usage": None}},
        {"type": "response.output_item.added", "output_index": 0, "item": empty},
        *parts,
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": reply},
    ]
    return reply, [event | {"sequence_number": n} for n, event in enumerate(events)]


def _anthropic(body, text, call, usage):
    if call:
        empty = {"type": "tool_use", "id": call["id"], "name": call["name"], "input": {}}
        block = empty | {"input": call["arguments"]}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(call["arguments"])}
    else:
        empty, block = {"type": "text", "text": ""}, {"type": "text", "text": text}
        delta = {"type": "text_delta", "text": text}
    head = {"id": "msg_1", "type": "message", "role": "assistant", "model": body["model"]}
    stop = {"stop_reason": "tool_use" if call else "end_turn", "stop_sequence": None}
    events = [
        {"type": "message_start", "message": head | {"content": [], "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": empty},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": stop, "usage": {"output_tokens": 1}},
        {"type": "message_stop"},
    ]
    return head | stop | {"content": [block], "usage": usage}, events
