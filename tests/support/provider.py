"""A strict model provider on loopback, with a simulated prompt cache and a bill.

    with Provider(refuses=["prompt_cache_key"]) as provider:
        OpenAI(base_url=provider.url + "/v1", api_key="none")
        provider.requests  # every body that arrived, refused or not

It speaks chat completions, Responses, Messages, Gemini's API and Bedrock Converse, streamed or not.
`Model` is the same without HTTP. `answer(api, body)` may return a text, or a tool call as
`{"name": ..., "arguments": {...}}`.
"""

import gzip
import json
import math
import re
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

from tests.support import provider_caches, provider_replies
from tests.support.provider_rules import Refusal, check, has_breakpoints
from tests.support.provider_units import HISTORY, messages_of, read

APIS = {
    "completions": "openai-chat",
    "responses": "openai-responses",
    "messages": "anthropic",
    "generateContent": "gemini",
    "streamGenerateContent": "gemini",
    "converse": "bedrock-converse",
    "converse-stream": "bedrock-converse",
}


class Model:
    """Anthropic and Bedrock cache at markers, GPT-5.6 and later at breakpoints, and all others the
    longest prefix, in steps of `step` tokens and for `lifetime` seconds.

    Time stands still until a test moves `now`. `size` gives a text's tokens, by default one for
    four characters. With `keyed`, only requests with the same `prompt_cache_key` share a cache.
    `rules` are those of `provider_rules.check`.
    """

    def __init__(
        self,
        *,
        minimum=0,
        step=1,
        lifetime=math.inf,
        read_price=0.1,
        keyed=False,
        size=lambda text: len(text) / 4,
        **rules,
    ):
        self.minimum, self.step, self.lifetime, self.rules = minimum, step, lifetime, rules
        self.read_price, self.keyed, self.size = read_price, keyed, size
        self.now = 0
        self.requests = []
        self.headers = []  # of each request
        self.counts = []  # (read, written, uncached) of each request that was answered
        self.costs = []  # of the input of each, in plain input tokens
        self.output_tokens = 0
        self.cache = defaultdict(dict)
        self._chains = {}  # by a reply's id: its whole request, with the reply at the end

    @property
    def bill(self):
        return sum(self.costs)

    def usage(self, api, body, headers=None, url="", output=1):
        """Takes a request, and returns its usage in the API's shape."""
        return self._usage(api, self._take(api, body, headers, url), output)

    def respond(self, api, body, answer, headers=None, url=""):
        """Takes a request, and returns the reply and its stream. A later one may chain to it."""
        taken = self._take(api, body, headers, url)
        whole = self._unchained(api, body)
        said = answer(api, whole)
        usage = self._usage(api, taken, max(int(self.size(str(said))), 1))
        reply, events = provider_replies.build(api, body, said, usage, len(self.counts))
        if api == "openai-responses":
            self._chains[reply["id"]] = {"input": [*messages_of(api, whole), *reply["output"]]}
        elif "thread" in body:
            message = {"role": "assistant", "content": reply["content"]}
            self._chains[reply["id"]] = whole | {"messages": [*whole["messages"], message]}
        return reply, events

    def _unchained(self, api, body):
        """A chain that began elsewhere is taken on trust."""
        link = body.get("previous_response_id") or body.get("thread", {}).get("previous_message_id")
        if not (earlier := self._chains.get(link)):
            return body
        own = {k: v for k, v in body.items() if k not in ("previous_response_id", "thread")}
        if "thread" in body:  # the markers of a thread's earlier requests are spent
            earlier = json.loads(json.dumps(earlier), object_hook=_without_marker)
        return earlier | own | {HISTORY[api]: [*earlier[HISTORY[api]], *messages_of(api, body)]}

    def _take(self, api, body, headers, url):
        self.requests.append(body)
        self.headers.append(headers or {})
        body = self._unchained(api, body)
        check(api, body, headers, **self.rules)
        in_url = re.search(r"/models?/([^/:]+)", url)
        model = unquote(in_url[1]) if in_url else body.get("model", "")
        entries = self.cache[model, self.keyed and body.get("prompt_cache_key")]
        units, terms = read(api, body), {"now": self.now, "minimum": self.minimum}
        if api in ("anthropic", "bedrock-converse"):
            caching, terms = provider_caches.anthropic_markers, terms | {"body": body}
        elif has_breakpoints(model):
            caching, terms = provider_caches.openai_breakpoints, terms | {"body": body}
        else:
            caching = provider_caches.longest_prefix
            terms |= {"lifetime": self.lifetime, "step": self.step}
        hit, written = caching(entries, units, self.size, **terms)
        uncached = int(sum(self.size(unit.text) for unit in units)) - hit - written.total()
        self.counts.append((hit, written.total(), uncached))
        writing = sum(provider_caches.WRITE_PRICES[ttl] * n for ttl, n in written.items())
        self.costs.append(hit * self.read_price + writing + uncached)
        return hit, written, uncached

    def _usage(self, api, taken, output):
        self.output_tokens += output
        return provider_replies.usage(api, *taken, output)


def _without_marker(mapping):
    return {key: value for key, value in mapping.items() if key != "cache_control"}


class Provider(Model):
    def __init__(self, answer=lambda api, body: "ok", **options):
        super().__init__(**options)
        self.answer = answer
        self.lock = threading.Lock()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.provider = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def _take(self, *request):
        with self.lock:
            return super()._take(*request)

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
        action = re.split("[/:]", urlsplit(self.path).path)[-1]
        headers = {name.lower(): value for name, value in self.headers.items()}
        try:
            if not (api := APIS.get(action)):
                raise Refusal("Not found", status=404)
            reply, events = provider.respond(api, body, provider.answer, headers, self.path)
        except Refusal as refusal:
            kind = {"x-amzn-errortype": "ValidationException"} if "converse" in action else {}
            self._send(refusal.status, "application/json", json.dumps(refusal.body).encode(), kind)
            return
        if body.get("stream") or "stream" in action:
            self._send(200, *provider_replies.stream(api, events))
        else:
            self._send(200, "application/json", json.dumps(reply).encode())

    def _send(self, status, content_type, data, headers=None):
        self.send_response(status)
        if "gzip" in self.headers.get("accept-encoding", ""):  # as real providers do
            data = gzip.compress(data)
            self.send_header("content-encoding", "gzip")
        for name, value in (headers or {}).items():
            self.send_header(name, value)
        self.send_header("content-type", content_type)
        self.send_header("content-length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass
