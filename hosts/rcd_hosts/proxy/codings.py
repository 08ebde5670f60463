"""Decoders that let the proxy read a compressed reply."""

import sys
import zlib
from collections.abc import Callable
from typing import Any

import brotli

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

DECODING_ERRORS = (zlib.error, brotli.error, zstd.ZstdError)


class _Frames:
    """A gzip or zstd body may be several whole streams, one after another."""

    def __init__(self, new_stream: Callable[[], Any]) -> None:
        self._new_stream, self._stream = new_stream, new_stream()

    def __call__(self, data: bytes) -> bytes:
        parts = []
        while data:
            parts.append(self._stream.decompress(data))
            data = self._stream.unused_data
            if self._stream.eof:
                self._stream = self._new_stream()
        return b"".join(parts)


def decoder_for(encoding: str) -> Callable[[bytes], bytes] | None:
    """A function from each chunk to its plain bytes, or None for an unknown encoding."""
    match encoding.strip().lower():
        case "" | "identity":
            return bytes
        case "gzip" | "x-gzip" | "deflate":
            return _Frames(lambda: zlib.decompressobj(zlib.MAX_WBITS | 32))  # either header
        case "zstd":
            return _Frames(zstd.ZstdDecompressor)
        case "br":
            return brotli.Decompressor().process  # type: ignore[no-any-return]
    return None
