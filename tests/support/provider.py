"""A strict model provider on loopback, with a simulated prompt cache. A token is four bytes.

    with Provider(refuses=["prompt_cache_key"]) as provider:
        OpenAI(base_url=provider.url + "/v1", api_key="none")
        provider.requests  # every body that arrived, refused or not

It speaks chat completions, Responses and Messages, streamed or not. `Model` is the same without
HTTP. `answer(api, body)` may return a text, or a tool call as `{"name": ..., "arguments": {...}}`.
"""

import gzip
import json
import os.path
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support import provider_replies
from tests.support.provider_rules import Refusal, check, flatten, units

APIS = {"completions": "openai-chat", "responses": "openai-responses", "messages": "anthropic"}


def _shared(one, other):
    return len(os.path.commonprefix([one, other]))  # noqa: RUF071 (by character is meant)


class Model:
    """OpenAI's APIs cache the longest common prefix. Anthropic's caches only at breakpoints."""

    def __init__(self, *, minimum=0, step=1, **rules):
        self.minimum, self.step, self.rules = minimum, step, rules
        self.requests = []
        self.counts = []  # (read, written, uncached) of each request that was answered
        self.cache = set()

    def usage(self, api, body):
        """Takes a request, and returns its usage in the API's shape."""
        self.requests.append(body)
        check(api, body, **self.rules)
        flat = flatten(api, body)
        total = len("".join(flat)) // 4
        caching = self._at_breakpoints if api == "anthropic" else self._by_prefix
        read, written = caching(body, flat) if total >= self.minimum else (0, 0)
        self.counts.append((read, written, total - read - written))
        if api == "anthropic":
            return {
                "input_tokens": total - read - written,
                "cache_read_input_tokens": read,
                "cache_creation_input_tokens": written,
                "output_tokens": 1,
            }
        prompt, output = ("prompt", "completion") if api == "openai-chat" else ("input", "output")
        return {
            f"{prompt}_tokens": total,
            f"{prompt}_tokens_details": {"cached_tokens": read},
            f"{output}_tokens": 1,
            "total_tokens": total + 1,
        }

    def _by_prefix(self, body, flat):
        text = "".join(flat)
        earlier = (old for model, old in self.cache if model == body["model"])
        shared = max((_shared(text, old) for old in earlier), default=0)
        self.cache.add((body["model"], text))
        return shared // 4 // self.step * self.step, 0

    def _at_breakpoints(self, body, flat):
        ends = [
            n + 1 for n, unit in enumerate(units("anthropic", body)) if "cache_control" in unit[2]
        ]
        ends += [len(flat)] if "cache_control" in body else []
        near = {n for end in ends for n in range(max(end - 20, 1), end + 1)}
        hit = max((n for n in near if (body["model"], "".join(flat[:n])) in self.cache), default=0)
        self.cache.update((body["model"], "".join(flat[:end])) for end in ends)
        read = len("".join(flat[:hit])) // 4
        return read, len("".join(flat[: max(ends, default=0)])) // 4 - read


class Provider(Model):
    def __init__(self, answer=lambda api, body: "ok", **options):
        super().__init__(**options)
        self.answer = answer
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.provider = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        provider = self.server.provider
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        api = APIS.get(self.path.partition("?")[0].rpartition("/")[2])
        try:
            if not api:
                raise Refusal("Not found", status=404)
            usage = provider.usage(api, body)
        except Refusal as refusal:
            self._send(refusal.status, "application/json", json.dumps(refusal.body))
            return
        reply, events = provider_replies.build(api, body, provider.answer(api, body), usage)
        if not body.get("stream"):
            self._send(200, "application/json", json.dumps(reply))
        elif api == "openai-chat":
            lines = [*map(json.dumps, events), "[DONE]"]
            self._send(200, "text/event-stream", "".join(f"data: {line}\n\n" for line in lines))
        else:
            lines = (f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
            self._send(200, "text/event-stream", "".join(lines))

    def _send(self, status, content_type, text):
        data = text.encode()
        self.send_response(status)
        if "gzip" in self.headers.get("accept-encoding", ""):  # as real providers do
            data = gzip.compress(data)
            self.send_header("content-encoding", "gzip")
        self.send_header("content-type", content_type)
        self.send_header("content-length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass
