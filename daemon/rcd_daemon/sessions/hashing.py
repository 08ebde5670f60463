"""Hashes of plain values."""

from hashlib import sha256

from rcd_protocol.messages import pack

DIGEST_SIZE = 8


def digest(value: object) -> bytes:
    return sha256(pack(value)).digest()[:DIGEST_SIZE]
