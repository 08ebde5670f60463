"""Changes to the system prompt that a real model follows.

Set LLAMA_SERVER to llama.cpp's `llama-server`, and LLAMA_MODEL to a GGUF chat model that can follow
a rule, such as SmolLM2-1.7B-Instruct. To keep its answers between runs, set LLAMA_ANSWERS to a
folder. Wrong answers are printed on standard error.

The peer is the fresh prompt, which a host sends without rcd. The frozen prompt is the control: it
never gets the change, and so shows what the model would guess. Where rcd re-pins it sends the
fresh prompt, so the cases that went as updates are also scored alone.
"""

import hashlib
import json
import os
import sys
import tempfile
import uuid
from pathlib import Path
from typing import NamedTuple

from tests.benchmarks.harness import Row
from tests.benchmarks.obedience_cases import KINDS, Case
from tests.benchmarks.obedience_hosts import HOSTS
from tests.benchmarks.prefix_cache import llama_server, post
from tests.support.daemon import Daemon

FRESH, FROZEN = "the fresh prompt", "the frozen prompt"
OPTIONS = {"default options": {}, "trust_user": {"trust_user": True}}
TARGET = 0.95


class Score(Row):
    """A row of right answers, of which more is better."""

    @property
    def ratio(self):
        return self.ours / self.theirs if self.theirs else float("nan")


class Outcome(NamedTuple):
    case: Case
    is_followed: bool
    is_update: bool


def body_of(case, prompt, turn=2):
    messages = case.messages(prompt, turn)
    return {"model": "local", "messages": messages, "temperature": 0, "max_tokens": 24}


def request_of(case, way, rcd, url):
    """The conversation's last request. The model's earlier replies are the case's own."""
    if way not in OPTIONS:
        return body_of(case, case.prompts[0 if way == FROZEN else -1])
    chat = rcd.session(uuid.uuid4().hex, **OPTIONS[way])
    for turn, prompt in enumerate(case.prompts):
        request = chat.prepare_request(body_of(case, prompt, turn), "openai-chat", url)
        assert not request.skipped, request.skipped
        chat.record_usage(request, None)
    return request.body


def answer_to(body, url, folder):
    """No request is asked twice, so a re-pin scores exactly as the fresh prompt does."""
    key = json.dumps([Path(os.environ["LLAMA_MODEL"]).name, body], sort_keys=True)
    kept = folder / hashlib.sha256(key.encode()).hexdigest()
    if not kept.exists():
        kept.write_text(post(url, body)["choices"][0]["message"]["content"], "utf-8")
    return kept.read_text("utf-8")


def outcomes(rcd, url, folder):
    found = {way: [] for way in (FROZEN, *OPTIONS, FRESH)}
    for host in HOSTS:  # in this order, most requests begin like the one before
        for way, results in found.items():
            for case in host.cases:
                body = request_of(case, way, rcd, url)
                answer = answer_to(body, url, folder)
                is_update = "<system-update" in json.dumps(body["messages"][-1])
                results.append(Outcome(case, case.is_followed_by(answer), is_update))
                if way != FROZEN and not results[-1].is_followed:
                    print(f"{way}, {case.kind}: {case.talk[-1]} {answer!r}", file=sys.stderr)
    return found


def score(what, way, pairs, target=None):
    ours, fresh = (sum(pair[side].is_followed for pair in pairs) for side in (0, 1))
    if way in OPTIONS:
        way += f", {sum(outcome.is_update for outcome, _ in pairs)} as updates"
    return Score(what, way, ours, FRESH, fresh, target, f"of {len(pairs)}")


def rows():
    with llama_server() as url, Daemon() as daemon, tempfile.TemporaryDirectory() as scratch:
        folder = Path(os.environ.get("LLAMA_ANSWERS") or scratch)
        folder.mkdir(parents=True, exist_ok=True)
        found = outcomes(daemon.start().client(), f"{url}/v1/chat/completions", folder)
    fresh = found.pop(FRESH)
    for way, results in found.items():
        pairs = list(zip(results, fresh, strict=True))
        for kind in KINDS:
            yield score(kind, way, [pair for pair in pairs if pair[0].case.kind == kind])
        yield score("every case", way, pairs, TARGET if way in OPTIONS else None)
        if way in OPTIONS:
            yield score("updates alone", way, [pair for pair in pairs if pair[0].is_update], TARGET)
