import asyncio
import enum
import os
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rcd_client import AsyncClient, BadRequest, LimitExceeded
from rcd_client.calls import token_memory, tokens
from rcd_protocol import messages
from tests.daemon.tokens import texts
from tests.support.vocabularies import model_oracle, true_count

# The most that is sent again: the last chunk, and the few characters that a probe leaves in doubt.
CHUNK = 7500


@pytest.fixture
def sent(monkeypatch):
    """The number of characters in each counting request."""
    sizes, pack = [], messages.request

    def record(call_id, method, args):
        if method.startswith("count_tokens"):
            sizes.append(sum(map(len, args.get("texts") or [args["text"]])))
        return pack(call_id, method, args)

    monkeypatch.setattr(messages, "request", record)
    return sizes


@pytest.mark.parametrize("size", [0, 100, 50_000])
def test_a_repeated_text_is_answered_locally_for_its_own_encoding_only(rcd, sent, size):
    for _ in range(3):
        text = texts.cjk(size)
        assert rcd.count_tokens(text) == true_count(text)
        assert rcd.count_tokens(text, "o200k_base") == true_count(text, "o200k_base")
        assert rcd.count_tokens(text, model="gpt-4o") == true_count(text, "o200k_base")
    assert sent == [size] * 3


def test_a_growing_text_sends_only_what_is_new(rcd, sent):
    text = texts.prose(100_000)
    for turn in range(25):
        text += texts.prose(2000, turn) + "😀" * (turn == 12)
        assert rcd.count_tokens(text) == true_count(text)
    assert max(sent[-24:]) < 2100


@pytest.mark.parametrize("model", ["deepseek-chat", "mixtral-8x7b"])
def test_a_text_that_grows_through_a_tag_is_counted_exactly_from_its_end(rcd, sent, model):
    text, true_count = texts.prose(17_000), model_oracle(model)
    for addition in ["", *"a b <think>c d</think> e"]:
        text += addition
        assert rcd.count_tokens(text, model=model) == true_count(text)
    assert max(sent[1:]) < 300


@pytest.mark.parametrize("opening", [0, 30_000])
@pytest.mark.parametrize("tail", [0, 1000, 12_000])
def test_interleaved_conversations_send_only_their_ends(rcd, sent, opening, tail):
    histories = [texts.prose(opening, 99) + texts.prose(20_000, n) for n in range(20)]
    for turn in range(4):
        sent.clear()
        for n in range(20):
            histories[n] += texts.prose(2000, f"{n} {turn}")
            text = histories[n] + texts.prose(tail, f"tail {turn}")
            assert rcd.count_tokens(text) == true_count(text)
        assert max(sent[1:]) < (0 if turn else 20_000) + 2000 + tail + CHUNK


edits = st.tuples(st.floats(0, 1), st.sampled_from([0, 1, 5000, 10**6]), texts.awkward)


@settings(max_examples=40)
@given(texts.long_texts, st.lists(edits, max_size=6))
def test_any_series_of_edits_counts_as_in_tiktoken(rcd, text, series):
    text = texts.prose(17_000) + text
    for where, removed, inserted in [(0, 0, ""), *series]:
        at = int(where * len(text))
        text = text[:at] + inserted + text[at + removed :]
        assert rcd.count_tokens(text, "o200k_base") == true_count(text, "o200k_base")


@pytest.mark.parametrize("addition", ["s", "'s", "\u0301", "7", " ", "\n"])
def test_a_change_right_at_a_remembered_cut_is_noticed(rcd, shared_daemon, monkeypatch, addition):
    monkeypatch.setattr(token_memory, "_PROBE", 1)
    text = texts.prose(40_000)
    with shared_daemon.raw() as raw:
        ends, _ = raw.call("count_tokens_running", text=text)
    for end in reversed(ends[-6:]):
        for version in (text, text[:end] + addition + text[end:], text[:end]):
            assert rcd.count_tokens(version, "o200k_base") == true_count(version, "o200k_base")


@pytest.mark.parametrize("kind", texts.KINDS)
def test_a_text_is_sent_in_parts_wherever_they_break(rcd, sent, monkeypatch, kind):
    monkeypatch.setattr(tokens, "_REQUEST_SIZE", 3001)
    text = kind(60_000)
    assert rcd.count_tokens(text) == true_count(text)
    assert len(sent) > 3


