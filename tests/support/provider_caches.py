"""The three ways in which providers cache a prompt, after their documentation.

Each function takes a request's units and their sizes in tokens, updates `entries`, and returns the
tokens that were read and those that were written, by lifetime.
"""

import hashlib
import itertools
import json
import os.path
from collections import Counter

SECONDS = {"5m": 300, "1h": 3600, "30m": 1800, "12h": 43_200}
WRITE_PRICES = {"5m": 1.25, "1h": 2.0, "30m": 1.25, "12h": 2.5}
LOOK_BACK = 20


def longest_prefix(entries, units, size, *, now, lifetime, minimum, step):
    """OpenAI before GPT-5.6, Gemini and local servers. Writing costs nothing."""
    texts = tuple(unit.text for unit in units)
    shared = {old: _shared(texts, old, size) for old, end in entries.items() if now <= end}
    read = max(shared.values(), default=0)
    for old in [old for old in entries if old not in shared or texts[: len(old)] == old]:
        del entries[old]  # expired, or held by the new entry
    entries[texts] = now + lifetime
    return (read // step * step if read >= minimum else 0), Counter()


def _shared(texts, old, size):
    total = 0
    for one, other in zip(texts, old, strict=False):
        if one != other:
            return int(total + size(os.path.commonprefix([one, other])))  # noqa: RUF071 (by character)
        total += size(one)
    return int(total)


def anthropic_markers(entries, units, size, body, *, now, minimum):
    """Also Bedrock's. A marker looks back 20 blocks, for entries that other markers wrote."""
    writes = {n: unit.marker.get("ttl", "5m") for n, unit in enumerate(units) if unit.marker}
    if top := body.get("cache_control"):
        writes.setdefault(len(units) - 1, top.get("ttl", "5m"))
    # A run of tool calls, or of their results, is one position.
    runs = [_tool_run(unit) for unit in units]
    steps = (not (run and run == before) for before, run in itertools.pairwise([None, *runs]))
    positions = list(itertools.accumulate(steps))
    tried = {
        n for end in writes for n in range(end + 1) if positions[end] - positions[n] < LOOK_BACK
    }
    # Tool changes need hidden scaffolding at the very front, which a deferred tool brings too.
    scaffolding = any(
        unit.block.get("defer_loading")
        or unit.block.get("type") in ("tool_addition", "tool_removal")
        for unit in units
    )
    settings = [body.get(name) for name in ("speed", "thinking", "tool_choice", "output_config")]

    def salt(unit):
        if unit.message is not None:
            return scaffolding, settings
        return scaffolding, unit.role == "system" and settings[0]

    return _at_places(entries, _ends(units, size, salt), writes, tried, now, minimum)


def _tool_run(unit):
    if unit.block.get("type") == "tool_use" or "toolUse" in unit.block:
        return "calls"
    is_result = unit.block.get("type") == "tool_result" or "toolResult" in unit.block
    return "results" if is_result or unit.role == "tool" else None


def openai_breakpoints(entries, units, size, body, *, now, minimum):
    """GPT-5.6 and later: explicit breakpoints, and one after the latest user message or result."""
    options = body.get("prompt_cache_options") or {}
    lifetime = options.get("ttl", "30m")
    explicit = [
        (n, unit.marker.get("ttl", lifetime)) for n, unit in enumerate(units) if unit.marker
    ]
    writes, tried = dict(explicit[-4:]), {n for n, _ in explicit[-80:]}
    if options.get("mode") != "explicit":
        ends = sorted({unit.message: n for n, unit in enumerate(units)}.values())
        latest = [n for n in ends if units[n].role in ("user", "tool")][-1:]
        writes = dict.fromkeys(latest, lifetime) | dict(explicit[-3:])
        front = ("tool definition", "system", "developer")
        opening = len(list(itertools.takewhile(lambda unit: unit.role in front, units)))
        tried.update([n for n in ends if [n] <= latest][-LOOK_BACK - 1 :], [max(opening - 1, 0)])
    settings = [(body.get("reasoning") or {}).get("effort"), body.get("text")]
    return _at_places(entries, _ends(units, size, lambda _: settings), writes, tried, now, minimum)


def _ends(units, size, salt):
    """The identity and the size of the prefix that ends with each unit."""
    digest, total, ends = hashlib.sha256(), 0, []
    for unit in units:
        digest.update(f"{json.dumps(salt(unit))}{unit.text}\0".encode(errors="surrogatepass"))
        total += size(unit.text)
        ends.append((digest.digest(), int(total)))
    return ends


def _at_places(entries, ends, writes, tried, now, minimum):
    def renew(key, seconds):
        kept, end = entries.get(key, (0, now))
        seconds = max(seconds, kept) if now <= end else seconds
        entries[key] = seconds, now + seconds

    alive = [n for n in tried if ends[n][0] in entries and now <= entries[ends[n][0]][1]]
    read = paid = ends[max(alive)][1] if alive else 0
    if alive:
        renew(ends[max(alive)][0], 0)
    written = Counter()
    for n, lifetime in sorted(writes.items()):
        key, tokens = ends[n]
        if tokens >= minimum:
            renew(key, SECONDS[lifetime])
            written[lifetime] += max(tokens - paid, 0)
            paid = max(paid, tokens)
    return read, written
