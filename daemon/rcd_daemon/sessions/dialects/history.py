"""A conversation's messages as hashes and sizes, which is all that rcd keeps of them."""

import re
from itertools import accumulate, chain, compress, count
from operator import is_not, itemgetter
from typing import Any

from rcd_protocol.edits import packer

from ..engine.conversation import History, Speaker, Trait
from ..engine.hashing import digest_bytes
from ..engine.prompt.quote import IMITATIONS
from .base import Dialect, Json, unmarked

_TEXT_TYPES = ("text", "input_text", "output_text")
_NESTED = ("content", "output")
_RANDOM = re.compile(r"(?=[A-Za-z0-9]*\d)(?=[A-Za-z0-9]*[A-Za-z])[A-Za-z0-9]{9}")
_LONGEST_ID = 256
_LARGE = 20_000  # bytes, from which a message may hold a picture
_PICTURE = 6000  # bytes of text that cost about as much as one
_MOST_BLOCKS = 255


class Hashed:
    """Hashes leave out cache markers, and take a string and one text block to be the same."""

    def __init__(self, dialect: Dialect, earlier: "Hashed | None" = None) -> None:
        """Messages that are the very objects in an `earlier` one are not read again."""
        self._messages = messages = dialect.messages[dialect.lead :]
        known: list[Json] = earlier._messages[: len(messages)] if earlier else []
        kept, new = len(known), len(messages) - len(known)
        self._digests: list[bytes] = (earlier._digests[:kept] if earlier else []) + [b""] * new
        self._sizes: list[int] = (earlier._sizes[:kept] if earlier else []) + [0] * new
        self._lengths: list[int] = (earlier._lengths[:kept] if earlier else []) + [0] * new
        old = earlier.history if earlier else History(b"", [], b"", b"", b"")
        speakers, traits, blocks = (
            bytearray(facts[:kept]) + bytes(new) for facts in (old.speakers, old.traits, old.blocks)
        )
        pack = packer()
        changed = compress(count(), map(is_not, known, messages))
        for n in chain(changed, range(kept, len(messages))):
            message = messages[n]
            plain, is_marked = _canonical(message, dialect)
            packed = pack(plain)
            self._digests[n] = digest_bytes(packed)
            self._lengths[n] = len(packed)
            self._sizes[n] = len(packed) if len(packed) < _LARGE else _weight(plain)
            speakers[n] = speaker = dialect.speaker(message)
            traits[n] = _traits(message, speaker, packed, dialect) | is_marked
            blocks[n] = min(len(dialect.parts_of(message)) or 1, _MOST_BLOCKS)
        self.bytes = sum(self._lengths)
        self.history: History = History(
            b"".join(self._digests),
            list(accumulate(self._sizes, initial=0)),
            bytes(speakers),
            bytes(traits),
            bytes(blocks),
        )


def _traits(message: Json, speaker: Speaker, packed: bytes, dialect: Dialect) -> int:
    traits = dialect.traits(message).value
    if speaker == Speaker.SYSTEM:
        return traits | (Trait.INSTRUCTS.value if message.get(dialect.content_key) else 0)
    if speaker == Speaker.MODEL:
        return traits
    lower = packed.lower()
    if any(words in lower for words in IMITATIONS):
        traits |= Trait.IMITATES.value
    ids = (call for call in dialect.call_ids(message) if type(call) is str)
    return traits | (
        Trait.CALL_ID.value if any(_RANDOM.search(i[:_LONGEST_ID]) for i in ids) else 0
    )


def _weight(value: object) -> int:
    """A size in bytes, in which encoded pictures and files count for what they cost."""
    size, waiting = 0, [value]
    while waiting:
        value = waiting.pop()
        if isinstance(value, dict | list | tuple):
            waiting += value.values() if isinstance(value, dict) else value
        elif isinstance(value, str) and (" " in value or not value.isascii()):
            size += len(value.encode(errors="replace"))
        else:
            size += min(len(value), _PICTURE) if isinstance(value, str | bytes) else 1
    return size


def _canonical(message: Json, dialect: Dialect) -> tuple[object, bool]:
    marked = "cache_control" in message
    fields = unmarked(message) if marked else message
    for key in _NESTED:
        if type(fields.get(key)) is list:
            plain, has_markers = _plain(fields[key], dialect)
            fields, marked = fields | {key: plain}, marked or has_markers
    if len(fields) == 2 and fields.get("content") is not None and "role" in fields:
        return (fields["role"], fields["content"]), marked
    fields = {"content": None} | fields
    keys = sorted(fields, key=str)
    return (keys, itemgetter(*keys)(fields)), marked


def _plain(blocks: list[Any], dialect: Dialect, nested: bool = False) -> tuple[Any, bool]:
    """Blocks without markers, and whether they had any."""
    plain, marked = [], False
    for block in blocks:
        if type(block) is dict:
            if dialect.is_marker(block):
                marked = True
                continue
            if "cache_control" in block or "prompt_cache_breakpoint" in block:
                block, marked = unmarked(block), True
            if not nested and type(block.get("content")) is list:
                inner, marked_inside = _plain(block["content"], dialect, nested=True)
                block, marked = block | {"content": inner}, marked or marked_inside
        plain.append(block)
    is_one = len(plain) == 1 and type(only := plain[0]) is dict and len(only) == 2
    is_text = is_one and only.get("type") in _TEXT_TYPES and "text" in only
    return (only["text"] if is_text else plain), marked
