"""The vocabularies that come with splintr, counted as their makers' own tokenizers count."""

import json
import re
import unicodedata
from typing import NamedTuple

import splintr

from rcd_daemon.tokens import chunks
from rcd_daemon.tokens.pipeline import SPLITS, spell
from rcd_daemon.tokens.tokenizer import count_flat


class Recipe(NamedTuple):
    splintr_name: str
    # Added to the vocabulary for the model's answers, and one token wherever they stand.
    tags: tuple[str, ...] = ()
    composes: bool = False  # the text is put in Unicode's NFC first


_THINK = "<think>", "</think>"
_TOOL_CALL = "<tool_call>", "</tool_call>"
_TOOL_RESPONSE = "<tool_response>", "</tool_response>"
_REFERENCES = tuple(f"[REFERENCE_DOC_{n}]" for n in range(20))

RECIPES = {
    "cl100k_base": Recipe("cl100k_base"),
    "o200k_base": Recipe("o200k_base"),
    "llama-3": Recipe("llama3"),
    "qwen-2": Recipe("qwen3", composes=True),
    "qwen-2.5": Recipe("qwen3", _TOOL_CALL, composes=True),
    "qwen-3": Recipe("qwen3", (*_TOOL_CALL, *_TOOL_RESPONSE, *_THINK), composes=True),
    "deepseek-v3": Recipe("deepseek_v3"),
    "deepseek-r1": Recipe("deepseek_v3", _THINK),
    "deepseek-v4": Recipe("deepseek_v3", (*_THINK, "<dsml:", "</dsml:")),
    "mistral-v1": Recipe("mistral_v1"),
    "mistral-v3": Recipe("mistral_v1", _REFERENCES),
    "mistral-v7": Recipe("mistral_v1", (*_REFERENCES, "[REF]", "[/REF]")),
    "mistral-tekken": Recipe("mistral_v3"),
}

# splintr's own copies of these count Chinese at a quarter of the speed of the same vocabulary read
# as a tokenizer.json, and code at half. For each, the ids of its ordinary tokens and its split.
_REBUILT = {
    "deepseek_v3": (range(3, 128_000), SPLITS["DeepSeek"]),
    "mistral_v3": (range(1000, 131_072), SPLITS["Tekken"]),
}


class BundledTokenizer:
    def __init__(self, vocabulary: str) -> None:
        name, tags, self._composes = RECIPES[vocabulary]
        self._library = (
            _rebuild(name) if name in _REBUILT else splintr.Tokenizer.from_pretrained(name)
        )
        self._is_sentencepiece = self._library.family == "Spm"
        self._tag = re.compile("|".join(map(re.escape, tags)) or "(?!)")
        # The quick call would take a special token for what it spells, and the other is slower.
        self._marker_openings = {marker[:2] for marker in (*self._library.special_tokens(), *tags)}
        cuts = chunks.AFTER_SPACE if self._is_sentencepiece else chunks.BETWEEN_PIECES
        self.cuts = cuts.outside(tags)

    def count_each(self, texts: list[str]) -> list[int]:
        marked = {n: self._count_marked(t) for n, t in enumerate(texts) if self._may_be_marked(t)}
        plain = [self._normalise(text) for n, text in enumerate(texts) if n not in marked]
        counts = iter(count_flat(self._library, plain))
        return [marked[n] if n in marked else next(counts) for n in range(len(texts))]

    def _may_be_marked(self, text: str) -> bool:
        # Looking for one character is many times quicker than looking for two.
        return any(each[0] in text and each in text for each in self._marker_openings)

    def _count_marked(self, text: str) -> int:
        if self._is_sentencepiece:
            # Each part would get a leading space. A line break is one token that joins no other.
            return len(self._library.encode_ordinary(self._tag.sub("\n", text)))
        parts = [self._normalise(part) for part in self._tag.split(text)]
        return len(parts) - 1 + sum(len(self._library.encode_ordinary(part)) for part in parts)

    def _normalise(self, text: str) -> str:
        return unicodedata.normalize("NFC", text) if self._composes else text


def _rebuild(name: str) -> splintr.AnyTokenizer:
    ids, expressions = _REBUILT[name]
    as_bytes = map(splintr.Tokenizer.from_pretrained(name).decode_token_bytes, ids)
    ranks = {spell(token): n for n, token in enumerate(as_bytes)}
    del as_bytes  # and splintr's copy with it
    merges = [
        f"{token[:at]} {token[at:]}"
        for token in ranks
        for at in range(1, len(token))
        if token[:at] in ranks and token[at:] in ranks
    ]
    splits = [
        {"type": "Split", "pattern": {"Regex": e}, "behavior": "Isolated"} for e in expressions
    ]
    to_bytes = {"type": "ByteLevel", "add_prefix_space": False, "use_regex": False}
    spec = {
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [*splits, to_bytes]},
        "model": {"type": "BPE", "vocab": ranks, "merges": merges, "ignore_merges": True},
    }
    return splintr.from_json_bytes(json.dumps(spec).encode())
