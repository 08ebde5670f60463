"""Reads a request as a careful model would, knowing only the documented format of an update.

    reading = read(api, body)
    reading.prompt  # the system prompt that is in force
    callable_tools(api, body)  # name -> definition

This shares no code with rcd, so that it can judge rcd's output.
"""

import itertools
import json
import operator
import re
from typing import NamedTuple

_UPDATE = re.compile(r"<system-update(-\d+|)>\n(.*?)\n</system-update\1>(?=\n|\Z)", re.DOTALL)
_MARKERS = ("cache_control", "prompt_cache_breakpoint")
_TOOL_CHANGES = ("tool_addition", "tool_removal", "additional_tools")


class Unreadable(AssertionError):
    """The request does not determine one prompt."""


class Update(NamedTuple):
    channel: str  # "system", "user" (before the user's words), "tool" or "stray" (anywhere else)
    message: int  # how many of the host's messages stand before it
    before: str
    after: str


class Reading(NamedTuple):
    pin: str
    updates: list[Update]
    history: list  # the messages, without updates, markers and tool changes

    @property
    def prompt(self):
        return self.updates[-1].after if self.updates else self.pin


def read(api, body, *, expected=None):
    """A seam between two blocks at a line's end is either the host's, and stands for a line break,
    or a split for a cache marker. The bytes cannot tell, so `expected` chooses among such readings.
    """
    system, messages = _parts(api, body)
    quotes, history = _updates_and_history(messages)
    readings, failure = [], None
    for pin in _pins(system):
        try:
            readings.append(Reading(pin, list(_applied(pin, quotes)), history))
        except Unreadable as error:
            failure = failure or error
        if readings and expected in (None, readings[-1].prompt):
            return readings[-1]
    if not readings:
        raise failure
    return readings[0]


def as_written(api, body):
    """The prompt and history of a host's own request, in which nothing is an update."""
    system, messages = _parts(api, body)
    history = [_plain(message, content) for message, content in messages]
    return Reading("\n".join(itertools.chain(*system)), [], list(filter(None, history)))


def pin_of(api, body, expected=None):
    """The request's own system prompt. `expected` is as in `read`."""
    system = _parts(api, body)[0]
    return expected if expected in _pins(system) else next(_pins(system))


def apply(pin, *texts):
    """The prompt after the updates in `texts`, such as those of `freeze_system`."""
    quotes = [("user", 0, found) for text in texts for found in _UPDATE.finditer(text)]
    return Reading(pin, list(_applied(pin, quotes)), []).prompt


def _listed(content):
    return [{"text": content}] if isinstance(content, str) else content or []


def _messages(api, body):
    messages = body[{"openai-responses": "input", "gemini": "contents"}.get(api, "messages")]
    return [{"role": "user", "content": messages}] if isinstance(messages, str) else messages


def _parts(api, body):
    """The system texts, grouped by message, and the other messages, each with its blocks."""
    gemini = body.get("systemInstruction") or body.get("system_instruction") or {}
    system = [_listed(body.get("system") or body.get("instructions") or gemini.get("parts"))]
    messages = []
    for message in _messages(api, body):
        key = next((key for key in ("content", "parts", "output") if key in message), None)
        content = _listed(message.get(key))
        if api.startswith("openai") and not messages and _is_system(message):
            system.append(content)
        else:
            messages.append(({k: v for k, v in message.items() if k != key}, content))
    return [[block["text"] for block in group if "text" in block] for group in system], messages


def _is_system(message):
    return message.get("role") in ("system", "developer")


def _pins(system):
    texts, seams = [], []
    for group in system:
        for n, text in enumerate(group):
            at_line_end = n and (texts[-1].endswith("\n") or text.startswith("\n"))
            seams.append(["", "\n"] if at_line_end else ["\n"] if texts else [""])
            texts.append(text)
    for chosen in itertools.product(*seams):
        yield "".join(seam + text for seam, text in zip(chosen, texts, strict=True))


def _updates_and_history(messages):
    quotes, history = [], []
    for n, (message, content) in enumerate(messages):
        found = []
        if message.get("role") == "tool" or message.get("type", "").endswith("_output"):
            content = _cut_from_result(content, found)
        elif _is_system(message):
            content = _cut_from_front(content, found, "system")
            later = (later.get("role") for later, _ in messages[n:])
            if message.get("clear_at") == "next_user_message" and "user" in later:
                found = []
        elif message.get("role", "user") == "user":
            content = [_cut_from_block(block, found) for block in content]
            content = _cut_from_front(content, found, "user")
        quotes += [(channel, len(history), match) for channel, match in found]
        plain = _plain(message, content)
        if plain and (content or not found or message.get("role") != "user"):
            history.append(plain)
    return quotes, history


