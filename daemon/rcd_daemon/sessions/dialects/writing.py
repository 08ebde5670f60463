"""From the engine's intents to edits of the body."""

from collections import defaultdict
from itertools import pairwise
from typing import Any

from ..engine.conversation import BEFORE_UPDATES, WHOLE, Area, Mark, Speaker
from ..engine.state import Update
from ..engine.step import Intents
from ..profiles import Profile
from .base import Json, Path, markers_of, unmarked
from .cache_fields import CacheFields
from .reading import Reading

_FEATURES = {"system": "system_messages", "user": "user_updates", "result": "result_updates"}
_MESSAGES_TRIED = 3  # back from a mark's own, for a block that takes a marker


class Writer:
    """Edits from the end of the body to its start, so that paths stay valid."""

    def __init__(self, reading: Reading, intents: Intents, profile: Profile, is_long: bool) -> None:
        self._reading, self._dialect, self._intents = reading, reading.dialect, intents
        self._profile = profile
        self.fields = CacheFields(reading, profile, is_long)
        self.sent = self.fields.sent

    def write(self) -> None:
        intents = self._intents
        self.fields.mend_markers(intents.vacate)
        updates: dict[int, list[Update]] = defaultdict(list)
        for update in intents.updates:
            updates[update.position].append(update)
        marks = [mark for mark in intents.marks if mark.area == Area.MESSAGES]
        for position in sorted({*updates, *(mark.at for mark in marks)}, reverse=True):
            self._write_at(position, updates[position], [m for m in marks if m.at == position])
        self._write_prompt()
        self._write_tools()
        self.fields.add(intents)

    # Messages

    def _write_at(self, position: int, updates: list[Update], marks: list[Mark]) -> None:
        dialect = self._dialect
        index = dialect.lead + position - 1
        tail = next((mark for mark in marks if mark.within < BEFORE_UPDATES), None)
        tail_lines = (
            len(self._reading.conversation.lines_of(position - 1)) - tail.within if tail else 0
        )
        for update in updates:
            if update.carrier == "user":
                self._put_before_words(index, update.text)
            elif update.carrier == "result":
                self._put_at_end(dialect.result_path(index) or [], update.text, joins=True)
            elif update.carrier == "behind" and update.text:
                self._put_behind(index, update.text)
            self.sent.add(_FEATURES.get(update.carrier) or self._channel(update))
        later = dialect.later_messages([u for u in updates if u.carrier in ("system", "tools")])
        for offset, message in enumerate(later, 1):
            dialect.edit("insert", [dialect.messages_key, index + offset], message)
        for mark in marks:
            if mark is tail:
                self._mark_before_tail(index, tail_lines, self.fields.marker(mark))
            else:
                last = index + len(later) * (mark.within == WHOLE)
                self._mark_message(last, self.fields.marker(mark))

    def _channel(self, update: Update) -> str:
        if update.carrier != "tools":
            return "user_updates"
        return "inline_tools" if self._profile.inline_tools else "additional_tools"

    def _put_before_words(self, index: int, text: str) -> None:
        dialect = self._dialect
        content = dialect.at(path := dialect.content_path(index))
        if not dialect.joins_text and type(content) is str:
            dialect.edit("set", path, [dialect.block(text), dialect.block(content)])
        elif type(content) is str:
            dialect.edit("set", path, f"{text}\n\n{content}")
        elif dialect.joins_text and dialect.is_text(content[0]):
            dialect.edit("set", [*path, 0, "text"], f"{text}\n\n{content[0]['text']}")
        else:
            dialect.edit("insert", [*path, dialect.first_words(content)], dialect.block(text))

    def _put_at_end(self, path: Path, text: str, joins: bool) -> None:
        dialect = self._dialect
        content = dialect.at(path)
        if content is None:
            dialect.edit("set", path, text)
        elif type(content) is str:
            blocks = [dialect.block(part) for part in (content, text) if part]
            dialect.edit("set", path, f"{content}\n\n{text}" if joins else blocks)
        elif joins and len(content) == 1 and dialect.is_text(content[0]):
            dialect.edit("set", [*path, 0, "text"], f"{content[0]['text']}\n\n{text}")
        else:
            dialect.edit("insert", [*path, len(content)], dialect.block(text))

    def _put_behind(self, index: int, text: str) -> None:
        dialect = self._dialect
        if dialect.messages[index].get("role") == "user":
            self._put_at_end(dialect.content_path(index), text, dialect.joins_text)
        else:
            dialect.edit(
                "insert", [dialect.messages_key, index + 1], {"role": "user", "content": text}
            )

    def _mark_message(self, index: int, marker: Json) -> None:
        dialect = self._dialect
        for n in range(index, max(index - _MESSAGES_TRIED, dialect.lead - 1), -1):
            if (path := dialect.markable_path(n, marker)) and self.fields.mark(path, marker):
                return

    def _mark_before_tail(self, index: int, tail_lines: int, marker: Json) -> None:
        """Ends a block before the message's last lines, and marks that."""
        dialect = self._dialect
        blocks = dialect.blocks(dialect.at(path := dialect.content_path(index)))
        for n in reversed(range(len(blocks))):
            if not dialect.is_text(block := blocks[n]):
                continue
            lines = block["text"].split("\n")
            head = "\n".join(lines[: max(len(lines) - tail_lines, 0)])
            if not head.strip():
                tail_lines = max(tail_lines - len(lines), 0)
                continue
            pieces = [block]
            if (rest := block["text"][len(head) :]).strip():
                pieces = [unmarked(block) | {"text": head}, block | {"text": rest}]
            pieces[:1] = dialect.marked(pieces[0], marker)
            dialect.splice(path, n, pieces)
            self.sent.add("breakpoints")
            return
        if dialect.speaker(dialect.messages[index]) == Speaker.USER:
            self._mark_message(index - 1, marker)

    # The system prompt

    def _write_prompt(self) -> None:
        dialect, holders, pin = self._dialect, self._reading.holders, self._intents.pin
        marks = [mark for mark in self._intents.marks if mark.area == Area.PROMPT]
        if not (marks or pin.cuts) and list(pin.parts) == self._reading.conversation.prompt.parts:
            return
        contents: list[list[Any]] = []
        part = 0
        for holder in holders:
            contents.append([])
            blocks = contents[-1]
            for block in dialect.blocks(dialect.at(holder.path)):
                if dialect.is_marker(block):
                    blocks += [block] * (not blocks or not dialect.is_marker(blocks[-1]))
                    continue
                text = pin.parts[part] if part < len(pin.parts) else None
                if text is None:
                    self._hand_back(markers_of(block), contents)
                elif holder.takes_blocks:
                    blocks += self._pieces(block, text, part, marks)
                else:
                    blocks.append(block | {"text": text})
                part += 1
        for holder, blocks in reversed(list(zip(holders, contents, strict=True))):
            content = dialect.at(holder.path)
            is_bare = len(blocks) == 1 and not dialect.marker_in(blocks[0])
            is_string = type(content) is str and (is_bare or not holder.takes_blocks)
            if content and not any(map(dialect.is_text, blocks)):
                dialect.edit("delete", holder.whole)
            elif (new := blocks[0]["text"] if is_string else blocks) != content:
                dialect.edit("set", holder.path, new)

    def _pieces(self, block: Json, text: str, part: int, marks: list[Mark]) -> list[Json]:
        """The host's own marker stays on the last piece."""
        dialect, pieces = self._dialect, []
        cuts = [
            cut.within for cut in self._intents.pin.cuts if cut.at == part and cut.within != WHOLE
        ]
        for start, end in pairwise([0, *cuts, WHOLE]):
            piece = (block if end == WHOLE else unmarked(block)) | {"text": text[start:end]}
            mark = Mark(Area.PROMPT, part, end)
            if mark in marks and dialect.takes_marker(piece, marker := self.fields.marker(mark)):
                self.sent.add("breakpoints")
                pieces += dialect.marked(piece, marker)
            else:
                pieces.append(piece)
        if cuts:
            self.sent.add("breakpoints")
        return pieces

    @staticmethod
    def _hand_back(markers: Json, contents: list[list[Any]]) -> None:
        """Gives the marker of a block that is left out to the block before it."""
        if blocks := next(filter(None, reversed(contents)), None):
            blocks[-1] = blocks[-1] | markers | markers_of(blocks[-1])

    # Tools

    def _write_tools(self) -> None:
        reading, dialect, intents = self._reading, self._dialect, self._intents
        path, host_markers = reading.tools.path, self.fields.tool_markers
        if intents.tools.given != reading.conversation.tools_digest:
            current = dict(
                zip((t.name for t in reading.tools.tools), reading.tools.listed, strict=False)
            )
            tools = [tool.definition or current.get(tool.name) for tool in intents.tools.tools]
            dialect.edit("set", path, list(filter(None, tools)))
            if host_markers:
                self.fields.mark(path, host_markers[-1], is_tools=True)
        for mark in sorted(intents.marks, reverse=True):
            if mark.area == Area.TOOLS:
                self.fields.mark(path, self.fields.marker(mark), is_tools=True, within=mark.within)
        if intents.allowed is not None:
            dialect.narrow_tools(reading.tools.listed)
            self.sent.add("allowed_tools")
