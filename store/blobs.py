"""Compresses bodies and documents for a run's log, and reads them back byte for byte.

The requests about one trial repeat each other, and they repeat its trajectory. So a long body is stored as its
difference from the trial's first long bodies, which are called its bases.
"""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from hemra.common.compression import compress, decompress
from hemra.formats.harbor import stored_trajectory

from .differences import Alike
from .log import StoreError
from .records import Blob, blob

_SHORTEST_COMPRESSED = 1 << 10
_LONG_BYTES = 16 << 10
# These limits bound the time and memory that reading one body takes.
_MOST_BASES = 8
_DICTIONARY_BYTES = 16 << 20
_CACHE_BYTES = 8 << 20


class BlobReader:
    """Turns stored blobs into their bodies. It caches recent bodies that other blobs were compressed against."""

    def __init__(self, find: Callable[[str], Blob], folder: Path) -> None:
        self._folder = folder
        self._find = find
        self._cache: dict[str, bytes] = {}
        self._cached_bytes = 0

    def read(self, sha256: str) -> bytes:
        if sha256 in self._cache:
            return self._cache[sha256]
        stored = self._find(sha256)
        if stored.in_file:
            return self._read_file(sha256)
        if stored.size is None:
            return self.read(stored.after) + stored.data if stored.after else stored.data
        start = self.read_base(stored.after)[: stored.shared] if stored.after else b""
        return start + decompress(stored.data, b"".join(map(self.read_base, stored.dictionary)))

    def read_base(self, sha256: str) -> bytes:
        self.remember(sha256, body := self.read(sha256))
        return body

    def size(self, sha256: str) -> int:
        """Returns the length of a base, without decompressing it."""
        return len(self._cache[sha256]) if sha256 in self._cache else self._find(sha256).size or 0

    def remember(self, sha256: str, body: bytes) -> None:
        self._cached_bytes += len(body) - len(self._cache.pop(sha256, b""))
        self._cache[sha256] = body
        while self._cached_bytes > self._cache_limit() and len(self._cache) > 1:
            self._cached_bytes -= len(self._cache.pop(next(iter(self._cache))))

    def _cache_limit(self) -> int:
        """One trial's whole dictionary must fit, or each base would be decompressed again for each later base."""
        return _DICTIONARY_BYTES if len(self._cache) <= _MOST_BASES else _CACHE_BYTES

    def _read_file(self, sha256: str) -> bytes:
        if (body := stored_trajectory.read(self._folder, sha256)) is None:
            fix = "restore it from a backup, or import its transcript into the run again"
            raise StoreError(f"{stored_trajectory.path_of(self._folder, sha256)}: missing or damaged; {fix}")
        return body


class BlobPacker:
    """Compresses the new blobs of one log."""

    def __init__(self, reader: BlobReader, bases_of: Callable[[str], list[str]]) -> None:
        self._reader = reader
        self._bases_of = bases_of
        self._endings: dict[str, str] = {}
        """For each caller: the hash of one request's end. That end holds the rubric, which later requests repeat."""

    def pack(self, plain: Blob, trial: str, caller: str | None) -> Iterator[Blob | Alike]:
        """Yields the records that hold the body. The caller must store each one before it asks for the next."""
        body = plain.data
        if len(body) < _LONG_BYTES and caller is not None:
            yield Alike(plain, ("short request", caller))
            return
        if len(body) < _LONG_BYTES or plain.after:
            yield compressed(plain)
            return
        packed = Blob(sha256=plain.sha256, data=b"", size=len(body))
        bases, rest = self._bases_of(trial), body
        # Skip bases that are far longer than the body. Otherwise each part of a long transcript would read them again.
        for sha256 in self._fitting(bases, max(_DICTIONARY_BYTES, 2 * len(body))):
            shared = _common_start(body, self._reader.read_base(sha256))
            if shared > (packed.shared or 0):
                packed.after, packed.shared, rest = sha256, shared, body[shared:]
            if len(rest) < _LONG_BYTES:
                break
        if len(rest) >= _LONG_BYTES:
            packed.dictionary = tuple(self._fitting(bases, _DICTIONARY_BYTES))
            if len(bases) < _MOST_BASES:
                packed.base_of = trial
                self._reader.remember(plain.sha256, body)
        elif caller is not None:
            if caller not in self._endings:
                yield (ending := compressed(blob(rest)))
                self._endings[caller] = ending.sha256
            packed.dictionary = (self._endings[caller],)
        packed.data = compress(rest, b"".join(map(self._reader.read_base, packed.dictionary)))
        yield packed if len(rest) >= _LONG_BYTES or caller is None else Alike(packed, ("request", caller))

    def _fitting(self, bases: Iterable[str], room: int) -> Iterator[str]:
        for sha256 in bases:
            if (size := self._reader.size(sha256)) <= room:
                room -= size
                yield sha256


def packed_reply(plain: Blob, caller: str | None) -> Blob | Alike:
    """Returns a reply's record. Much of a short reply is the provider's fields and the names of the criteria."""
    return Alike(plain, ("reply", caller)) if len(plain.data) < _LONG_BYTES else compressed(plain)


def compressed(plain: Blob) -> Blob:
    """Compresses a blob by itself, if it is a whole body and long enough to be worth it."""
    if len(plain.data) < _SHORTEST_COMPRESSED or plain.after:
        return plain
    return Blob(sha256=plain.sha256, data=compress(plain.data), size=len(plain.data))


def _common_start(one: bytes, other: bytes) -> int:
    """Returns the length of the common prefix, found by bisection."""
    same, most, view = 0, min(len(one), len(other)), memoryview(other)
    while same < most:
        middle = (same + most + 1) // 2
        if one.startswith(view[same:middle], same):
            same = middle
        else:
            most = middle - 1
    return same
