"""Finds the branches that a request may continue, and keeps their number bounded."""

from collections import Counter
from collections.abc import Sequence
from enum import Enum, auto
from functools import cached_property
from operator import attrgetter

from . import tail
from .conversation import Situation, Speaker
from .hashing import DIGEST_SIZE, common_length
from .prompt import facts
from .prompt.change import Change
from .prompt.outline import Outline
from .prompt.view import Prompt, view
from .state import Branch

MOST_BRANCHES = 128
_MOST_SUPERSEDED = 8  # kept in case the host goes back to an earlier prompt or set of tools
_MOST_TRIED = 3  # of the branches that share the most
_LONGEST_TAIL = 4  # messages that a host may drop from its end and still be going on
_LONGEST_WAIT = 3600  # seconds for which a branch may be waiting for its subagents
_KIND_CHARACTERS = 64  # of a prompt, by which agents of one kind are known
_SHRUNK = 0.9  # of its size, which a compacted history is below


class Course(Enum):
    """What became of a branch's history."""

    EXTENDED = auto()  # or sent again
    TRIMMED = auto()  # it went on without its last words
    REWRITTEN = auto()
    SLID = auto()  # its oldest messages were dropped
    BRANCHED = auto()
    COMPACTED = auto()
    REPLACED = auto()


class Match:
    """How a request stands to one branch."""

    def __init__(self, branch: Branch, situation: Situation) -> None:
        self.branch, self._situation = branch, situation
        self._conversation = conversation = situation.conversation
        self.length = len(branch.history) // DIGEST_SIZE
        self.shared = common_length(conversation.history.digests, branch.history)
        self.same_prompt = branch.prompt == conversation.prompt.digest
        self.same_tools = branch.given_tools == conversation.tools_digest

    @property
    def same_place(self) -> bool:
        branch, conversation = self.branch, self._conversation
        return (branch.endpoint, branch.model) == (conversation.endpoint, conversation.model)

    @property
    def is_retry(self) -> bool:
        return self.shared == self.length == len(self._conversation.history)

    @cached_property
    def dropped_tail(self) -> tuple[int, int] | None:
        if self.shared != self.length - 1 or len(self._conversation.history) <= self.length:
            return None
        return tail.dropped_from(self.branch.habits, self._conversation.lines_of(self.shared))

    @property
    def reach(self) -> int:
        """The messages that are still there, counting one that has only lost its tail."""
        return self.shared + bool(self.dropped_tail)

    @cached_property
    def recurs(self) -> bool:
        """Whether the branch's last messages turn up again after the two histories have parted."""
        start = self.shared * DIGEST_SIZE
        theirs, ours = self.branch.history[start:], self._conversation.history.digests[start:]
        last_two = theirs[-DIGEST_SIZE:], theirs[-2 * DIGEST_SIZE : -DIGEST_SIZE]
        return len(ours) > DIGEST_SIZE and any(digest and digest in ours for digest in last_two)

    @cached_property
    def course(self) -> Course:
        history, shared, length = self._conversation.history, self.shared, self.length
        if self._situation.options.compacted:
            return Course.COMPACTED
        if shared == length:
            return Course.EXTENDED
        if shared == len(history):
            return Course.BRANCHED
        is_answered = history.speakers[shared] == Speaker.MODEL and len(history) > length
        if self.dropped_tail or (shared and is_answered and length - shared <= _LONGEST_TAIL):
            return Course.TRIMMED
        if self.recurs:
            rest = history.digests[shared * DIGEST_SIZE :][: 2 * DIGEST_SIZE]
            skipped = self.branch.history.find(rest, shared * DIGEST_SIZE) // DIGEST_SIZE - shared
            if 0 < skipped < length / 2 and len(history) <= length + 1:
                return Course.SLID
        shrank = history.sizes[-1] < _SHRUNK * self.branch.history_size
        cache_lost = history.sizes[shared] < self.branch.history_size / 2
        summarised = shared == 1 and len(history) > 2
        if shrank and cache_lost and length - shared > 1 and (self.recurs or summarised):
            return Course.COMPACTED
        if not (shared or self.recurs):
            return Course.REPLACED
        return Course.REWRITTEN if self.recurs or len(history) > length else Course.BRANCHED

    @property
    def goes_on(self) -> bool:
        """Whether the request is the branch's next, so that it can take the branch's place."""
        return self.course in (Course.EXTENDED, Course.TRIMMED)

    @cached_property
    def view(self) -> Prompt:
        return view(self._conversation.prompt, self.branch.pin.style)

    @cached_property
    def change(self) -> Change | None:
        """From the branch's latest prompt to this one."""
        if self.same_prompt or self.branch.inherited is not None:
            return None
        return Change(Outline(self.branch.told(self.branch.updates)), self.view.outline) or None

    @cached_property
    def trends(self) -> facts.Trends:
        trends, history = self.branch.trends, self._conversation.history
        if self.change:
            now = self._situation.now
            return facts.observe(self.change, trends, now, now - self.branch.time)
        is_new_turn = history.speakers[history.end - 1 : history.end] == bytes([Speaker.USER])
        return facts.rested(trends) if is_new_turn and not self.is_retry else trends

    @cached_property
    def verdict(self) -> facts.Verdict | None:
        return self.judge(self.change, self.trends) if self.change else None

    def judge(self, change: Change, trends: facts.Trends) -> facts.Verdict:
        return self._situation.judge(change, trends, self.branch.pin.parts)

    @cached_property
    def is_related(self) -> bool:
        """Whether both prompts are one agent's. An absent prompt is no edit of a present one."""
        if bool(self.branch.pin.parts) != bool(self._conversation.prompt.parts):
            return False
        if not self.change or self.change.keeps_text:
            return True
        return any(
            trend.running and not trend.contents for trend in self.trends.values()
        )  # a clock


