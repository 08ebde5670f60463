"""Generated prompts and conversations. A story is the same for the same seed, but for its clock."""

import random
import re
from datetime import datetime, timedelta

from tests.support.edits import LOOK_ALIKES, edited
from tests.support.endpoints import Calls, Habits, Said, spell

_WORDS = "river stone garden window ledger basket harbor lantern meadow copper violet orchard"
_CLOCKS = [
    "Current time: {:%Y-%m-%d %H:%M}",
    "Help the customer. It is now {:%Y-%m-%dT%H:%M:%S}. Keep it short.",
    "当前时间：{:%Y年%m月%d日 %H:%M}",
]
_TIME = re.compile(r"\d{4}[-年]\d\d[-月]\d\d日?[ T]\d\d:\d\d(:\d\d)?")
_SECTIONS = {
    "memory": [("<memory>", "</memory>"), ("## Memories", "")],
    "documents": [("<documents>", "</documents>")],
}
# They change like facts, but carry authority.
_SETTINGS = [
    "Balance: ${}.50",
    "Access level: {}",
    "The price is {} euros.",
    "Offer ends: 2031-03-1{}",
]
_MARKS = [(), (), ("system",), ("system", "last"), ("tools", "system", "last"), ("top",)]

PROMPT_CHANGES = ("edit", "add", "undo", "clock", "id", "memory", "slide", "documents", "setting")
TOOL_CHANGES = ("add_tool", "drop_tool", "reword_tool", "shuffle_tools", "restore_tools", "choice")
MOVES = ("retry", "branch", "compact", "window", "reminder", "prefill", "side_request")
EVERYTHING = PROMPT_CHANGES + TOOL_CHANGES + MOVES


def instructions(prompt):
    """The lines of a story's prompt, less its facts."""
    lines = (_TIME.sub("TIME", line) for line in prompt.split("\n"))
    return [line for line in lines if line.strip() and not re.match(r"- Fact |Request id: ", line)]


def trusted_instructions(prompt):
    """Under `trust_user`, a place that keeps changing is a fact too."""
    starts = tuple(setting.partition("{")[0] for setting in _SETTINGS)
    return [line for line in instructions(prompt) if not line.startswith(starts)]


