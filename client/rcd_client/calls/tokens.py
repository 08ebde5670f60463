"""Counting tokens.

A count by encoding or model depends on the text alone, so what is remembered needs no fence. Counts
by a tokenizer's file are remembered under its version, and the fence vouches for that.
"""

from bisect import bisect_left
from collections.abc import Callable, Generator, Iterable
from typing import TypeVar

from rcd_client.arguments import Path, Paths
from rcd_client.calls.token_memory import LONG_TEXT, LongTexts, ShortTexts, Tokenizer
from rcd_client.core import Core
from rcd_client.leasing import fresh_copy, lease
from rcd_client.steps import Request, Steps
from rcd_protocol.errors import BadFile, BadRequest
from rcd_protocol.methods.tokens import ATTEMPTS, CHANGED, DEFAULT_ENCODING

T = TypeVar("T")

# Characters in one request. Other clients' calls get their turn between two of them.
_REQUEST_SIZE = 1 << 18
_REQUEST_TEXTS = 2048


def count_tokens(
    core: Core,
    text: str,
    encoding: str = DEFAULT_ENCODING,
    *,
    model: str | None = None,
    tokenizer: Path | None = None,
) -> Steps[int] | int:
    """The number of tokens in the whole text, with none added before or after it.

    `model`, such as "gpt-4o" or "deepseek-chat", chooses that model's own tokenizer. `tokenizer`
    is the path of a Hugging Face tokenizer.json.
    """
    if type(text) is not str:
        text = _plain(text, "text")
    named = _named(encoding, model)
    if tokenizer is None:
        return _count(core, text, named)
    return _with_file(core, named, tokenizer, lambda file: _count(core, text, file))


def count_tokens_batch(
    core: Core,
    texts: Iterable[str],
    encoding: str = DEFAULT_ENCODING,
    *,
    model: str | None = None,
    tokenizer: Path | None = None,
) -> Steps[list[int]]:
    """`count_tokens` of each text, in order, with one round trip for many short ones."""
    if isinstance(texts, str) or not isinstance(texts, Iterable):
        raise BadRequest(f"texts must be a list of strings, not one {type(texts).__name__}")
    plain = [text if type(text) is str else _plain(text, "each text") for text in texts]
    named = _named(encoding, model)
    if tokenizer is None:
        return _count_each(core, plain, named)
    return _with_file(core, named, tokenizer, lambda file: _count_each(core, plain, file))


def _with_file(
    core: Core, named: Tokenizer, path: Path, count: Callable[[Tokenizer], Steps[T] | T]
) -> Steps[T]:
    """Count with the file as it is now. A long text's parts all go to that one version."""
    encoding, model, _, _ = named
    attempts_left = ATTEMPTS
    while True:
        copy = fresh_copy(core, ("tokenizer_version", path))
        absolute, version = copy.value if copy else (yield from _lease_version(core, path))
        try:
            outcome = count((encoding, model, absolute, version))
            return (yield from outcome) if isinstance(outcome, Generator) else outcome
        except BadFile as error:
            attempts_left -= 1
            if not (attempts_left and str(error).endswith(CHANGED)):
                raise


def _lease_version(core: Core, given: Path) -> Steps[tuple[str, str]]:
    paths = Paths()
    path = paths.one("tokenizer", given)
    key, args = ("tokenizer_version", given), {"tokenizer": path}
    return lease(core, key, "tokenizer_version", args, paths.cwd, lambda version: (path, version))


def _count(core: Core, text: str, tokenizer: Tokenizer) -> Steps[int] | int:
    if len(text) >= LONG_TEXT:
        return _count_long(core, text, tokenizer)
    count = core.state(ShortTexts).get(tokenizer, text)
    if count is None:
        return _count_short(core, text, tokenizer)
    core.fence.count_hit("tokens")
    return count


def _count_each(core: Core, texts: list[str], tokenizer: Tokenizer) -> Steps[list[int]]:
    remembered = core.state(ShortTexts)
    counts: dict[str, int] = {}
    requests: list[list[str]] = []
    size = 0
    for text in dict.fromkeys(texts):
        if len(text) >= LONG_TEXT:
            counts[text] = yield from _count_long(core, text, tokenizer)
        elif (count := remembered.get(tokenizer, text)) is not None:
            counts[text] = count
            core.fence.count_hit("tokens")
        elif requests and size < _REQUEST_SIZE and len(requests[-1]) < _REQUEST_TEXTS:
            requests[-1].append(text)
            size += len(text)
        else:
            requests.append([text])
            size = len(text)
    for unknown in requests:
        answers = yield _request("count_tokens_batch", tokenizer, texts=unknown)
        for text, count in zip(unknown, answers, strict=True):
            counts[text] = count
            remembered.add(tokenizer, text, count)
    return [counts[text] for text in texts]


def _count_short(core: Core, text: str, tokenizer: Tokenizer) -> Steps[int]:
    count: int = yield _request("count_tokens", tokenizer, text=text)
    core.state(ShortTexts).add(tokenizer, text, count)
    return count


def _count_long(core: Core, text: str, tokenizer: Tokenizer) -> Steps[int]:
    """Send only what follows the longest opening that was counted before."""
    remembered = core.state(LongTexts)
    closest, shared = remembered.closest(tokenizer, text)
    if shared == len(text) == closest.ends[-1]:
        remembered.touch(closest)
        core.fence.count_hit("tokens")
        return closest.totals[-1]
    # Counts add up only at a cut, which depends on the character after it. So only the cuts that
    # lie strictly inside the shared opening still hold.
    usable = max(1, bisect_left(closest.ends, shared))
    ends, totals = closest.ends[:usable], closest.totals[:usable]
    size = _REQUEST_SIZE
    while ends[-1] < len(text):
        start, counted = ends[-1], totals[-1]
        part = text[start : start + size]
        part_ends, part_totals = yield _request("count_tokens_running", tokenizer, text=part)
        if start + size < len(text):
            # The last end is only where the part was broken off, and the one before it was placed
            # to suit that. Going on from either would cut chunks that the daemon has not seen.
            del part_ends[-2:], part_totals[-2:]
        size = _REQUEST_SIZE if part_ends else size * 2
        ends += [start + end for end in part_ends]
        totals += [counted + total for total in part_totals]
    remembered.add(tokenizer, text, ends, totals, closest, shared)
    return totals[-1]


def _request(method: str, tokenizer: Tokenizer, **args: object) -> Request:
    args["encoding"], args["model"], path, version = tokenizer
    if path:
        args["tokenizer"], args["version"] = path, version
    return Request(method, args)


def _named(encoding: str, model: str | None) -> Tokenizer:
    if type(encoding) is not str:
        encoding = _plain(encoding, "encoding")
    if model is not None and type(model) is not str:
        model = _plain(model, "model")
    return encoding, model, None, None


def _plain(value: object, name: str) -> str:
    """The characters of a string, without what a subclass may have redefined."""
    if not isinstance(value, str):
        raise BadRequest(f"{name} must be a string, which this {type(value).__name__} is not")
    return str.__str__(value)
