"""A model on loopback that answers every request with Agent Zero's `response` tool."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

USAGE = {"input_tokens": 1000, "input_tokens_details": {"cached_tokens": 900}, "output_tokens": 9}


def _chat(text):
    choice = {"index": 0, "delta": {"role": "assistant", "content": text}}
    yield {"id": "c", "object": "chat.completion.chunk", "model": "test", "choices": [choice]}


def _messages(text):
    message = {"id": "m", "role": "assistant", "content": [], "usage": {"input_tokens": 1}}
    yield {"type": "message_start", "message": message}
    yield {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}}
    yield {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": text}}
    yield {"type": "message_stop"}


def _responses(text):
    place = {"item_id": "i", "output_index": 0, "content_index": 0}
    yield {"type": "response.output_text.delta", "delta": text, **place}


def _native_call(text):
    """Agent Zero reads this kind of answer to its end, where the usage is."""
    arguments = json.dumps(json.loads(text)["tool_args"])
    call = {"type": "function_call", "id": "f", "call_id": "f", "name": "response"}
    response = {"id": "r", "created_at": 1, "output": [call | {"arguments": arguments}]}
    usage = USAGE | {"total_tokens": 1009}
    yield {"type": "response.completed", "response": response | {"usage": usage}}


class ModelServer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.bodies = []
        self.calls_natively = False
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        bodies = self.server.bodies
        bodies.append(json.loads(self.rfile.read(int(self.headers["content-length"]))))
        text = json.dumps({"tool_name": "response", "tool_args": {"text": f"answer {len(bodies)}"}})
        kinds = {"completions": _chat, "messages": _messages, "responses": _responses}
        events = _native_call if self.server.calls_natively else kinds[self.path.split("/")[-1]]
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        self.wfile.write("".join(f"data: {json.dumps(e)}\n\n" for e in events(text)).encode())

    def log_message(self, *_):
        pass
