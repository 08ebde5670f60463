"""What a new pin has in common with other conversations, known from hashes alone.

Conversations with the same tools, or else the same first words, are a family. Its note has the
line hashes of the last prompt that was pinned, and the places where earlier ones parted.
"""

import re
from array import array
from itertools import accumulate
from typing import Any, NamedTuple
from zlib import crc32

from . import cost
from .conversation import WHOLE, Area, Conversation, Mark, Options, Situation
from .hashing import DIGEST_SIZE, common_length, digest, digest_bytes
from .prompt.outline import Outline
from .state import Branch, Pin

ONE_SHOTS = 2  # openings that were never read again, from which a new one is taken for such
_MOST_ONE_SHOTS = 6
_READ_IS_WORTH = 4  # of them, since a read saves about four times what a write wastes
_FAMILY_CHARACTERS = 256
_LINE_HASH = 4
_LINES_KEPT = 4096
_MESSAGES_KEPT = 64
_PROMPTS_KEPT = 64
_CUTS_KEPT = 8  # prompts whose cuts are remembered
_PARTINGS_KEPT = 8
_PARTINGS_USED = 2
_WORTH_A_CUT = 1024  # bytes that it must add to what is shared
# OpenAI sends the requests of one key to one machine, up to about this many a minute.
_KEY_REQUESTS, _KEY_SECONDS = 15, 60
# Sections that tend to differ between conversations. A wrong guess wastes a free marker.
_OWN = (
    "cwd|env|environment|project.context|session.overview|user.info|working.directory"
    "|memory|memories|todos?|documents|git.status"
)
_OWN_SECTION = re.compile(rf"\b(?:{_OWN})\b")
_OWN_OPENING = re.compile(rf"\n(?:<|#+ )(?:{_OWN})\b", re.IGNORECASE)


class Shared(NamedTuple):
    cuts: list[Mark]  # where to split the pin's blocks
    marks: list[Mark]  # the ends of what other conversations are known to have, deepest first
    cache_key: str
    note: dict[str, Any]


class _Pace(NamedTuple):
    """How many of a family's conversations opened in this minute, and in the one before."""

    since: float = 0
    opened: int = 0
    before: int = 0

    def after_one_more(self, now: float) -> "_Pace":
        if now - self.since < _KEY_SECONDS:
            return self._replace(opened=self.opened + 1)
        return _Pace(now, 1, self.opened * (now - self.since < 2 * _KEY_SECONDS))

    @property
    def shard(self) -> int:
        """Each further key starts with a miss, which a mere burst would not pay back."""
        return (min(self.opened, self.before) - 1) // _KEY_REQUESTS if self.before else 0


def family_of(conversation: Conversation, options: Options) -> bytes:
    has_tools = bool(conversation.tools)
    words = _OWN_OPENING.split(conversation.prompt.text[:_FAMILY_CHARACTERS])[0]
    if options.style.specific:  # such a section may come right after the first line
        words = words.partition("\n")[0]
    opening = conversation.tools_digest if has_tools else words or conversation.history.digest_of(1)
    return digest([conversation.endpoint, conversation.model, opening])


def one_shots_after(count: int, was_read: bool) -> int:
    """The count of unread openings, after one of a conversation's first three requests."""
    return max(count - _READ_IS_WORTH, 0) if was_read else min(count + 1, _MOST_ONE_SHOTS)


def family_key(situation: Situation, shard: int = 0) -> str:
    family = family_of(situation.conversation, situation.options)
    return f"rcd-{family.hex()}" + (f"-{shard}" if shard else "")