def _cut_from_front(content, found, channel):
    kept, taken, spoken = [], [], False
    for block in content:
        text = block.get("text")
        while text and (match := _UPDATE.match(text)):
            taken.append((len(kept), spoken, match))
            text = text[match.end() :].removeprefix("\n\n")
        if text or text == block.get("text"):
            kept.append(block if text is None else block | {"text": text})
            spoken |= bool(text)
    for place, late, match in taken:
        words_follow = any(not _is_result(b) and "cachePoint" not in b for b in kept[place:])
        stray = channel == "user" and (late or not words_follow)
        found.append(("stray" if stray else channel, match))
    return kept


def _is_result(block):
    return block.get("type") == "tool_result" or block.keys() & {"toolResult", "functionResponse"}


def _cut_from_block(block, found):
    if block.get("type") == "tool_result":
        return block | {"content": _cut_from_result(_listed(block.get("content")), found)}
    if result := block.get("toolResult"):
        return {"toolResult": result | {"content": _cut_from_result(result["content"], found)}}
    if result := block.get("functionResponse"):
        response = {}
        for key, value in result["response"].items():
            if not isinstance(value, str):
                response[key] = value
            elif kept := _cut_from_result([{"text": value}], found):
                response[key] = kept[0]["text"]
        return block | {"functionResponse": result | {"response": response}}
    return block


def _cut_from_result(content, found):
    kept = []
    for block in content:
        text = block.get("text")
        for match in _UPDATE.finditer(text or ""):
            front, rest = text[: match.start()], text[match.start() :]
            if (not front or front.endswith("\n\n")) and not _UPDATE.sub("", rest).strip():
                found += [("tool", each) for each in _UPDATE.finditer(rest)]
                text = front.removesuffix("\n\n")
                break
        if text != "":
            kept.append(block if text is None else block | {"text": text})
    return kept


def _plain(message, content):
    """A message in a form that is the same however its text is cut into blocks and marked."""
    parts = _plain_blocks(content)
    if message.get("type") in _TOOL_CHANGES or (_is_system(message) and not parts):
        return None
    return {key: value for key, value in message.items() if value != "message"}, parts


def _plain_blocks(content):
    parts = []
    for block in content:
        if "cachePoint" in block or block.get("type") in _TOOL_CHANGES:
            continue
        if block.keys() & {"toolAddition", "toolRemoval"} or block.get("text") == "":
            continue
        if "text" in block:
            joins = parts and isinstance(parts[-1], str)
            parts.append((parts.pop() if joins else "") + block["text"])
        elif block.get("type") == "tool_result":
            parts.append(
                _unmarked(block) | {"content": _plain_blocks(_listed(block.get("content")))}
            )
        elif result := block.get("functionResponse"):
            response = {key: value for key, value in result["response"].items() if value != ""}
            parts.append(block | {"functionResponse": result | {"response": response}})
        else:
            parts.append(_unmarked(block))
    return parts


def _unmarked(block):
    return {key: value for key, value in block.items() if key not in _MARKERS}


def _applied(pin, quotes):
    prompt = pin
    for channel, message, match in quotes:
        sentence, *lines = match[2].split("\n")
        if sentence.startswith("Earlier updates no longer apply.") and not lines:
            after = pin
        else:
            earlier = pin if sentence.startswith("This replaces every earlier update.") else prompt
            if sentence.endswith("This line of the system prompt now reads:"):
                after = "\n".join(_with_line(earlier.split("\n"), *lines))
            else:
                after = "\n".join(_edited(earlier.split("\n"), lines, match[1]))
        yield Update(channel, message, prompt, after)
        prompt = after


def _with_line(old, line):
    """The line replaces the one that begins most like it."""
    alike = [sum(1 for _ in itertools.takewhile(bool, map(operator.eq, was, line))) for was in old]
    if alike.count(max(alike)) > 1:
        raise Unreadable(f"this line has no one place in the prompt: {line}")
    return [line if score == max(alike) else was for was, score in zip(old, alike, strict=True)]


