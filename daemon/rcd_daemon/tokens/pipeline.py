"""What the steps in a tokenizer.json prove about where its texts may be cut.

A text is split at added tokens, normalised, split into words, and each word is then encoded alone.
A cut is safe if it is so at every step. Any step that is not listed here proves nothing.
"""

import re
import string
from functools import cached_property
from typing import Any

from rcd_daemon.tokens import chunks
from rcd_daemon.tokens.chunks import Cuts

Step = dict[str, Any]

_CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_SIGNS = r" ?[^\s\p{L}\p{N}]+"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
# The series of expressions for which `chunks.BETWEEN_PIECES` holds.
SPLITS = {
    "Llama 3": [rf"{_CONTRACTION}|{_LEAD}\p{{L}}+|\p{{N}}{{1,3}}|{_SIGNS}[\r\n]*|{_SPACES}"],
    "Qwen 2": [rf"{_CONTRACTION}|{_LEAD}\p{{L}}+|\p{{N}}|{_SIGNS}[\r\n]*|{_SPACES}"],
    "Qwen 3.5": [
        rf"{_CONTRACTION}|{_LEAD}[\p{{L}}\p{{M}}]+|\p{{N}}"
        rf"| ?[^\s\p{{L}}\p{{M}}\p{{N}}]+[\r\n]*|{_SPACES}"
    ],
    "Llama 4": [
        rf"{_LEAD}{_UPPER}*{_LOWER}+{_CONTRACTION}?|{_LEAD}{_UPPER}+{_LOWER}*{_CONTRACTION}?"
        rf"|\p{{N}}{{1,3}}|{_SIGNS}[\r\n/]*|{_SPACES}"
    ],
    "Tekken": [
        rf"{_LEAD}{_UPPER}*{_LOWER}+|{_LEAD}{_UPPER}+{_LOWER}*|\p{{N}}|{_SIGNS}[\r\n/]*|{_SPACES}"
    ],
    "DeepSeek": [
        r"\p{N}{1,3}",
        "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+",
        r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+"""
        "|[^\r\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+| ?[\\p{P}\\p{S}]+[\r\n]*"
        "|\\s*[\r\n]+|\\s+(?!\\S)|\\s+",
    ],
}

_SPACE_MARK = "\u2581"  # how SentencePiece writes a space
_MARKS_SPACES = {"type": "Replace", "pattern": {"String": " "}, "content": _SPACE_MARK}
_PREPENDS_MARK = {"type": "Prepend", "prepend": _SPACE_MARK}
# These change each character, with its marks, by itself. They keep a letter one, and a space too.
_BY_CHARACTER = {
    *("NFC", "NFD", "NFKC", "NFKD"),
    *("BertNormalizer", "Lowercase", "Precompiled", "StripAccents"),
}
_DROP_SPACES = {"BertPreTokenizer", "Whitespace", "WhitespaceSplit"}
# An added token like this could hold, or take in, the space between two words.
_REACHES_A_GAP = re.compile(r"\A[A-Za-z]|[A-Za-z]\Z|[A-Za-z]\s|\s[A-Za-z]|\A\s\Z")

_SPELLING = {byte: 256 + n for n, byte in enumerate([*range(33), *range(127, 161), 173])}


def spell(token: bytes) -> str:
    """A token as a byte-level vocabulary writes it: each byte as a visible character."""
    return token.decode("latin-1").translate(_SPELLING)


class Pipeline:
    def __init__(self, spec: dict[str, Any]) -> None:
        self.normalisers = _flatten(spec.get("normalizer"), "normalizers")
        self._splitters = _flatten(spec.get("pre_tokenizer"), "pretokenizers")
        self._added: list[Step] = spec.get("added_tokens") or []
        self._model: Step = spec["model"]

    @cached_property
    def is_plain_bpe(self) -> bool:
        """Whether this is byte-level BPE with a known split, at most NFC, and nothing unusual."""
        unusual = ("unk_token", "byte_fallback", "continuing_subword_prefix", "end_of_word_suffix")
        flags = ["lstrip", "rstrip", "single_word", *["normalized"] * bool(self.normalisers)]
        return (
            self.normalisers in ([], [{"type": "NFC"}])
            and self._has_known_split()
            and not self._splitters[-1]["add_prefix_space"]
            and "merges" in self._model
            and not any(map(self._model.get, unusual))
            and not any(token.get(flag) for token in self._added for flag in flags)
            and self._finds_added_tokens_in_one_pass()
            and self._needs_no_missing_byte()
        )

    def cuts(self) -> Cuts:
        if self.is_plain_bpe:
            return chunks.BETWEEN_PIECES.outside(token["content"] for token in self._added)
        if any(map(self._may_reach_a_gap, self._added)):
            return chunks.NOWHERE
        return self._cuts_between_words()

    def _finds_added_tokens_in_one_pass(self) -> bool:
        """Normalised tokens are looked for last, which matters if one can hold another's start."""
        first = tuple(token["content"] for token in self._added if not token.get("normalized"))
        last = [token["content"] for token in self._added if token.get("normalized")]
        starts = {token[:1] for token in first}
        return all(starts.isdisjoint(token[1:]) and not token.startswith(first) for token in last)

    def _needs_no_missing_byte(self) -> bool:
        """A byte with no token is dropped. fastokens does so only in GPT-2's way of splitting."""
        vocabulary = self._model["vocab"]
        missing = [byte for byte in spell(bytes(range(256))) if byte not in vocabulary]
        is_like_gpt2 = self._splitters[-1].get("use_regex", True)
        if missing and (self._model.get("ignore_merges") or not is_like_gpt2):
            return False
        return not any(map("".join(vocabulary).__contains__, missing))

    def _has_known_split(self) -> bool:
        match self._splitters:
            case [*before, {"type": "ByteLevel", "use_regex": False, "add_prefix_space": False}]:
                return list(map(_expression, before)) in SPLITS.values()
            case [*_, {"type": "ByteLevel", "use_regex": False}]:
                return False
            case [{"type": "ByteLevel", "add_prefix_space": bool()}]:  # GPT-2's expression
                return True
            case [{"type": "Digits"}, {"type": "ByteLevel", "add_prefix_space": False}]:
                return True
        return False

    def _may_reach_a_gap(self, token: Step) -> bool:
        content = token["content"]
        may_change = self.normalisers and token.get("normalized") and not content.isascii()
        return bool(may_change or _REACHES_A_GAP.search(content.replace(_SPACE_MARK, " ")))

    def _cuts_between_words(self) -> Cuts:
        """A tokenizer that puts a space before any text is cut after one, and others before."""
        others = [step for step in self.normalisers if step["type"] not in _BY_CHARACTER]
        keeps_single_spaces = all(map(_only_trims, others))
        if self._has_known_split() and not others:
            adds_space = self._splitters[-1]["add_prefix_space"]
            return chunks.AFTER_SPACE if adds_space else chunks.BEFORE_SPACE
        match self._splitters:
            case [{"type": kind}, *rest] if kind in _DROP_SPACES and keeps_single_spaces:
                if all(step["type"] == "Metaspace" and _scheme(step) != "first" for step in rest):
                    return chunks.AFTER_SPACE
            case [{"type": "Metaspace", "replacement": "\u2581"} as step] if keeps_single_spaces:
                if step.get("split", True) or self._merges_keep_words_apart():
                    if _scheme(step) != "never":
                        return chunks.AFTER_SPACE
                    return chunks.NOWHERE if others else chunks.BEFORE_SPACE
            # Gemma splits at the spaces that it has just replaced.
            case [] | [{"type": "Split", "pattern": {"String": " "}, "invert": False}]:
                if self.normalisers == [_MARKS_SPACES] and self._merges_keep_words_apart():
                    return chunks.BEFORE_SPACE
                if self.normalisers == [_PREPENDS_MARK, _MARKS_SPACES]:
                    return chunks.AFTER_SPACE if self._merges_keep_words_apart() else chunks.NOWHERE
        return chunks.NOWHERE

    def _merges_keep_words_apart(self) -> bool:
        """Whether BPE, given a text in one piece, never joins a letter to the space after it."""
        by_position = ("ignore_merges", "continuing_subword_prefix", "end_of_word_suffix")
        if "merges" not in self._model or any(map(self._model.get, by_position)):
            return False
        vocabulary = self._model["vocab"]
        has_no_stand_ins = all(each in vocabulary for each in string.ascii_letters + _SPACE_MARK)
        return has_no_stand_ins and not re.search(f"[A-Za-z]{_SPACE_MARK}", "\n".join(vocabulary))


def _flatten(step: Step | None, members: str) -> list[Step]:
    if step is None:
        return []
    if step["type"] != "Sequence":
        return [step]
    return [each for member in step[members] for each in _flatten(member, members)]


def _expression(step: Step) -> str | None:
    match step:
        case {"type": "Split", "pattern": {"Regex": str(found)}, "behavior": "Isolated"}:
            return None if step.get("invert") else found
    return None


def _only_trims(step: Step) -> bool:
    return step["type"] == "Strip" or step.get("pattern") == {"Regex": " {2,}"}


def _scheme(metaspace: Step) -> str:
    """Which parts of a text get a leading space: "always", "first" or "never"."""
    if metaspace.get("add_prefix_space") is False:  # in older files
        return "never"
    return str(metaspace.get("prepend_scheme", "always"))
