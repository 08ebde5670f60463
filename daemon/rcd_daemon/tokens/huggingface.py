"""A tokenizer.json, counted as Hugging Face's `tokenizers` counts it.

That library is the definition, but is slow before its version 1.0 and brings many dependencies.
fastokens takes its place for byte-level BPE, which most language models have.
"""

import importlib.util
import json
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import fastokens

from rcd_daemon.extras import how_to_install
from rcd_daemon.formats import json_file
from rcd_daemon.tokens.pipeline import Pipeline
from rcd_daemon.tokens.tokenizer import count_flat
from rcd_protocol.errors import BadFile, BadRequest

# Nothing is put around a text, and none of it is left out.
_UNUSED: dict[str, Any] = dict.fromkeys(("truncation", "padding", "post_processor", "decoder"))
# Characters from which a batch, which wakes the library's threads, is quicker than single calls.
_WORTH_THREADS = 8000


class FileTokenizer:
    def __init__(self, path: str, data: bytes) -> None:
        self._path = path
        spec = _parse(path, data) | _UNUSED
        if spec["model"].get("dropout"):  # for training; it makes counts random
            spec["model"]["dropout"] = None
        try:
            pipeline = Pipeline(spec)
            self.cuts, is_plain = pipeline.cuts(), pipeline.is_plain_bpe
        except (AttributeError, KeyError, TypeError):
            raise BadFile(f"{path} is not a tokenizer.json: a step in it is malformed") from None
        self._composes = bool(pipeline.normalisers)
        self._quick = self._source = None
        if self._composes or not is_plain:
            if not importlib.util.find_spec("tokenizers"):
                raise BadRequest(
                    f"{path} needs the tokenizers library; {how_to_install('tokenizers')}"
                )
            self._source = json.dumps(spec)
        if is_plain:
            with self._blaming_the_file():
                quick = json.dumps(spec | {"normalizer": None})
                try:
                    self._quick = fastokens.Tokenizer.from_json_str(quick)
                except ValueError as error:
                    if "model type: Other" not in str(error):  # its word for any fault there
                        raise
                    raise ValueError("its vocab and merges are damaged, or do not match") from None
        else:
            self._count_by_definition([])  # a bad file must fail now, whatever the text

    def count_each(self, texts: list[str]) -> list[int]:
        if self._quick is None:
            return self._count_by_definition(texts)
        with self._blaming_the_file():
            counts = count_flat(self._quick, texts)
        # The libraries' NFC follows different versions of Unicode, so fastokens does none.
        for n, text in enumerate(texts if self._composes else ()):
            if not unicodedata.is_normalized("NFC", text):
                [counts[n]] = self._count_by_definition([text])
        return counts

    def _count_by_definition(self, texts: list[str]) -> list[int]:
        with self._blaming_the_file():
            tokenizer = self._definition
            if sum(map(len, texts)) > _WORTH_THREADS:
                return list(map(len, tokenizer.encode_batch(texts, add_special_tokens=False)))
            return [len(tokenizer.encode(text, add_special_tokens=False)) for text in texts]

    @cached_property
    def _definition(self) -> Any:
        tokenizer = importlib.import_module("tokenizers").Tokenizer.from_str(self._source)
        return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer  # since 1.0

    @contextmanager
    def _blaming_the_file(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:  # the libraries raise bare Exceptions, and Rust's panics
            raise BadFile(f"{self._path}: cannot count with this tokenizer: {error}") from None


def _parse(path: str, data: bytes) -> dict[str, Any]:
    if data.startswith(b"version https://git-lfs"):
        raise BadFile(f"{path} is only a Git LFS pointer; run `git lfs pull` to get the file")
    try:
        spec = json.loads(data)
    except json.JSONDecodeError as error:
        raise json_file.not_valid(path, error) from None
    except (ValueError, RecursionError):
        raise BadFile(f"{path} is not JSON in UTF-8, as a tokenizer.json is") from None
    match spec:
        case {"model": {"vocab": dict() | list()}}:
            return dict(spec)
    raise BadFile(f'{path} is not a tokenizer.json: it has no "model" with a "vocab"')