class Story:
    """One person's conversation. `rates` gives each kind of change its chance in a turn.

    All that is particular to it holds words that the judge traces. Stories with the same `host`
    start from the same rules, tools and habits.
    """

    def __init__(self, seed, rates=None, *, host=None, kinds=EVERYTHING):
        self.person = str(seed)
        self.chance = chance = random.Random(str(seed if host is None else host))
        self.rates = rates or {
            kind: chance.choice([0.1, 0.3, 1] if kind in PROMPT_CHANGES[3:] else [0.05, 0.15, 0.4])
            for kind in chance.sample(kinds, chance.randint(1, min(len(kinds), 6)))
        }
        self.habits = Habits(
            blocks=chance.random() < 0.5,
            instructions=chance.random() < 0.5,
            marks=chance.choice(_MARKS),
            ttl=chance.choice([None, None, None, "1h"]),
        )
        self.headers = chance.choice([None, {}, {"anthropic-beta": "other-2026-01-01"}])
        self.rules = self._outline(chance.choice([4, 12, 12, 30]))
        self.versions = [self.rules]
        self.tools = {name: self.prose(30) for name in ("read", "search", "write", "delete")}
        self.first_tools, self.tool_choice = self.tools, None
        self.clock, self.clock_first = chance.choice(_CLOCKS), chance.random() < 0.5
        self.frames = {name: chance.choice(frames) for name, frames in _SECTIONS.items()}
        self.setting_line, self.in_two = chance.choice(_SETTINGS), chance.random() < 0.3
        self.wordy = chance.choice([20, 120, 400])
        self.chance = random.Random(f"{seed} goes on")
        self.now, self.level, self.request_id = datetime.now(), 1, self._hex()
        self.facts = {"memory": self._facts(5), "documents": self._facts(self.wordy // 8)}
        self.own = []  # lines of the prompt that only this person has
        self.history, self.earlier = [Said("user", self.prose(12))], []

    def word(self):
        return f"zq{self.chance.getrandbits(40):x}"

    def prose(self, words):
        return " ".join(self.chance.choices(_WORDS.split(), k=words)).capitalize() + "."

    def rule(self):
        return f"- Keep {self.word()} apart. {self.prose(10)}"

    def _hex(self):
        return f"{self.chance.getrandbits(128):032x}"

    def _facts(self, count):
        return [f"- Fact {self.word()}: {self.prose(12)}" for _ in range(count)]

    def _outline(self, sections):
        chance, lines = self.chance, [f"You are {self.word()}, a helper for a small shop."]
        for n in range(sections):
            rules = [self.rule() for _ in range(chance.randint(2, 8))]
            lines += chance.choice(
                [
                    ["", f"{'#' * chance.randint(1, 3)} Part {n}", *rules],
                    ["", "## Rules", "**Never do any of these:**", *rules, "- Be brief."],
                    ["<rules>", *rules, "- Be brief.", "</rules>"],
                    ["", "For example:", "```sh", "# a comment", *rules, "", "", "```"],
                    ["| Act | Allowed |", "|---|---|", *(f"| {rule} | no |" for rule in rules)],
                    [*rules, *["- Be brief.", ""] * 3],
                    [" ".join(rules), chance.choice(["", "---", *LOOK_ALIKES])],
                ]
            )
        return lines

    @property
    def prompt(self):
        def uses(*kinds):
            return any(kind in self.rates for kind in kinds)

        clock = [self.clock.format(self.now), ""] * uses("clock")
        front = [*clock * self.clock_first, *self.rules, *self.own]
        back = ["", "# This session", *clock * (not self.clock_first)]
        back += [f"Request id: {self.request_id}"] * uses("id")
        back += [self.setting_line.format(self.level)] * uses("setting")
        for name, used in ("memory", uses("memory", "slide")), ("documents", uses("documents")):
            opening, closing = self.frames[name]
            back += ["", opening, *self.facts[name], closing, "## Closing", "Be kind."] * used
        return ["\n".join(front), "\n".join(back)] if self.in_two else "\n".join(front + back)

    def body(self, endpoint, tail=()):
        body = spell(endpoint, self.prompt, [*self.history, *tail], self.tools, self.habits)
        if self.tool_choice and endpoint.api.startswith("openai"):
            body["tool_choice"] = self.tool_choice
        return body

    def send(self, judge, endpoint, tail=(), **where):
        body = self.body(endpoint, tail)
        return judge.send(endpoint, body, person=self.person, headers=self.headers, **where)

    def play(self, judge, endpoint, turns, **where):
        self.send(judge, endpoint, **where)
        for _ in range(turns - 1):
            self.step(judge, endpoint, **where)

    def step(self, judge, endpoint, **where):
        happens = [kind for kind, rate in self.rates.items() if self.chance.random() < rate]
        self.earlier.append(self.history)
        for kind in happens:
            if kind not in MOVES:
                self.change(kind)
        tail = []
        match next((kind for kind in happens if kind in MOVES), None):
            case "retry":
                return self.send(judge, endpoint, **where)
            case "branch":
                self.history = self.chance.choice(self.earlier)
            case "compact":
                self.history = [Said("user", f"So far: {self.word()}. {self.prose(40)}")]
            case "window":
                users = [n for n, turn in enumerate(self.history) if turn[0] == "user"]
                self.history = self.history[users[-3:][0] :]
            case "reminder" if not endpoint.terms.get("alternates"):
                tail = [Said("user", f"Reminder: {self.prose(30)}")]
            case "prefill" if endpoint.api in ("anthropic", "bedrock-converse"):
                tail = [Said("assistant", "Answer:")]
            case "side_request":
                body = spell(endpoint, "Give this conversation a title.", self.history[:1])
                judge.send(endpoint, body, person=self.person, **where)
        self.talk() if tail or self.chance.random() < 0.6 else self.use_tools()
        return self.send(judge, endpoint, tail, **where)

    def talk(self, text=None):
        said = text or f"About {self.word()}:\n{self.prose(self.wordy // 4)}"
        self.history = [
            *self.history,
            Said("assistant", self.prose(self.wordy)),
            Said("user", said),
        ]

    def use_tools(self):
        sizes = self.chance.choice([[1], [1], [1], [1, 0], [1, 1, 1]])
        results = {f"call_{self._hex()[:24]}": self.prose(self.wordy) * size for size in sizes}
        self.history = [*self.history, Calls(results)]

    def change(self, kind):
        chance, others = self.chance, [name for name in self.tools if name != "read"]
        match kind:
            case "edit":
                self.rules = edited(self.rules, chance, self.rule)
                self.versions.append(self.rules)
            case "add":
                at = chance.randint(0, len(self.rules))
                self.rules = [*self.rules[:at], self.rule(), *self.rules[at:]]
                self.versions.append(self.rules)
            case "undo":
                self.rules = chance.choice(self.versions)
            case "clock":
                self.now += timedelta(minutes=1)
            case "id":
                self.request_id = self._hex()
            case "memory" | "slide":
                self.facts["memory"] = self.facts["memory"][kind == "slide" :] + self._facts(1)
            case "documents":
                self.facts["documents"] = self._facts(len(self.facts["documents"]))
            case "setting":
                self.level = chance.randint(1, 9)
            case "add_tool":
                self.tools = self.tools | {self.word(): self.prose(30)}
            case "drop_tool" if others:
                gone = chance.choice(others)
                self.tools = {name: text for name, text in self.tools.items() if name != gone}
            case "reword_tool":
                self.tools = self.tools | {chance.choice([*self.tools]): f"For {self.word()} only."}
            case "shuffle_tools":
                self.tools = dict(chance.sample([*self.tools.items()], len(self.tools)))
            case "restore_tools":
                self.tools = self.first_tools
            case "choice":
                self.tool_choice = chance.choice([None, "auto", "required", "none"])
