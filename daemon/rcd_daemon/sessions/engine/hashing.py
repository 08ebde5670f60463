"""Hashes of plain values, and of lists of hashes."""

from hashlib import sha256

from rcd_protocol.messages import pack

DIGEST_SIZE = 8


def digest(value: object) -> bytes:
    return digest_bytes(pack(value))


def digest_bytes(data: bytes) -> bytes:
    return sha256(data).digest()[:DIGEST_SIZE]


def common_length(one: bytes, other: bytes, width: int = DIGEST_SIZE) -> int:
    """How many leading items, of `width` bytes each, two strings of hashes have in common."""
    low, high = 0, min(len(one), len(other)) // width
    if one[: high * width] == other[: high * width]:
        return high
    while low < high:
        middle = (low + high + 1) // 2
        if other.startswith(one[: middle * width]):
            low = middle
        else:
            high = middle - 1
    return low
