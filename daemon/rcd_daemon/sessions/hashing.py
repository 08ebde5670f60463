"""Hashes of plain values."""

from collections.abc import Callable
from hashlib import sha256

import msgpack

from rcd_protocol.messages import extend, pack

DIGEST_SIZE = 8


def packer() -> Callable[[object], bytes]:
    """`pack` for use in a loop, where making a packer each time would be most of the work."""
    return msgpack.Packer(unicode_errors="surrogatepass", default=extend).pack  # type: ignore[no-any-return]


def digest(value: object) -> bytes:
    return sha256(pack(value)).digest()[:DIGEST_SIZE]
