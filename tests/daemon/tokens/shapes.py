"""Small tokenizer files, one for each kind of pipeline that models have.

Their merges are random and pay no heed to words. So a wrong cut changes a count far more often than
with a trained vocabulary, and so does a library that takes short cuts through the merges.
"""

import random
import string

from tokenizers import pre_tokenizers

from rcd_daemon.tokens import chunks
from rcd_daemon.tokens.pipeline import SPLITS
from tests.daemon.tokens import texts

BYTES = pre_tokenizers.ByteLevel.alphabet()
_as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False).pre_tokenize_str


def bpe(alphabet, sample, seed=0, may_join=lambda left, right: True, **options):
    """Merge neighbours in a sample, in no good order, and leave some tokens with no merge."""
    rng, parts = random.Random(seed), list(sample)
    vocabulary, merges = dict.fromkeys(sorted({*alphabet, *sample})), {}
    for _ in range(len(parts) // 2):
        at = rng.randrange(len(parts) - 1)
        if may_join(*parts[at : at + 2]):
            merges[tuple(parts[at : at + 2])] = None
            parts[at : at + 2] = [parts[at] + parts[at + 1]]
            vocabulary[parts[at]] = None
    kept = [list(merge) for merge in merges if rng.random() < 0.9]
    ids = {token: n for n, token in enumerate(vocabulary)}
    return {"type": "BPE", "vocab": ids, "merges": kept, **options}


def byte_bpe(seed=0, **options):
    sample = texts.jumble(4000).encode(errors="ignore").decode() + texts.prose(1000)
    return bpe(BYTES, _as_bytes(sample)[0][0], seed, **options)


def piece_bpe(may_join=lambda left, right: right[0] != "▁" or not left.strip("▁")):
    sample = (texts.prose(2000) + "a b is It  the " * 20).replace(" ", "▁")
    alphabet = ["<unk>", *string.ascii_letters]
    return bpe(alphabet, sample, 0, may_join, unk_token="<unk>", fuse_unk=True)


def spec(model, splitters=(), normalisers=(), added=("<think>", "<|im_start|>"), **flags):
    unset = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized", "special"), False)
    first = len(model["vocab"])
    return {
        "version": "1.0",
        "added_tokens": [
            {"id": first + n, "content": token, **unset, **flags} for n, token in enumerate(added)
        ],
        "normalizer": {"type": "Sequence", "normalizers": list(normalisers)},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": list(splitters)},
        "model": model,
    }


def byte_level(use_regex=True, add_prefix_space=False):
    options = {"use_regex": use_regex, "add_prefix_space": add_prefix_space, "trim_offsets": True}
    return {"type": "ByteLevel", **options}


def split(*expressions):
    step = {"type": "Split", "behavior": "Isolated", "invert": False}
    return [*(step | {"pattern": {"Regex": each}} for each in expressions), byte_level(False)]


def metaspace(scheme, splits=True):
    return {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": splits}


def without(model, missing, keeps_words):
    """A model that has no token for these bytes."""
    gone = set(missing).__contains__ if keeps_words else set(missing).intersection
    tokens = [token for token in model["vocab"] if not gone(token)]
    merges = [pair for pair in model["merges"] if not any(map(gone, [*pair, "".join(pair)]))]
    return model | {"vocab": {token: n for n, token in enumerate(tokens)}, "merges": merges}


def normalising(file, token):
    added = [each | {"normalized": each["content"] == token} for each in file["added_tokens"]]
    return file | {"added_tokens": added}


NFC, NFKC, LOWER = ({"type": name} for name in ("NFC", "NFKC", "Lowercase"))
PREPEND = {"type": "Prepend", "prepend": "▁"}
MARK = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
SQUEEZE = {"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": "▁"}
STRIP = {"type": "Strip", "strip_left": True, "strip_right": True}
GEMMA = {"type": "Split", "pattern": {"String": " "}, "behavior": "MergedWithPrevious"}
_PIECES, _BEFORE, _AFTER = chunks.BETWEEN_PIECES, chunks.BEFORE_SPACE, chunks.AFTER_SPACE
_BYTE, _PIECE, _ACROSS = byte_bpe(), piece_bpe(), piece_bpe(lambda left, right: True)
_QWEN = split(*SPLITS["Qwen 2"])

# Each file, and the cuts that it should get.
SHAPES = {
    **{name: (spec(_BYTE, split(*each)), _PIECES) for name, each in SPLITS.items()},
    "GPT-2": (spec(_BYTE, [byte_level()], normalized=True), _PIECES),
    "digits": (spec(_BYTE, [{"type": "Digits", "individual_digits": True}, byte_level()]), _PIECES),
    "whole words first": (spec(byte_bpe(1, ignore_merges=True), _QWEN), _PIECES),
    "NFC": (spec(_BYTE, _QWEN, [NFC]), _PIECES),
    "added words": (spec(_BYTE, _QWEN, added=["a b", "  ", "\n\n", "the", "3.14 (s"]), _PIECES),
    "bytes missing": (spec(without(_BYTE, "e.Ã", False), [byte_level()]), _PIECES),
    "bytes missing, own split": (spec(without(_BYTE, "e.Ã", False), _QWEN), _BEFORE),
    "bytes only in words": (spec(without(_BYTE, "e.Ã", True), [byte_level()]), _BEFORE),
    "bytes missing, whole words first": (
        spec(without(_BYTE, "e.Ã", False) | {"ignore_merges": True}, [byte_level()]),
        _BEFORE,
    ),
    "tokens in two passes": (normalising(spec(_BYTE, _QWEN, added=["<s>", ">"]), "<s>"), _BEFORE),
    "NFC, normalised tokens": (spec(_BYTE, _QWEN, [NFC], normalized=True), _BEFORE),
    "NFKC": (spec(_BYTE, [byte_level()], [NFKC, LOWER]), _BEFORE),
    "stripping tokens": (spec(_BYTE, _QWEN, lstrip=True, rstrip=True, single_word=True), _BEFORE),
    "leading space": (spec(_BYTE, [byte_level(add_prefix_space=True)]), _AFTER),
    "Llama 2": (spec(_PIECE, [], [PREPEND, MARK], ["<s>"], normalized=True), _AFTER),
    "Mistral 7B": (spec(_PIECE, [metaspace("first", splits=False)]), _AFTER),
    "Gemma": (spec(_PIECE, [GEMMA | {"invert": False}], [MARK], ["▁▁", "\n\n", "<s>"]), _BEFORE),
    "XLM-R": (spec(_ACROSS, [metaspace("always")], [NFKC, STRIP, SQUEEZE]), _AFTER),
    "no leading mark": (spec(_ACROSS, [metaspace("never")]), _BEFORE),
    "words": (spec(_ACROSS, [{"type": "Whitespace"}], [LOWER]), _AFTER),
    **{
        name: (each, chunks.NOWHERE)
        for name, each in {
            "unknown split": spec(_BYTE, split(".{1,7}")),
            "no split": spec(_BYTE, [byte_level(False)]),
            "merges across words": spec(_ACROSS, [], [PREPEND, MARK]),
            "stripping words": spec(_BYTE, _QWEN, added=["the"], rstrip=True),
            "unknown normaliser": spec(_BYTE, _QWEN, [MARK | {"pattern": {"String": "a b"}}]),
            "first word marked": spec(_PIECE, [{"type": "WhitespaceSplit"}, metaspace("first")]),
            "stripped, no mark": spec(_PIECE, [metaspace("never")], [STRIP]),
        }.items()
    },
}


def tiny(*merges):
    """A file that counts a token for each byte, but for these merges."""
    vocabulary = {token: n for n, token in enumerate([*sorted(BYTES), *map("".join, merges)])}
    model = {"type": "BPE", "vocab": vocabulary, "merges": [list(merge) for merge in merges]}
    return spec(model, [byte_level()], added=[])
