"""Token counts, each passed on to the process that holds its tokenizer."""

from collections.abc import Awaitable
from typing import Any

from rcd_daemon.cache.disk import Disk
from rcd_daemon.server.dispatch import plain_result
from rcd_daemon.server.services import Services
from rcd_daemon.tokens import files
from rcd_daemon.tokens.encodings import vocabulary_for
from rcd_daemon.tokens.processes import COUNTER, Job
from rcd_protocol import messages
from rcd_protocol.errors import BadFile, BadRequest
from rcd_protocol.methods.tokens import ATTEMPTS, CHANGED, DEFAULT_ENCODING, TOKENIZER_VERSION


def count_tokens(services: Services, text: str, **tokenizer: str) -> Awaitable[int]:
    return _count(services, "one", text, **tokenizer)


def count_tokens_batch(
    services: Services, texts: list[str], **tokenizer: str
) -> Awaitable[list[int]]:
    return _count(services, "each", texts, **tokenizer)


def count_tokens_running(
    services: Services, text: str, **tokenizer: str
) -> Awaitable[list[list[int]]]:
    return _count(services, "running", text, **tokenizer)


def tokenizer_version(disk: Disk, tokenizer: str) -> str:
    """The SHA-256 of a tokenizer's file."""
    disk.follow(tokenizer)
    disk.leave_loop()
    try:
        return files.read(tokenizer)[1]
    except BadFile:  # such as an I/O error, which no event would end
        disk.do_not_cache()
        raise


def _count(
    services: Services,
    job: Job,
    argument: object,
    encoding: str = DEFAULT_ENCODING,
    model: str | None = None,
    tokenizer: str | None = None,
    version: str | None = None,
) -> Awaitable[Any]:
    if tokenizer is None:
        if version is not None:
            raise BadRequest("a version is that of a tokenizer, and none is given")
        return COUNTER.named(vocabulary_for(encoding, model)).ask(job, argument)
    if model is not None or encoding != DEFAULT_ENCODING:
        raise BadRequest("give a tokenizer, or a model or an encoding, but not both")
    return _count_with_file(services, job, argument, tokenizer, version)


async def _count_with_file(
    services: Services, job: Job, argument: object, path: str, wanted: str | None
) -> Any:
    changed = BadFile(f"{path}: {CHANGED}")
    for _ in range(ATTEMPTS):
        entry = await services.cache.entry(
            TOKENIZER_VERSION, tokenizer_version, {"tokenizer": path}
        )
        version = messages.unpack(plain_result(entry).data)
        if wanted not in (None, version):
            break
        try:
            return await COUNTER.of_file(path, version).ask(job, argument)
        except BadFile as error:
            if error.args != changed.args:
                raise
    raise changed
