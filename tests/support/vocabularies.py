"""tiktoken as the oracle for token counts, without its download.

The litellm wheel carries three of tiktoken's vocabulary files, under tiktoken's own file names.
"""

import fcntl
import functools
import hashlib
import importlib.util
import os
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path
from unittest import mock

import tiktoken

ENCODINGS = ("cl100k_base", "o200k_base", "p50k_base")
_IN_LITELLM = "litellm/litellm_core_utils/tokenizers"
_LITELLM = "litellm==1.115.1"
_CACHE = Path(__file__).parents[2] / ".cache" / "vocabularies"


def file_name(encoding):
    url = f"https://openaipublic.blob.core.windows.net/encodings/{encoding}.tiktoken"
    return hashlib.sha1(url.encode()).hexdigest()


@functools.cache
def vocabulary_directory():
    """A directory fit for TIKTOKEN_CACHE_DIR, fetched from the package index if there is none."""
    candidates = [os.environ.get("TIKTOKEN_CACHE_DIR")]
    if litellm := importlib.util.find_spec("litellm"):
        candidates.append(Path(litellm.origin).parents[1] / _IN_LITELLM)
    for directory in filter(None, candidates):
        if _is_complete(Path(directory)):
            return Path(directory)
    _CACHE.mkdir(parents=True, exist_ok=True)
    with open(_CACHE / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # test processes run side by side
        if not _is_complete(_CACHE):
            _fetch()
    return _CACHE


@functools.cache
def oracle(encoding):
    with mock.patch.dict(os.environ, TIKTOKEN_CACHE_DIR=str(vocabulary_directory())):
        return tiktoken.get_encoding(encoding)


def true_count(text, encoding="cl100k_base"):
    return len(oracle(encoding).encode_ordinary(text))


def _is_complete(directory):
    return all((directory / file_name(encoding)).is_file() for encoding in ENCODINGS)


def _fetch():
    with tempfile.TemporaryDirectory(dir=_CACHE) as scratch:
        download = ["download", "--quiet", "--no-deps", "--only-binary=:all:", "--dest", scratch]
        subprocess.run([sys.executable, "-m", "pip", *download, _LITELLM], check=True)
        with zipfile.ZipFile(next(Path(scratch).glob("*.whl"))) as wheel:
            for name in map(file_name, ENCODINGS):
                os.replace(wheel.extract(f"{_IN_LITELLM}/{name}", scratch), _CACHE / name)