def test_a_run_past_the_limit_is_refused_without_sending_it_all(rcd, sent):
    with pytest.raises(LimitExceeded, match="run of over"):
        rcd.count_tokens("a" * 50_000_000)
    assert sum(sent) < 5_000_000


def test_a_batch_sends_each_unknown_text_once(rcd, sent):
    known, long = "counted before", texts.prose(20_000)
    rcd.count_tokens(known)
    batch = ["one", known, long, "", "one", "two \ud83d"]
    assert rcd.count_tokens_batch(iter(batch)) == list(map(true_count, batch))
    assert sent == [len(known), len(long), len("onetwo \ud83d")]
    assert rcd.count_tokens_batch([]) == []


def test_a_large_batch_is_split(rcd, sent):
    batch = [f"text {n}" for n in range(5000)]
    assert rcd.count_tokens_batch(batch) == list(map(true_count, batch))
    assert len(sent) == 3


def test_a_subclass_of_str_is_counted_by_its_characters(rcd):
    class Lying(str):
        __hash__ = lambda self: 1  # noqa: E731
        __eq__ = lambda self, other: True  # noqa: E731

    encoding = enum.Enum("Encoding", {"NEW": "o200k_base"}, type=str).NEW
    assert [rcd.count_tokens(Lying(text), encoding) for text in ("a", "a b c")] == [1, 3]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda rcd: rcd.count_tokens(b"bytes"), "text must be a string"),
        (lambda rcd: rcd.count_tokens(None), "text must be a string"),
        (lambda rcd: rcd.count_tokens("x", ["cl100k_base"]), "encoding must be a string"),
        (lambda rcd: rcd.count_tokens("", "cl100k"), "unknown encoding 'cl100k'.*cl100k_base"),
        (lambda rcd: rcd.count_tokens("x", model="llama"), "model 'llama' is not known"),
        (lambda rcd: rcd.count_tokens("x", model="claude-opus-4"), "no public tokenizer"),
        (lambda rcd: rcd.count_tokens("x", model=4), "model must be a string"),
        (lambda rcd: rcd.count_tokens("x", tokenizer=[]), "tokenizer: .* is not a path"),
        (lambda rcd: rcd.count_tokens("x", model="o3", tokenizer=__file__), "but not both"),
        (lambda rcd: rcd.count_tokens("x", "p50k_base", model="gpt-4o"), "uses o200k_base"),
        (lambda rcd: rcd.count_tokens_batch("one text"), "list of strings"),
        (lambda rcd: rcd.count_tokens_batch(["x", 1]), "each text must be a string"),
    ],
)
def test_bad_arguments_are_named(rcd, call, message):
    with pytest.raises(BadRequest, match=message):
        call(rcd)


def test_memory_is_bounded_and_keeps_what_is_in_use(rcd, sent, monkeypatch):
    monkeypatch.setattr(token_memory, "_SHORT_BYTES", 200_000)
    monkeypatch.setattr(token_memory, "_LONG_BYTES", 200_000)
    short, long = texts.prose(10_000), texts.prose(20_000)
    rcd.count_tokens_batch([short, long])
    tracemalloc.start()
    try:
        for n in range(100):
            for text in (f"{n} {short}", f"{n} {long}", short, long):
                rcd.count_tokens(text)
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < 700_000
    assert len(sent) == 2 + 200


def test_threads_and_a_forked_child_share_a_client(rcd):
    def converse(seed):
        text = texts.prose(20_000)
        for turn in range(10):
            text += texts.prose(1500, f"{seed} {turn}")
            assert rcd.count_tokens(text) == true_count(text)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(converse, range(6)))
    child = os.fork()
    if not child:
        try:
            converse("child")
            os._exit(0)
        finally:
            os._exit(1)
    converse("parent")
    assert os.waitpid(child, 0)[1] == 0


def test_counting_resumes_with_a_new_daemon(daemon, rcd, sent):
    text = texts.prose(50_000)
    rcd.count_tokens(text)
    daemon.restart()
    assert rcd.count_tokens(text + " and more") == true_count(text + " and more")
    assert sent[-1] < CHUNK


def test_the_async_client_counts_alike(shared_daemon):
    samples = [kind(size) for kind in texts.KINDS for size in (500, 30_000)]

    async def count():
        async with shared_daemon.client(AsyncClient) as rcd:
            each = await asyncio.gather(*map(rcd.count_tokens, samples))
            return each, await rcd.count_tokens_batch(samples, model="gpt-4")

    assert asyncio.run(count()) == (list(map(true_count, samples)),) * 2
