"""Hashes of plain values, and of lists of hashes."""

from hashlib import sha256

from rcd_protocol.messages import pack

DIGEST_SIZE = 8
_SHORT = 256  # bytes, which are quicker to compare as two numbers than by halving


def digest(value: object) -> bytes:
    return digest_bytes(pack(value))


def digest_bytes(data: bytes) -> bytes:
    return sha256(data).digest()[:DIGEST_SIZE]


def common_length(one: bytes, other: bytes, width: int = DIGEST_SIZE) -> int:
    """How many leading items, of `width` bytes each, two strings of hashes have in common."""
    low, high = 0, min(len(one), len(other)) // width * width
    if one[:high] == other[:high]:
        return high // width
    while high - low > _SHORT:
        middle = (low + high) // 2
        if other.startswith(one[low:middle], low):
            low = middle
        else:
            high = middle
    difference = int.from_bytes(one[low:high]) ^ int.from_bytes(other[low:high])
    return (high - (difference.bit_length() + 7) // 8) // width