def find(branches: Sequence[Branch], situation: Situation) -> list[Match]:
    """The branches that have messages in common with a request, the likeliest first."""
    conversation = situation.conversation
    matches = [Match(b, situation) for b in reversed(branches) if b.api == conversation.api]
    sharing = [m for m in matches if m.shared or m.recurs or m.dropped_tail]
    if not sharing and situation.options.compacted:
        sharing = matches[:_MOST_TRIED]
    sharing.sort(
        key=lambda m: (
            -m.shared,
            not m.same_place,
            m.branch.is_superseded,
            m.shared != m.length,
            not m.same_prompt,
        )
    )
    return sharing


def worth_trying(matches: list[Match]) -> list[Match]:
    """The best few on this endpoint, and any that the host may have gone back to."""
    here = [match for match in matches if match.same_place and match.branch.inherited is None]
    best = here[:_MOST_TRIED]
    for trait in ("same_prompt", "same_tools"):
        if not any(map(attrgetter(trait), best)):
            best += [match for match in here if getattr(match, trait)][:1]
    return [match for match in best if match.is_related]


def bounded(branches: list[Branch], now: float) -> list[Branch]:
    superseded = [branch for branch in branches if branch.is_superseded]
    if len(superseded) > _MOST_SUPERSEDED or (superseded and len(branches) > MOST_BRANCHES):
        spare = superseded[0]
    elif len(branches) > MOST_BRANCHES:
        spare = _least_missed(branches, now)
    else:
        return branches
    return [branch for branch in branches if branch is not spare]


def _least_missed(branches: list[Branch], now: float) -> Branch:
    """Subagents are many and alike, and the branch that waits for them is older than all."""
    kinds = [(branch.tools.given, branch.pin.text[:_KIND_CHARACTERS]) for branch in branches]
    commonest, count = Counter(kinds).most_common(1)[0]
    alike = [b for b, kind in zip(branches, kinds, strict=True) if count == 1 or kind == commonest]
    may_wait = now - alike[0].time < _LONGEST_WAIT
    return alike[len(alike) // 4 if may_wait else 0]
