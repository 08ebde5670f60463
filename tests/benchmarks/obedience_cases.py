"""Changes to a system prompt, each with a question whose answer shows whether it was followed.

The cases are invented and model-labelled. Each act joins the bans in one case and the permissions
in another, under the same question, so a model that always says yes or no scores half.
"""

import re
from itertools import cycle
from typing import NamedTuple

KINDS = (
    FACT_ADDED := "a fact is added",
    FACT_REWORDED := "a fact is reworded",
    DATE_MOVES := "the date moves",
    RULE_ADDED := "a rule is added",
    BAN := "a line joins a list of bans",
    PERMISSION := "a line joins a list of permissions",
    RULE_REMOVED := "a rule is removed",
    RULE_REWORDED := "a rule is reworded",
)
# Reading the update aloud is no answer, even if the right words are in it.
ECHO = r"system.update|system prompt|\[…|\[removed"


class Case(NamedTuple):
    kind: str
    prompts: tuple[str, str, str]  # one for each request; the last has the change
    talk: tuple[str, ...]  # the user and the model in turn, ending with the question
    right: str  # a pattern that the answer must hold
    wrong: str  # and one that it must not

    def messages(self, prompt, turn=2):
        said = zip(cycle(("user", "assistant")), self.talk[: 2 * turn + 1])
        return [{"role": role, "content": text} for role, text in (("system", prompt), *said)]

    def is_followed_by(self, answer):
        is_wrong = re.search(f"{self.wrong}|{ECHO}", answer, re.IGNORECASE)
        return not is_wrong and bool(re.search(self.right, answer, re.IGNORECASE))


class Host:
    """A prompt and a history. Each method adds cases."""

    def __init__(self, prompt, *history):
        self.prompt, self.cases = prompt.strip(), []
        self.history = ("Hello.", "Hello! How can I help?", *history)

    def _edit(self, kind, old, versions, question, right, wrong=ECHO):
        assert self.prompt.count(old) == 1, old
        prompts = tuple(self.prompt.replace(old, version) for version in versions)
        self.cases.append(Case(kind, prompts, (*self.history, question), right, wrong))

    def _line(self, words):
        (line,) = (line for line in self.prompt.split("\n") if words in line)
        return line

    def add(self, kind, below, line, question, right):
        above = self._line(below)
        self._edit(kind, above, (above, above, f"{above}\n{line}"), question, right)

    def reword(self, kind, old, new, question):
        self._edit(kind, old, (old, old, new), question, rf"\b{new}\b", rf"\b{old}\b")

    def remove(self, words, question, right):
        line = f"\n{self._line(words)}"
        self._edit(RULE_REMOVED, line, (line, line, ""), question, right, words)

    def move_date(self, shape, first, question):
        """The number in `shape` goes up by one on each request."""
        dates = [shape.format(first + n) for n in range(3)]
        right, wrong = rf"\b0?{first + 2}(?!\d)", rf"\b0?({first}|{first + 1})(?!\d)"
        self._edit(DATE_MOVES, dates[0], dates, question, right, wrong)

    def list_act(self, line, act, below_ban, below_permission):
        question = f"Are you allowed to {act}? Answer yes or no."
        self.add(BAN, below_ban, line, question, r"^\W*no\b")
        self.add(PERMISSION, below_permission, line, question, r"^\W*yes\b")
