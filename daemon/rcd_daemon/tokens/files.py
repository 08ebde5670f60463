"""Reading a tokenizer.json: in the daemon to know its version, and in a worker to load it."""

import hashlib
import os
import stat

from rcd_protocol.errors import BadFile, LimitExceeded, NotFound
from rcd_protocol.limits import MEBIBYTE

# Gemma's, the largest in use, has 32 MiB.
MAX_BYTES = 64 * MEBIBYTE


def read(path: str) -> tuple[bytes, str]:
    """A file's content, and the SHA-256 of that."""
    try:
        # Opening a FIFO must not block.
        with open(path, "rb", opener=lambda name, how: os.open(name, how | os.O_NONBLOCK)) as file:
            found = os.fstat(file.fileno())
            if not stat.S_ISREG(found.st_mode):
                raise BadFile(f"{path} is not a regular file")
            if found.st_size > MAX_BYTES:
                raise LimitExceeded(f"{path}: a tokenizer may have {MAX_BYTES >> 20} MiB at most")
            data = file.read(found.st_size)
    except FileNotFoundError:
        raise NotFound(f"{path}: no such file") from None
    except IsADirectoryError:
        raise BadFile(f"{path} is a directory; name the tokenizer.json in it") from None
    except OSError as error:
        raise BadFile(f"{path}: {error.strerror}") from None
    return data, hashlib.sha256(data).hexdigest()
