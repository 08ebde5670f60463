import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest
import tiktoken
from hypothesis import given, settings
from hypothesis import strategies as st

from rcd_daemon.tokens import vocabularies
from rcd_daemon.tokens.bundled import BundledTokenizer
from rcd_daemon.tokens.counter import Counter
from rcd_daemon.tokens.encodings import BUILT_IN, VOCABULARY_OF
from rcd_protocol.errors import LimitExceeded
from tests.daemon.tokens import texts
from tests.support.vocabularies import ENCODINGS, oracle, true_count, vocabulary_directory


@pytest.fixture(scope="module")
def tokenizers():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TIKTOKEN_CACHE_DIR", str(vocabulary_directory()))
        built_in = {name: BundledTokenizer(name) for name in BUILT_IN}
        yield built_in | {"p50k_base": vocabularies.TiktokenTokenizer("p50k_base")}


@pytest.fixture(scope="module")
def counters(tokenizers):
    return {name: Counter(tokenizer) for name, tokenizer in tokenizers.items()}


@pytest.mark.parametrize("encoding", ENCODINGS)
@settings(max_examples=200)
@given(samples=st.lists(texts.awkward, max_size=4))
def test_short_texts_count_as_in_tiktoken(counters, encoding, samples):
    assert counters[encoding].count_each(samples) == [true_count(t, encoding) for t in samples]


@pytest.mark.parametrize("encoding", ENCODINGS)
@settings(max_examples=40)
@given(texts.long_texts, texts.awkward, st.floats(0, 1), st.integers(0, 3000))
def test_long_texts_and_their_edits_count_as_in_tiktoken(
    counters, encoding, text, inserted, where, removed
):
    at = int(where * len(text))
    versions = [text, inserted, text[:at] + inserted + text[at + removed :]]
    assert counters[encoding].count_each(versions) == [true_count(t, encoding) for t in versions]


@pytest.mark.parametrize("encoding", BUILT_IN)
def test_splintr_agrees_with_tiktoken_on_every_code_point(tokenizers, encoding):
    for text in texts.sweep(whole=True):
        counted = tokenizers[encoding].count_each([text])
        assert counted == [true_count(text, encoding)], f"from U+{ord(text[0]):04X}"


def test_every_encoding_of_tiktoken_is_known():
    assert set(VOCABULARY_OF) >= set(tiktoken.list_encoding_names())


@pytest.mark.parametrize("encoding", ["o200k_harmony", "p50k_edit"])
def test_an_encoding_counts_like_the_one_whose_vocabulary_it_shares(counters, encoding):
    text = texts.jumble(5000) + "<|start|><|fim_prefix|>"
    assert counters[VOCABULARY_OF[encoding]].count_each([text]) == [true_count(text, encoding)]


def test_only_the_changed_chunks_are_counted_again(tokenizers):
    counter, text = Counter(tokenizers["cl100k_base"]), texts.prose(200_000)
    counter.count_each([text])
    chunks = counter.misses
    counter.count_each([text])
    assert (counter.hits, counter.misses) == (chunks, chunks)
    counter.count_each([text[:100_000] + "edited" + text[100_000:]])
    assert chunks < counter.misses <= chunks + 3


def test_the_memo_drops_the_least_recently_used(tokenizers):
    counter = Counter(tokenizers["cl100k_base"], max_entries=10)
    for n in range(100):
        counter.count_each(["in constant use", f"used once: {n}"])
    assert counter.figures() == (10, 99, 101, 91)


def test_threads_share_one_counter(tokenizers):
    counter = Counter(tokenizers["cl100k_base"], max_entries=20)
    samples = [[texts.prose(30_000, seed % 5)] for seed in range(40)]
    with ThreadPoolExecutor(8) as pool:
        counts = list(pool.map(counter.count_each, samples))
    assert counts == [[true_count(text)] for [text] in samples]


def test_a_run_on_which_tiktoken_panics_is_counted_or_refused(tokenizers):
    spaces = " " * 1_024_000
    # The longest token of spaces is 128 of them.
    assert len(oracle("o200k_base").encode_ordinary(" " * 12_800)) == 100
    assert tokenizers["o200k_base"].count_each([spaces]) == [8000]
    with pytest.raises(LimitExceeded, match="tiktoken cannot count"):
        vocabularies.TiktokenTokenizer("o200k_base").count_each([spaces + "a"])


@pytest.mark.parametrize("vocabulary", dict.fromkeys(VOCABULARY_OF.values()))
def test_the_files_that_an_error_names_are_those_that_tiktoken_reads(monkeypatch, vocabulary):
    asked = []
    monkeypatch.setattr("tiktoken.load.read_file_cached", lambda url, _: asked.append(url) or b"")
    with contextlib.suppress(ValueError):  # the files are empty
        vocabularies.ENCODING_CONSTRUCTORS[vocabulary]()
    assert asked == list(vocabularies.files_of(vocabulary))
