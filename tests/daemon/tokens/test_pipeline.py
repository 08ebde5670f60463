"""Counts by tokenizer.json against Hugging Face's library, with every cut taken."""

import functools
import itertools
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rcd_daemon.tokens import chunks
from rcd_daemon.tokens.huggingface import FileTokenizer
from rcd_daemon.tokens.pipeline import SPLITS
from tests.daemon.tokens import shapes, texts
from tests.daemon.tokens.shapes import SHAPES
from tests.support.vocabularies import (
    TOKENIZER_FILES,
    file_oracle,
    makers_expression,
    tokenizer_file,
)

REAL_CUTS = {
    "deepseek-v4": chunks.BETWEEN_PIECES,
    "gpt2": chunks.BETWEEN_PIECES,
    "smollm2": chunks.BETWEEN_PIECES,
    "claude-2": chunks.BEFORE_SPACE,
    "roberta": chunks.BEFORE_SPACE,
    "bert": chunks.AFTER_SPACE,
    "t5": chunks.AFTER_SPACE,
}


def load(source):
    return FileTokenizer("tokenizer.json", source.encode()), file_oracle(source)


@functools.lru_cache(1)
def loaded(name):
    return load(json.dumps(SHAPES[name][0]) if name in SHAPES else tokenizer_file(name).read_text())


@pytest.mark.parametrize("name", [*SHAPES, *TOKENIZER_FILES])
def test_a_file_gets_its_cuts_and_none_changes_a_count(name):
    tokenizer, true_count = loaded(name)
    expected = SHAPES[name][1] if name in SHAPES else REAL_CUTS[name]
    assert tokenizer.cuts[:2] == expected[:2]
    for text in texts.short_jumbles(1500):
        assert texts.count_at_every_cut(tokenizer, text) == true_count(text), text


@pytest.mark.parametrize("name", [*SPLITS, "GPT-2", "digits"])
def test_no_cut_in_any_short_text_changes_a_count(name):
    tokenizer, true_count = loaded(name)
    for text in map("".join, itertools.product("aS1 \n\r/'.\u0301漢", repeat=4)):
        if tokenizer.cuts.next_cut(text, 0) < len(text):
            assert texts.count_at_every_cut(tokenizer, text) == true_count(text), text


@settings(max_examples=25)
@given(st.integers(0, 1000), st.booleans(), st.sampled_from(list(SPLITS)), st.lists(texts.awkward))
def test_any_merges_count_as_in_tokenizers(seed, ignore_merges, split, samples):
    model = shapes.byte_bpe(seed, ignore_merges=ignore_merges)
    tokenizer, true_count = load(json.dumps(shapes.spec(model, shapes.split(*SPLITS[split]))))
    for text in (*samples, texts.prose(1000)):
        text = text.encode(errors="ignore").decode()
        assert texts.count_at_every_cut(tokenizer, text) == true_count(text)


@pytest.mark.parametrize("name", [*SPLITS, "NFC", "GPT-2"])
def test_the_libraries_agree_on_what_kind_each_character_is(name, long):
    tokenizer, true_count = loaded(name)
    for text in texts.sweep(long):
        assert tokenizer.count_each([text]) == [true_count(text)], f"from U+{ord(text[0]):04X}"


def test_the_known_splits_are_the_makers_own():
    theirs = {"Llama 3": "llama-3", "Llama 4": "llama-4", "Qwen 2": "qwen", "Tekken": "tekken"}
    for name, maker in theirs.items():
        assert SPLITS[name] == [makers_expression(maker)]


@pytest.mark.parametrize("name", ["Qwen 2", "Llama 2"])
def test_nothing_is_added_dropped_or_left_to_chance(name):
    plain = SHAPES[name][0]
    length = {"direction": "Right", "max_length": 5, "strategy": "LongestFirst", "stride": 0}
    padding = {"strategy": {"Fixed": 5000}, "direction": "Right", "pad_id": 0, "pad_type_id": 0}
    dressed = plain | {
        "model": plain["model"] | {"dropout": 0.5},
        "truncation": length,
        "padding": padding | {"pad_token": "a"},
        "post_processor": {"type": "BertProcessing", "sep": ["a", 0], "cls": ["b", 1]},
    }
    text = texts.prose(1000)
    assert load(json.dumps(dressed))[0].count_each([text]) == [loaded(name)[1](text)]
