"""Made-up conversations in the shapes that public reports of cache misses describe."""

import random
from datetime import datetime, timedelta
from typing import NamedTuple

from tests.benchmarks.recordings import Request
from tests.support.endpoints import Habits, Said, spell

TURNS = 20
_WORDS = "river stone garden window ledger basket harbor lantern meadow copper violet orchard"


def prose(seed, lines=1, lead=""):
    """Lines of about 20 tokens."""
    chance = random.Random(str(seed))
    made = (" ".join(chance.choices(_WORDS.split(), k=19)).capitalize() for _ in range(lines))
    return "\n".join(f"{lead}{line}." for line in made)


def notes(numbers):
    return "\n".join(prose(("note", n), 1, "- ") for n in numbers)


def clock(turn):
    return datetime.now() + timedelta(minutes=turn)


class Turn(NamedTuple):
    prompt: str | list
    tools: list | tuple = ()
    tail: tuple = ()
    marks: tuple = ()
    alone: bool = False  # it is a conversation of its own


RULES = "You are Wren, a helper for a small shop.\n\n## Rules\n" + prose("rules", 100, "- ")
TOOLS = ["read", "search", "write", "delete"]
SCENARIOS = {
    "Nothing changes": lambda t: Turn(RULES),
    "A clock in a sentence": lambda t: Turn(
        f"Help the customer. It is now {clock(t):%A, %B %d, %Y %H:%M}. Keep it short.\n\n{RULES}"
    ),
    "A clock in Chinese": lambda t: Turn(f"当前时间：{clock(t):%Y年%m月%d日 %H:%M}\n\n{RULES}"),
    "Memory grows": lambda t: Turn(f"{RULES}\n\n<memory>\n{notes(range(t + 3))}\n</memory>"),
    "Memory slides": lambda t: Turn(f"{RULES}\n\n## Memories\n{notes(range(t, t + 20))}"),
    "Retrieved documents": lambda t: Turn(
        f"{RULES}\n\n<documents>\n{prose(('found', t), 80)}\n</documents>"
    ),
    "A tool is added": lambda t: Turn(RULES, TOOLS + [f"extra_{n}" for n in range(t // 4)]),
    "Tools come and go": lambda t: Turn(RULES, TOOLS[: 4 - t // 3 % 3]),
    "Only the system block is marked": lambda t: Turn(
        [RULES, f"Current time: {clock(t):%F %H:%M}"], marks=("system",)
    ),
    "A reminder that is not kept": lambda t: Turn(
        RULES, tail=(Said("user", f"Reminder {t}: {prose(('reminder', t), 4)}"),)
    ),
    "One-shots with their own context": lambda t: Turn(
        f"{RULES}\n\n## Case\n{prose(('case', t), 30)}", alone=True
    ),
    "One-shots with nothing shared": lambda t: Turn(prose(("alone", t), 80), alone=True),
}


def requests(scenario, endpoint):
    history = []
    for number in range(TURNS):
        turn = scenario(number)
        history = [*history * (not turn.alone), Said("user", prose(("question", number), 3))]
        tools = {name: prose(name, 6) for name in turn.tools}
        body = spell(endpoint, turn.prompt, [*history, *turn.tail], tools, Habits(marks=turn.marks))
        yield Request(endpoint, body, str(number * turn.alone), headers={})
        history.append(Said("assistant", prose(("answer", number), 12)))