def compare(pin: Pin, situation: Situation) -> Shared:
    conversation, profile = situation.conversation, situation.profile
    note: dict[str, Any] = situation.hearsay.family or {}
    pace = _Pace(*note.get("opened", ())).after_one_more(situation.now)
    if profile.key_scope == "conversation" and situation.hearsay.one_shots < ONE_SHOTS:
        key = f"rcd-{digest([situation.turn, conversation.history.digests]).hex()}"
    else:
        key = family_key(situation, pace.shard if profile.key_scope == "spread" else 0)
    newer: dict[str, Any] = {"opened": tuple(pace), "time": situation.now}
    if not situation.may_mark:
        return Shared([], [], key, newer)

    lines = pin.text.split("\n")
    hashes = array(
        "I", [crc32(line.encode(errors="replace")) for line in lines[:_LINES_KEPT]]
    ).tobytes()
    sizes = list(accumulate((len(line) + 1 for line in lines), initial=0))
    tools_size = sum(tool.size for tool in conversation.tools)

    def is_worth_a_cut(line: int, after: int = 0) -> bool:
        too_short = cost.is_too_short_to_cache(tools_size + sizes[line], profile)
        return not too_short and sizes[line] - sizes[after] >= _WORTH_A_CUT and line < len(lines)

    def prefix(line: int) -> bytes:
        return digest_bytes(hashes[: line * _LINE_HASH])

    partings = [(line, hashed) for line, hashed in note.get("partings", ())]
    known = sorted(
        line for line, hashed in partings if line < len(lines) and prefix(line) == hashed
    )
    prompt = digest(pin.parts)
    seen_whole = prompt in note.get("prompts", ())
    parted = common_length(hashes, note.get("lines", b""), _LINE_HASH)
    if not seen_whole and is_worth_a_cut(parted, max((n for n in known if n <= parted), default=0)):
        known = sorted([*known, parted])
        partings.append((parted, prefix(parted)))
    cut_at = dict(note.get("cut_at", ()))
    is_recent = situation.now - note.get("time", 0) <= (conversation.ttl or profile.ttl)
    if is_recent and prompt in cut_at and any(m.area != Area.TOOLS for m in conversation.marks):
        known = list(cut_at[prompt])  # other blocks would miss what the host's own markers wrote
    cut_at[prompt] = known[-_PARTINGS_USED:]
    own = _first_own_section(lines, pin)
    guessed = [own] if own and is_worth_a_cut(own) else []

    marks = [_mark(pin, sizes[line]) for line in reversed(known[-_PARTINGS_USED:])]
    cuts = sorted({*marks, *(_mark(pin, sizes[line]) for line in guessed)})
    history = conversation.history.digests[: _MESSAGES_KEPT * DIGEST_SIZE]
    if seen_whole:
        marks.insert(0, end_of(pin))
        same_head = note["prompts"][-1] == prompt
        if same_head and (messages := common_length(history, note["history"])):
            marks.insert(0, Mark(Area.MESSAGES, messages))
    elif note and tools_size:
        marks.append(Mark(Area.TOOLS))
    if profile.expires and situation.now - note.get("time", 0) > situation.lifetime:
        marks = []  # at this pace, what is written for others is gone before they come
    prompts = [*(p for p in note.get("prompts", ()) if p != prompt), prompt]
    newer |= {"lines": hashes, "history": history, "prompts": prompts[-_PROMPTS_KEPT:]}
    newer["cut_at"] = [(p, cut_at[p]) for p in prompts[-_CUTS_KEPT:] if p in cut_at]
    return Shared(cuts, marks, key, newer | {"partings": partings[-_PARTINGS_KEPT:]})


def end_of(pin: Pin) -> Mark:
    for number in reversed(range(len(pin.parts))):
        if pin.parts[number]:
            return Mark(Area.PROMPT, number)
    return Mark(Area.TOOLS)


def cut_before(pin: Pin, size: int) -> Mark:
    """The last start of a line within this many bytes of the pin's text."""
    front = pin.text.encode(errors="replace")[: max(size, 0)]
    return _mark(pin, len(front[: front.rfind(b"\n") + 1].decode()))


def cuts_after(branch: Branch, pin: Pin, cuts: list[Mark], situation: Situation) -> list[Mark]:
    """The cuts of a branch's next pin. Other blocks would miss an entry that is still there."""
    old, theirs = branch.pin, situation.conversation.marks
    kept = cuts_kept(old, pin)
    if branch.habits.has_lost:  # it may have staked only the front of its prompt
        cuts = sorted({*cuts, *(cut for cut in kept if all(mark < cut for mark in theirs))})
    held = [mark for mark in theirs if mark.area == Area.PROMPT and reads_alike(old, pin, mark)]
    if held and situation.now - branch.time <= (situation.conversation.ttl or branch.ttl):
        return [cut for cut in kept if cut <= max(held)] + [cut for cut in cuts if cut > max(held)]
    return cuts


def cuts_kept(old: Pin, new: Pin) -> list[Mark]:
    """The cuts that a new pin needs, to read what was written behind the old one."""
    return [cut for cut in old.cuts if reads_alike(old, new, cut)]


def reads_alike(old: Pin, new: Pin, mark: Mark) -> bool:
    """Whether two pins have the same text up to a mark, and a block can end there."""
    if mark.area == Area.TOOLS:
        return True
    at = mark.at
    if at >= min(len(old.parts), len(new.parts)) or list(old.parts[:at]) != list(new.parts[:at]):
        return False
    was, now = old.parts[at] or "", new.parts[at] or ""
    if mark.within == WHOLE:
        return was == now
    return now.startswith(was[: mark.within]) and bool(now[mark.within :].strip())


def _first_own_section(lines: list[str], pin: Pin) -> int | None:
    sections = Outline(lines).sections
    own = (s for s in sections if s.name in pin.style.specific or _OWN_SECTION.search(s.name))
    return next((section.start for section in own if section.start), None)


def _mark(pin: Pin, offset: int) -> Mark:
    """The place this many characters into the pin's text. No block may be left blank."""
    previous = Mark(Area.TOOLS)
    for number, part in enumerate(pin.parts):
        if part is None:
            continue
        if not part[:offset].strip() and offset <= len(part):
            return previous
        if offset <= len(part) + 1:
            return Mark(Area.PROMPT, number, offset if part[offset:].strip() else WHOLE)
        previous, offset = Mark(Area.PROMPT, number), offset - len(part) - 1
    return previous
