"""Zstandard compression, optionally against a dictionary: any bytes that the data is likely to repeat."""

import sys

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

ZstdError = zstd.ZstdError

_SHORTEST_DICTIONARY = 8  # The library refuses a shorter dictionary.
_USUAL_LEVEL = 3
_Parameter = zstd.CompressionParameter
_FASTEST: dict[int, int] = {_Parameter.compression_level: 1, _Parameter.checksum_flag: 1}
# Reuse one compressor for short data, because creating one is relatively slow. The compressor is thread-safe.
_SHORT_BYTES = 64 << 10
_FOR_SHORT = zstd.ZstdCompressor(options=_FASTEST)


def compress(data: bytes, dictionary: bytes = b"") -> bytes:
    if len(data) < _SHORT_BYTES and not dictionary:
        return _FOR_SHORT.compress(data, _FOR_SHORT.FLUSH_FRAME)
    # Enlarge the window and the hash table. At the fastest level, they are too small for a long dictionary.
    bits = min(max((len(data) + len(dictionary)).bit_length(), 10), 26)
    options = _FASTEST | {_Parameter.window_log: bits, _Parameter.hash_log: min(bits - 3, 20)}
    return zstd.compress(data, options=options, zstd_dict=_as_prefix(dictionary))


def compress_record(data: bytes, dictionary: bytes) -> bytes:
    """Like `compress`, but short data is compressed harder, and gets no checksum."""
    if len(data) < _SHORT_BYTES and len(dictionary) < _SHORT_BYTES:
        return zstd.compress(data, _USUAL_LEVEL, zstd_dict=_as_prefix(dictionary))
    return compress(data, dictionary)


def decompress(data: bytes, dictionary: bytes = b"", max_length: int = -1) -> bytes:
    """Returns at most `max_length` bytes. Raises `ZstdError` if the data is damaged or cut short."""
    decompressor = zstd.ZstdDecompressor(_as_prefix(dictionary))
    whole = decompressor.decompress(data, max_length)
    if decompressor.needs_input:
        raise ZstdError("the data ends early")
    return whole


def _as_prefix(dictionary: bytes) -> "tuple[zstd.ZstdDict, int] | None":
    return zstd.ZstdDict(dictionary, is_raw=True).as_prefix if len(dictionary) >= _SHORTEST_DICTIONARY else None
