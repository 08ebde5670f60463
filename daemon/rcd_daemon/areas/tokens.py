"""Token counts: short ones at once, and the rest on threads."""

import asyncio
import sys
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import TypeVar

from rcd_daemon.server.services import Services
from rcd_daemon.tokens import COUNTER
from rcd_daemon.tokens.encodings import vocabulary_for
from rcd_daemon.tokens.tokenizer import NotLoaded
from rcd_protocol.methods.tokens import DEFAULT_ENCODING

T = TypeVar("T")

# Up to these many characters, a count takes about as long as handing it to a thread and back.
_AT_ONCE_WITH_TOKTOK = 12_000
_AT_ONCE_WITH_TIKTOKEN = 1_500
# What one more text in a batch costs, in characters.
_TEXT_OVERHEAD = 100
_BULK = 1_000_000

# Apart, so that no ordinary count waits behind a huge one or behind a download.
_ordinary_threads = ThreadPoolExecutor(2, "rcd-count")
_bulk_threads = ThreadPoolExecutor(1, "rcd-count-bulk")
_loading_threads = ThreadPoolExecutor(8, "rcd-count-load")


def count_tokens(
    services: Services, text: str, encoding: str = DEFAULT_ENCODING, model: str | None = None
) -> int | Awaitable[int]:
    return _schedule(partial(COUNTER.count, text), len(text), encoding, model)


def count_tokens_batch(
    services: Services, texts: list[str], encoding: str = DEFAULT_ENCODING, model: str | None = None
) -> list[int] | Awaitable[list[int]]:
    size = sum(map(len, texts)) + _TEXT_OVERHEAD * len(texts)
    return _schedule(partial(COUNTER.count_each, texts), size, encoding, model)


def count_tokens_running(
    services: Services, text: str, encoding: str = DEFAULT_ENCODING, model: str | None = None
) -> tuple[list[int], list[int]] | Awaitable[tuple[list[int], list[int]]]:
    return _schedule(partial(COUNTER.running_totals, text), len(text), encoding, model)


def _schedule(
    job: Callable[[str, bool], T], size: int, encoding: str, model: str | None
) -> T | Awaitable[T]:
    """Run `job(vocabulary, may_load)` where it holds up no one else."""

    def load_and_run() -> Awaitable[T]:
        return asyncio.get_running_loop().run_in_executor(
            _loading_threads, lambda: job(vocabulary_for(encoding, model), True)
        )

    async def run_on(threads: ThreadPoolExecutor) -> T:
        with suppress(NotLoaded):
            return await asyncio.get_running_loop().run_in_executor(threads, job, vocabulary, False)
        return await load_and_run()

    if model is not None and not hasattr(sys.modules.get("tiktoken"), "encoding_name_for_model"):
        return load_and_run()  # the table of models has yet to be imported
    vocabulary = vocabulary_for(encoding, model)
    is_fast = COUNTER.tokenizers[vocabulary].is_fast
    if size > (_AT_ONCE_WITH_TOKTOK if is_fast else _AT_ONCE_WITH_TIKTOKEN):
        return run_on(_bulk_threads if size > _BULK else _ordinary_threads)
    try:
        return job(vocabulary, False)
    except NotLoaded:
        return load_and_run()
