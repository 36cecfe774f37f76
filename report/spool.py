"""Keeps the parts of a large calculation on disk, between one pass over them and the next."""

import pickle
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, Generic, TypeVar

from ..formats.errors import no_temporary_room

T = TypeVar("T")


class Spool(Generic[T]):
    """Is filled, and then gone through any number of times, one at a time. A single item needs no file."""

    def __init__(self) -> None:
        self._first: list[T] = []
        self._written = 0

    def append(self, item: T) -> None:
        if not self._first:
            self._first.append(item)
            return
        try:
            if not self._written:
                self._file = tempfile.TemporaryFile(prefix="hemra-")  # noqa: SIM115
                weakref.finalize(self, _discard, self._file)
            pickle.dump(item, self._file, pickle.HIGHEST_PROTOCOL)
            self._file.flush()
        except OSError as error:
            raise no_temporary_room(error.strerror) from None
        self._written += 1

    def __iter__(self) -> Iterator[T]:
        yield from self._first
        if self._written:
            self._file.seek(0)
            yield from (pickle.load(self._file) for _ in range(self._written))


def _discard(file: IO[bytes]) -> None:
    # Closing tries again to write what a full disk refused.
    with suppress(OSError):
        file.close()
