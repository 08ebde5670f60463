"""A request as a cache sees it: three layers of hashes and sizes, and the places that it marks."""

from array import array
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple
from zlib import crc32

from cachetools import LRUCache, cached

from ..engine.causes import changes_front
from ..engine.conversation import WHOLE, Area, Conversation, Mark, Speaker, Tool
from ..engine.hashing import DIGEST_SIZE, digest_bytes
from ..engine.state import Update
from ..engine.step import Intents
from ..profiles import Profile

WIDTH = 2  # bytes of a hash. One comparison in 65,536 goes wrong, which an estimate can bear.
_STRIDE = DIGEST_SIZE // WIDTH
_CHUNK = 256  # bytes of a prompt that have one hash
_HEADS_KEPT = 64

Place = tuple[int, int]  # an area, and a number of its items


class SketchLayer(NamedTuple):
    name: bytes  # a hash of it all, which the last layer does without
    hashes: bytes
    sizes: Sequence[int]  # in bytes, of the first n items
    ends: dict[tuple[int, int], int] | None = None  # of the prompt's blocks, by part and length


class Sketch(NamedTuple):
    layers: tuple[SketchLayer, SketchLayer, SketchLayer]  # by `Area`
    marks: dict[Place, float]  # with the lifetime that each asks for

    def above(self, area: int) -> bytes:
        return b"".join(layer.name for layer in self.layers[:area])

    def size_at(self, place: Place) -> int:
        area, items = place
        return sum(layer.sizes[-1] for layer in self.layers[:area]) + self.layers[area].sizes[items]

    @property
    def size(self) -> int:
        return sum(layer.sizes[-1] for layer in self.layers)


def as_written(conversation: Conversation, profile: Profile, marks: dict[Mark, float]) -> Sketch:
    """The host's own request. `marks` are its markers, each with its lifetime."""
    prompt = conversation.prompt
    layers = (
        _tools(conversation.tools_digest, conversation.tools),
        _prompt(prompt.digest, prompt.parts, ()),
        _messages(conversation, ()),
    )
    implicit = _implicit(conversation, profile, conversation.ttl or profile.ttl)
    return _marked(layers, implicit | marks, profile)


def as_intended(
    conversation: Conversation,
    profile: Profile,
    marks: dict[Mark, float],
    intents: Intents,
    ttl: float,
) -> Sketch:
    """The request that rcd would make of it, with markers of its own that last for `ttl`."""
    pin, tools = intents.pin, _tools(intents.tools.given, intents.tools.tools)
    if changes_front(intents.updates, profile):
        tools = _set_apart(tools, b"changes")
    if profile.caches == "breakpoints" and (key := conversation.settings.get("prompt_cache_key")):
        tools = _set_apart(tools, key)  # rcd keeps the host's key, and others may not share it
    layers = (
        tools,
        _prompt(crc32(pin.id.encode()).to_bytes(4), pin.parts, pin.cuts),
        _messages(conversation, intents.updates),
    )
    kept = {m: life for m, life in marks.items() if not (intents.vacate and m > intents.vacate)}
    implicit = {} if intents.explicit else _implicit(conversation, profile, ttl)
    return _marked(layers, implicit | dict.fromkeys(intents.marks, ttl) | kept, profile)


def _set_apart(layer: SketchLayer, salt: bytes) -> SketchLayer:
    """The same layer, in a cache that only requests with this salt share."""
    name = digest_bytes(layer.name + salt)
    return SketchLayer(
        name, (name[:WIDTH] + layer.hashes[WIDTH:])[: len(layer.hashes)], layer.sizes
    )


def _implicit(conversation: Conversation, profile: Profile, ttl: float) -> dict[Mark, float]:
    if profile.caches != "breakpoints" or conversation.needs_markers:
        return {}
    speakers = conversation.history.speakers
    end = max(speakers.rfind(Speaker.USER), speakers.rfind(Speaker.TOOL)) + 1
    return {Mark(Area.MESSAGES, end): ttl}


def _marked(
    layers: tuple[SketchLayer, SketchLayer, SketchLayer], marks: dict[Mark, float], profile: Profile
) -> Sketch:
    if profile.caches == "prefix":
        return Sketch(layers, {})
    places = ((_place(layers, mark), life) for mark, life in marks.items())
    return Sketch(layers, {place: life for place, life in places if place[1] > 0})


def _place(layers: Sequence[SketchLayer], mark: Mark) -> Place:
    area, last = int(mark.area), len(layers[mark.area].sizes) - 1
    if area == Area.TOOLS:
        return area, min(mark.within, last)
    if area == Area.PROMPT:
        return area, (layers[area].ends or {}).get((mark.at, mark.within), last)
    return area, mark.at - (mark.within != WHOLE)  # a part of a message has no hash


def _by_name(name: bytes, *_: object) -> bytes:
    return name


@cached(LRUCache(_HEADS_KEPT), key=_by_name)
def _tools(name: bytes, tools: Sequence[Tool]) -> SketchLayer:
    hashes = b"".join(tool.exact[:WIDTH] for tool in tools)
    return SketchLayer(name, hashes, list(accumulate((tool.size for tool in tools), initial=0)))


@cached(LRUCache(_HEADS_KEPT), key=_by_name)
def _prompt(name: bytes, parts: Sequence[str | None], cuts: Sequence[Mark]) -> SketchLayer:
    hashes, sizes, ends = array("H"), array("L", [0]), {}
    for number, part in enumerate(parts):
        inside = [cut.within for cut in cuts if cut.at == number and cut.within != WHOLE]
        for start, end in pairwise([0, *inside, WHOLE]):
            data = (part or "")[start:end].encode(errors="replace")
            starts, total = range(0, len(data), _CHUNK), sizes[-1] + len(data)
            hashes.extend([crc32(data[at : at + _CHUNK]) & 0xFFFF for at in starts])
            if data:
                sizes.extend([*range(sizes[-1] + _CHUNK, total, _CHUNK), total])
            ends[number, end] = len(hashes)
    return SketchLayer(name, hashes.tobytes(), sizes, ends)


def _messages(conversation: Conversation, updates: Sequence[Update]) -> SketchLayer:
    """An update counts as a part of the message that it follows."""
    history = conversation.history
    if not updates:
        return SketchLayer(b"", history.digests[::_STRIDE], history.sizes)
    hashes, added = array("H", history.digests[::_STRIDE]), [0] * len(history.sizes)
    for update in updates:
        hashes[update.position - 1] ^= crc32(update.id.encode()) & 0xFFFF
        added[update.position] += update.size
    sizes = [size + more for size, more in zip(history.sizes, accumulate(added), strict=True)]
    return SketchLayer(b"", hashes.tobytes(), sizes)
