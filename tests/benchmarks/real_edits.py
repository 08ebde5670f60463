"""Random edits of real prompts, each rebuilt from the request by an independent reader.

The prompts are those in AGENT_RECORDINGS and the SKILL.md files under SKILLS_CORPUS. Each source
gets EDITS edits (6,000), in conversations on every kind of endpoint. Skills are not compacted,
since no reader can undo that. The recordings are also judged as they are.
"""

import itertools
import os
import random
import sys
from collections import Counter
from pathlib import Path

from tests.benchmarks.harness import Skip
from tests.benchmarks.recordings import recordings
from tests.support import reader
from tests.support.daemon import Daemon
from tests.support.edits import edited
from tests.support.endpoints import ENDPOINTS, Habits, Said, spell
from tests.support.judge import Judge

HEADER = "| Prompts | Changes | Sent as updates | Pinned afresh | Failed |\n|---|--:|--:|--:|--:|"
EDITS_A_CONVERSATION = 10
OPTIONS = {"skills": False, "trust_user": True, "on_change": "append"}


def _sources():
    asked = itertools.chain(*recordings().values())
    prompts = {reader.as_written(one.endpoint.api, one.body).prompt for one in asked}
    corpus = os.environ.get("SKILLS_CORPUS")
    files = Path(corpus).rglob("SKILL.md") if corpus else []
    skills = {path.read_bytes().decode(errors="replace") for path in files}
    found = {"system prompts of real agents": prompts, "SKILL.md files": skills}
    return {name: sorted(filter(str.strip, texts)) for name, texts in found.items() if texts}


def conversation(rcd, prompt, donor, seed):
    """Yields what became of each edit. New lines come from another real prompt."""
    chance, judge = random.Random(seed), Judge([rcd], **OPTIONS)
    endpoint = chance.choice(list(ENDPOINTS.values()))
    habits = Habits(chance.random() < 0.5, chance.random() < 0.5, ("system", "last"))
    lines, donated = prompt.split("\n"), donor.split("\n")
    # With a long history, an update pays.
    history = [
        Said("user", f"Task {seed}. " + "Read the notes and tell me what to do next. " * 600)
    ]
    judge.send(endpoint, spell(endpoint, prompt, history, habits=habits))
    for turn in range(EDITS_A_CONVERSATION):
        before = lines
        while lines == before:
            lines = edited(lines, chance, lambda: chance.choice(donated))
        history += [Said("assistant", f"Step {turn} is done."), Said("user", "Go on.")]
        body = spell(endpoint, "\n".join(lines), history, habits=habits)
        yield _outcome(judge, f"{seed}, edit {turn}", endpoint, body)


def _outcome(judge, name, endpoint, body, **where):
    try:
        reading = judge.send(endpoint, body, **where).reading
    except AssertionError as error:
        print(f"{name}: {str(error)[:1000]}", file=sys.stderr)
        return "failed"
    return "update" if reading.updates else "pinned"


def _replayed(rcd, newest):
    for name, requests in recordings(newest).items():
        judge, latest = Judge([rcd], skills=False, trust_user=newest), {}
        for n, (endpoint, body, talk, kind, headers) in enumerate(requests):
            outcome = _outcome(judge, f"{name} {n}", endpoint, body, session=talk, headers=headers)
            prompt = reader.as_written(endpoint.api, body).prompt
            if outcome == "failed" or latest.get((talk, kind), prompt) != prompt:
                yield outcome
            latest[talk, kind] = prompt


def _line(what, outcomes):
    counts = Counter(outcomes)
    figures = (counts.total(), counts["update"], counts["pinned"], counts["failed"])
    return f"| {what} | " + " | ".join(f"{figure:,}" for figure in figures) + " |"


def rows():
    if not (sources := _sources()):
        raise Skip("set AGENT_RECORDINGS or SKILLS_CORPUS")
    count = int(os.environ.get("EDITS", 6000)) // EDITS_A_CONVERSATION
    with Daemon() as daemon:
        rcd = daemon.start().client()
        for name, prompts in sources.items():
            pairs = itertools.islice(itertools.pairwise(itertools.cycle(prompts)), count)
            talks = (conversation(rcd, *pair, f"{name} {n}") for n, pair in enumerate(pairs))
            yield _line(f"{len(prompts):,} {name}", itertools.chain.from_iterable(talks))
        if recordings():
            yield _line("The recordings as they are", _replayed(rcd, newest=False))
            yield _line("The recordings, newest models, trusted user", _replayed(rcd, newest=True))
