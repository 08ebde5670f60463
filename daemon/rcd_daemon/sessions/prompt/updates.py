"""What the model has been told, how a prompt differs from that, and the words that say so."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count, pairwise
from typing import NamedTuple

from .diff import Hunk, diff
from .outline import HEADING, TAG, normal
from .rewrites import View

SUPERSEDES = "This replaces every earlier update. The system prompt applies, except as follows."
BACK_TO_PIN = (
    "<system-update>\nEarlier updates no longer apply. "
    "Follow the system prompt as it is written.\n</system-update>"
)

# A value longer than this is sent as a difference, where that halves it.
_LONG_VALUE = 600
_PATH = 400
_ATTRIBUTE = 120
_LIST_ITEM = re.compile(r"\s|[-*+•] |\d+[.)] ")
_OWN_TAG = re.compile(r"</?(?:system-update|added|removed|current)(-\d+)?\b")

Patch = list[tuple[int, int, list[str]]]


def nonblank(parts: Iterable[str]) -> list[str]:
    return list(filter(str.strip, "\n".join(parts).split("\n")))


@dataclass(slots=True)
class Told:
    """The instructions in force: a pin, and the updates sent since. Blank lines do not count."""

    lines: list[str]
    values: dict[str, str] = field(default_factory=dict)
    parts: list[str] | None = None  # the texts that the lines came from, where known

    def apply(self, patch: Patch, values: dict[str, str | None]) -> None:
        for start, end, lines in reversed(patch):
            self.lines[start:end] = lines
        for name, text in values.items():
            if text is None:
                del self.values[name]
            else:
                self.values[name] = text


class _Passage(NamedTuple):
    text: str
    under: str = ""
    after: str = ""


class _Place(NamedTuple):
    """What gives a line its meaning: its list's lead-in, its heading or its tag."""

    name: str = ""
    path: str = ""  # the name, behind those of all that encloses it

    def enter(self, name: str) -> "_Place":
        step = name[: _ATTRIBUTE // 2]  # so that a long name does not crowd out those before it
        return _Place(name, f"{self.path} / {step}"[-_PATH:] if self.path else step)


class Difference:
    """All that separates what the model was told from the current prompt."""

    def __init__(self, told: Told, view: View) -> None:
        self._told, self._view = told, view
        self.lines = told.lines if told.parts == view.parts else nonblank(view.parts)
        self._hunks = [] if self.lines is told.lines else self._widen(diff(told.lines, self.lines))
        self.patch: Patch = [
            (h.start, h.end, self.lines[h.new_start : h.new_end]) for h in self._hunks
        ]
        self.removed = [line for start, end, _ in self.patch for line in told.lines[start:end]]
        self.added = [line for _, _, lines in self.patch for line in lines]
        self.values: dict[str, str | None] = {
            name: view.values.get(name)
            for name in told.values | view.values
            if told.values.get(name) != view.values.get(name)
        }

    @cached_property
    def _places(self) -> tuple[list[_Place], list[_Place]]:
        return list(_places(self._told.lines)), list(_places(self.lines))

    def _widen(self, hunks: list[Hunk]) -> list[Hunk]:
        """Takes in unchanged lines whose meaning a new or lost heading or lead-in has changed."""
        old, new = self._told.lines, self.lines
        widened = []
        for hunk, following in pairwise([*hunks, Hunk(len(old), 0, 0, 0)]):
            start, end, new_start, new_end = hunk
            if end < following.start and any(map(_opens, old[start:end] + new[new_start:new_end])):
                was, now = self._places
                # Whether the hunk ends in the very heading or lead-in of the line after it.
                lost = start < end and was[end].name == old[end - 1].strip()
                gained = new_start < new_end and now[new_end].name == new[new_end - 1].strip()
                regrouped = lost != gained or (not lost and bool(_LIST_ITEM.match(old[end])))
                while regrouped and end < following.start and was[end].name != now[new_end].name:
                    end, new_end = end + 1, new_end + 1
            widened.append(Hunk(start, end, new_start, new_end))
        return widened

    @property
    def told(self) -> Told:
        """What the model knows once it has had this update."""
        return Told(self.lines, self._view.values, self._view.parts)

    def __bool__(self) -> bool:
        return bool(self.patch or self.values)

    @property
    def same_prompt(self) -> bool:
        """Whether this is an edit of the prompt, and not another agent's prompt altogether."""
        size = sum(map(len, self._told.lines))
        kept = size - sum(map(len, set(self.removed).difference(self.added)))
        survives = not set(self._told.lines).isdisjoint(self.lines) if self.removed else size > 0
        return survives and (kept >= size / 3 or size < 500)

    def text(self, preface: str = "") -> str:
        """The update, in words that a model can follow."""
        removed, added = self._passages()
        current = []
        for name, value in self.values.items():
            old = self._told.values.get(name, "")
            if value is None:
                removed.append(_Passage(old))
            elif changes := _small_change(name, old, value):
                removed += changes[0]
                added += changes[1]
            else:
                current.append((name, value))
        if not (removed or added or current):
            return ""

        # The tags take a suffix that no quoted text uses, so that text cannot close them.
        texts = [passage.text for passage in removed + added] + [value for _, value in current]
        taken = {suffix for text in texts for suffix in _OWN_TAG.findall(text)}
        suffix = next(s for n in count(1) if (s := f"-{n}" if n > 1 else "") not in taken)

        out = [preface] if preface else []
        if removed:
            out.append("These instructions no longer apply:")
            out += [_element(f"removed{suffix}", p.text, under=p.under) for p in removed]
        if added:
            out.append("These instructions now apply:")
            out += [_element(f"added{suffix}", p.text, under=p.under, after=p.after) for p in added]
        if current:
            out.append("Current values, replacing earlier ones:")
            # Single lines go first, where no section's heading can seem to cover them.
            for name, value in sorted(current, key=lambda item: "\n" in item[1]):
                names_itself = normal(value.partition("\n")[0]).startswith(name)
                out.append(
                    value if names_itself else _element(f"current{suffix}", value, name=name)
                )
        return _element(f"system-update{suffix}", "\n".join(out))

    def _passages(self) -> tuple[list[_Passage], list[_Passage]]:
        removed: list[_Passage] = []
        added: list[_Passage] = []
        if not self._hunks:
            return removed, added
        old, new = self._told.lines, self.lines
        old_places, new_places = self._places
        paths = Counter(place.name for place in {*old_places})
        paths |= Counter(place.name for place in {*new_places})

        def under(place: _Place) -> str:
            """The bare name, unless several places go by it."""
            return place.path[-_ATTRIBUTE:] if place.name and paths[place.name] > 1 else place.name

        source = "\n".join(self._view.parts).split("\n")
        numbers = [n for n, line in enumerate(source) if line and not line.isspace()]
        moved = set(self.removed).intersection(self.added)
        standing = set(zip(new_places, new, strict=True))
        for start, end, new_start, new_end in self._hunks:
            # Dropping one of two equal lines withdraws nothing.
            gone = [
                n
                for n in range(start, end)
                if old[n] in moved or (old_places[n], old[n]) not in standing
            ]
            if gone:
                text = "\n".join(old[n] for n in gone)
                removed.append(_Passage(text, under(old_places[gone[0]])))
            if new_start < new_end:
                text = "\n".join(source[numbers[new_start] : numbers[new_end - 1] + 1])
                after = ""
                if not moved.isdisjoint(new[new_start:new_end]):
                    after = new[new_start - 1] if new_start else "(the start)"
                added.append(_Passage(text, under(new_places[new_start]), after))
        return removed, added


def _small_change(name: str, old: str, new: str) -> tuple[list[_Passage], list[_Passage]] | None:
    if not old or len(new) < _LONG_VALUE:
        return None
    removed, added = Difference(Told(nonblank([old])), View([new]))._passages()
    if sum(len(passage.text) + 50 for passage in removed + added) > len(new) / 2:
        return None
    return (
        [passage._replace(under=passage.under or name) for passage in removed],
        [passage._replace(under=passage.under or name) for passage in added],
    )


def _opens(line: str) -> bool:
    return line.rstrip().endswith(":") or line.lstrip().startswith("#")


def _places(lines: list[str]) -> Iterator[_Place]:
    outer: list[tuple[_Place, list[tuple[int, _Place]]]] = []
    headings: list[tuple[int, _Place]] = []
    tag = section = lead_in = _Place()
    indent = ""  # that a line needs to belong to the lead-in
    for line in lines:
        text = line.strip()
        element = TAG.fullmatch(text) if text[0] == "<" else None
        if element and element[1]:
            yield tag
            tag, headings = outer.pop() if outer else (_Place(), [])
            section = lead_in = headings[-1][1] if headings else tag
        elif element:
            yield section
            outer.append((tag, headings))
            tag = section = lead_in = section.enter(text[1:-1])
            headings = []
        elif text[0] == "#" and (heading := HEADING.match(text)):
            headings = [above for above in headings if above[0] < len(heading[1])]
            parent = headings[-1][1] if headings else tag
            yield _Place(tag.name, parent.path)
            section = lead_in = parent.enter(text)
            headings.append((len(heading[1]), section))
        elif _LIST_ITEM.match(line) and lead_in is not section and line.startswith(indent):
            yield lead_in
        else:
            yield section
            lead_in = section.enter(text) if text[-1] == ":" else section
            # A list's item leads in only what is nested under it, not the items that follow.
            indent = line[: line.index(text)] + " " if _LIST_ITEM.match(text) else ""


_NOT_IN_ATTRIBUTES = str.maketrans({'"': "'", "<": "(", ">": ")"})


def _element(tag: str, text: str, **attributes: str) -> str:
    given = "".join(
        f' {name}="{value[:_ATTRIBUTE].translate(_NOT_IN_ATTRIBUTES)}"'
        for name, value in attributes.items()
        if value
    )
    return f"<{tag}{given}>\n{text}\n</{tag}>"