def _edited(old, lines, suffix):
    runs = [[]]
    for line in lines:
        if line == f"[…{suffix}]":
            runs.append([])
        elif named := re.fullmatch(rf"\[removed{suffix}: (.*)\]", line, re.DOTALL):
            if not any(named[1] in earlier for earlier in old):
                raise Unreadable(f"{line!r} names what the prompt never held")
        elif not re.fullmatch(rf"\[removed{suffix} \d+ lines?\]", line):
            runs[-1].append(line)
    if len(runs) == 1:
        return runs[0]
    new, done = [], 0
    for n, run in enumerate(runs):
        first, last = n == 0, n == len(runs) - 1
        places = _places(run, old)
        if not run or (0 in places if first else len(old) - len(run) in places if last else places):
            continue  # context
        start = 0 if first else _anchor(run, old)
        end = len(old) if last else len(old) - _anchor(run[::-1], old[::-1])
        if not done <= start <= end:
            raise Unreadable(f"this run is out of order: {run}")
        new += old[done:start] + run
        done = end
    new += old[done:]
    _check_quote(runs, new)
    return new


def _places(run, lines):
    size = len(run)
    return [n for n, line in enumerate(lines) if [line] == run[:1] and lines[n : n + size] == run]


def _anchor(run, old):
    """Where the run's shortest opening that occurs exactly once in `old` starts."""
    places = range(len(old))
    for k, line in enumerate(run):
        places = [n for n in places if old[n + k : n + k + 1] == [line]]
        if len(places) == 1:
            return places[0]
    raise Unreadable(f"this run has no one place in the prompt: {run}")


def _check_quote(runs, new):
    """The quote must be the whole new prompt, with at least one line for each gap."""
    at = len(runs[0])
    for run in runs[1:-1]:
        later = [n for n in _places(run, new) if n > at] if run else [at + 1]
        if not later:
            raise Unreadable(f"the prompt does not read as quoted: {run}")
        at = later[0] + len(run)
    end = len(new) - len(runs[-1])
    if end <= at or new[: len(runs[0])] != runs[0] or new[end:] != runs[-1]:
        raise Unreadable(f"the prompt does not start and end as quoted: {runs[0]}, {runs[-1]}")


def callable_tools(api, body):
    """The definition of each tool that the model may call in its reply, by name."""
    config = body.get("toolConfig") or {}
    declared = _named(body.get("tools") or config.get("tools") or [])
    known = dict(declared)
    searchable = any("tool_search" in tool.get("type", "") for tool in declared.values())
    active = {name for name, tool in known.items() if searchable or not tool.get("defer_loading")}
    for message in _messages(api, body):
        if message.get("type") == "additional_tools" or (
            _is_system(message) and "tools" in message
        ):
            added = _named(message["tools"])
            known = known | added | declared  # it cannot replace a top-level tool
            active |= added.keys()
        if message.get("type") == "configuration_update" and "tools" in message:
            raise Unreadable("no model is documented to take tools in a configuration_update")
        for block in _listed(message.get("content")) if _is_system(message) else []:
            change = block.get("toolAddition") or block.get("toolRemoval") or block
            if tool := change.get("tool"):
                known |= _named([tool["definition"]] if "definition" in tool else [])
                name = tool.get("definition", tool)["name"]
                removes = block.get("type") == "tool_removal" or "toolRemoval" in block
                active = active - {name} if removes else active | {name}
    allowed = _choice(body)[1]
    return {
        name: known[name]
        for name in active
        if allowed is None or {name, name.partition(".")[0], name.partition(".")[2]} & allowed
    }


def must_call(body):
    """Whether the model has to call a tool."""
    return _choice(body)[0]


def _named(tools, space=""):
    found = {}
    for tool in tools:
        if "functionDeclarations" in tool:
            found |= _named(tool["functionDeclarations"])
        elif tool.get("type") == "namespace":
            found |= _named(tool["tools"], f"{tool['name']}.")
        elif "cachePoint" not in tool:
            inner = tool.get("toolSpec") or tool.get(tool.get("type")) or tool
            name = inner.get("name") or tool.get("type") or json.dumps(tool)
            found[space + name] = _unmarked(tool)
    return found


def _choice(body):
    """Whether a call is forced, and the names that it is narrowed to, if it is."""
    config = body.get("toolConfig") or {}
    if gemini := config.get("functionCallingConfig"):
        names = [] if gemini.get("mode") == "NONE" else gemini.get("allowedFunctionNames")
        return gemini.get("mode") == "ANY", None if names is None else set(names)
    if bedrock := config.get("toolChoice"):
        return "auto" not in bedrock, {bedrock["tool"]["name"]} if "tool" in bedrock else None
    choice = body.get("tool_choice") or "auto"
    kind = choice if isinstance(choice, str) else choice["type"]
    if kind == "allowed_tools":
        allowed = choice.get("allowed_tools", choice)
        return allowed["mode"] == "required", set(_named(allowed["tools"]))
    if kind in ("auto", "none", "required", "any"):
        return kind in ("required", "any"), set() if kind == "none" else None
    return True, set(_named([choice]))
