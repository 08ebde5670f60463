from concurrent.futures import ThreadPoolExecutor

import pytest
import tiktoken.load
from hypothesis import given, settings
from hypothesis import strategies as st

from rcd_daemon import tokens
from rcd_daemon.tokens.counter import Counter
from rcd_daemon.tokens.encodings import BUILT_IN, VOCABULARY_OF, built_in_tokenizer
from rcd_daemon.tokens.tokenizer import _is_disputed
from rcd_protocol.errors import LimitExceeded
from tests.daemon.tokens import texts
from tests.support.vocabularies import ENCODINGS, oracle, true_count, vocabulary_directory


@pytest.fixture(scope="module", autouse=True)
def local_vocabularies():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TIKTOKEN_CACHE_DIR", str(vocabulary_directory()))
        # Loading through rcd replaces this; the patch puts it back.
        patch.setattr("tiktoken.load.read_file_cached", tiktoken.load.read_file_cached)
        yield


@pytest.mark.parametrize("encoding", ENCODINGS)
@settings(max_examples=300)
@given(texts.awkward)
def test_short_texts_count_as_in_tiktoken(encoding, text):
    assert tokens.count(text, encoding) == true_count(text, encoding)


@pytest.mark.parametrize("encoding", ENCODINGS)
@settings(max_examples=40)
@given(texts.long_texts, texts.awkward, st.floats(0, 1), st.integers(0, 3000))
def test_long_texts_and_their_edits_count_as_in_tiktoken(encoding, text, inserted, where, removed):
    at = int(where * len(text))
    for version in (text, text[:at] + inserted + text[at + removed :]):
        assert tokens.count(version, encoding) == true_count(version, encoding)


@pytest.mark.parametrize("encoding", BUILT_IN)
def test_toktok_agrees_with_tiktoken_on_every_code_point_left_to_it(encoding):
    characters = (chr(n) for n in range(0x110000) if not 0xD800 <= n < 0xE000)
    trusted = [c for c in characters if not _is_disputed(c, c.encode())]
    assert len(trusted) > 1_090_000
    for start in range(0, len(trusted), 4096):
        # The tokens around a character show whether it was taken for a letter, digit or space.
        text = "".join(f"{c}'s{c}123 {c}.a" for c in trusted[start : start + 4096])
        fast = list(built_in_tokenizer(encoding).encode_ordinary(text))
        same = fast == oracle(encoding).encode_ordinary(text)
        assert same, f"they differ in the block from U+{ord(trusted[start]):04X}"


@pytest.mark.parametrize("encoding", BUILT_IN)
@pytest.mark.parametrize("character", ["\u088f", "\U00010940", "\U000323b0"])
def test_disputed_code_points_are_counted_by_tiktoken(encoding, character):
    text = f"{character}'s{character}123 {character}.a"
    assert built_in_tokenizer(encoding).count(text) != true_count(text, encoding)
    assert tokens.count(text, encoding) == true_count(text, encoding)


def test_every_encoding_of_tiktoken_is_known():
    assert set(VOCABULARY_OF) == set(tiktoken.list_encoding_names())


@pytest.mark.parametrize("encoding", ["o200k_harmony", "p50k_edit"])
def test_an_encoding_counts_like_the_one_whose_vocabulary_it_shares(encoding):
    text = texts.jumble(5000) + "<|start|><|fim_prefix|>"
    assert tokens.count(text, encoding) == true_count(text, encoding)


def test_only_the_changed_chunks_are_counted_again():
    counter, text = Counter(), texts.prose(200_000)
    counter.count(text, "cl100k_base")
    chunks = counter.misses
    counter.count(text, "cl100k_base")
    assert (counter.hits, counter.misses) == (chunks, chunks)
    counter.count(text[:100_000] + "edited" + text[100_000:], "cl100k_base")
    assert chunks < counter.misses <= chunks + 3


def test_the_memo_drops_the_least_recently_used():
    counter = Counter(max_entries=10)
    for n in range(100):
        counter.count("in constant use", "cl100k_base")
        counter.count(f"used once: {n}", "cl100k_base")
    assert (counter.figures()["entries"], counter.hits, counter.misses) == (10, 99, 101)


def test_threads_share_one_counter():
    counter = Counter(max_entries=20)
    samples = [texts.prose(30_000, seed % 5) for seed in range(40)]
    with ThreadPoolExecutor(8) as pool:
        counts = list(pool.map(lambda text: counter.count(text, "cl100k_base"), samples))
    assert counts == list(map(true_count, samples))


def test_a_run_on_which_tiktoken_panics_is_counted_or_refused():
    spaces = " " * 1_024_000
    # The longest token of spaces is 128 of them.
    assert true_count(" " * 12_800, "o200k_base") == 100
    assert tokens.count(spaces, "o200k_base") == 8000
    with pytest.raises(LimitExceeded, match="tiktoken cannot count"):
        tokens.count(spaces + "\u088f", "o200k_base")


def test_tiktoken_can_be_made_to_count_everything(monkeypatch):
    monkeypatch.setenv("RCD_TOKENIZER", "tiktoken")
    counter, text = Counter(), texts.prose(10_000)
    assert counter.count(text, "cl100k_base") == true_count(text)
    assert counter.tokenizers["cl100k_base"].loaded == ["tiktoken"]
