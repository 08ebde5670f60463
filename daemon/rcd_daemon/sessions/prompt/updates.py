"""What the model has been told, how a prompt differs from that, and the words that say so."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

from .diff import diff
from .outline import HEADING, TAG, normal
from .rewrites import View

SUPERSEDES = "This replaces every earlier update. The system prompt applies, except as follows."
BACK_TO_PIN = (
    "<system-update>\nEarlier updates no longer apply. "
    "Follow the system prompt as it is written.\n</system-update>"
)

# A value longer than this is sent as a difference, where that halves it.
_LONG_VALUE = 600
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


class Difference:
    """All that separates what the model was told from the current prompt."""

    def __init__(self, told: Told, view: View) -> None:
        self._told, self._view = told, view
        self.lines = told.lines if told.parts == view.parts else nonblank(view.parts)
        self._hunks = [] if self.lines is told.lines else diff(told.lines, self.lines)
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
        old_places, new_places = list(_places(old)), list(_places(new))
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
                removed.append(_Passage("\n".join(old[n] for n in gone), old_places[gone[0]]))
            if new_start < new_end:
                text = "\n".join(source[numbers[new_start] : numbers[new_end - 1] + 1])
                after = ""
                if not moved.isdisjoint(new[new_start:new_end]):
                    after = new[new_start - 1] if new_start else "(the start)"
                added.append(_Passage(text, new_places[new_start], after))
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


def _places(lines: list[str]) -> Iterator[str]:
    """For each line, the list's lead-in, the heading or the tag that gives it its meaning."""
    outer: list[tuple[str, str]] = []
    tag = heading = lead_in = ""
    for line in lines:
        text = line.strip()
        element = TAG.fullmatch(text) if text[0] == "<" else None
        if element and element[1]:
            yield tag
            tag, heading = outer.pop() if outer else ("", "")
            lead_in = ""
        elif element:
            yield heading or tag
            outer.append((tag, heading))
            tag, heading, lead_in = text[1:-1], "", ""
        elif text[0] == "#" and HEADING.match(text):
            yield tag
            heading, lead_in = text, ""
        elif lead_in and _LIST_ITEM.match(line):
            yield lead_in
        else:
            yield heading or tag
            lead_in = text if text[-1] == ":" else ""


_NOT_IN_ATTRIBUTES = str.maketrans({'"': "'", "<": "(", ">": ")"})


def _element(tag: str, text: str, **attributes: str) -> str:
    given = "".join(
        f' {name}="{value[:120].translate(_NOT_IN_ATTRIBUTES)}"'
        for name, value in attributes.items()
        if value
    )
    return f"<{tag}{given}>\n{text}\n</{tag}>"
