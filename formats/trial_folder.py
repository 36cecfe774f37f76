"""Reads inside a trial's folder, whose contents the agent had a hand in."""

import errno
import hashlib
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import TypeVar

from .jsonfile import Unreadable, decode_json
from .secrets import Redactor

MAX_FILE_BYTES = 128 << 20

T = TypeVar("T")


class Absent(Unreadable):
    """There is no such file."""


class NotRecorded(Exception):
    """Evidence that the judge reads is not there to be read. The message gives a hint."""


class Unusable(NotRecorded):
    """It is there, but broken or at odds with its manifest."""


def printable(path: str) -> str:
    """A file name as text that can be stored, whatever bytes it holds."""
    return path if path.isascii() else os.fsencode(path).decode(errors="backslashreplace")


def _read_all(descriptor: int, size: int) -> bytes:
    """Usually one system call. A file object makes five, which is most of the cost of a small file."""
    data = os.read(descriptor, size + 1)
    while len(data) < size and (more := os.read(descriptor, size - len(data))):
        data += more
    return data


class TrialFolder:
    """Names are relative to the folder. Nothing here writes, blocks on a FIFO or leaves the folder."""

    def __init__(self, path: str, redactor: Redactor) -> None:
        self.path = path
        self.redactor = redactor

    def read(self, name: str, within: str = "") -> bytes:
        """A regular file, with keys redacted. Links may lead only to somewhere under `within`."""
        try:
            descriptor = self._open(name, within)
            try:
                status = os.fstat(descriptor)
                if not stat.S_ISREG(status.st_mode):
                    raise Unreadable("is not a regular file")
                if status.st_size > MAX_FILE_BYTES:
                    raise Unreadable(f"is larger than the limit of {MAX_FILE_BYTES >> 20} MB")
                return self.redactor.data(_read_all(descriptor, status.st_size))
            finally:
                os.close(descriptor)
        except (FileNotFoundError, NotADirectoryError):
            raise Absent("is missing") from None
        except OSError as error:
            raise Unreadable(f"cannot be read: {error.strerror}") from None

    def read_json(self, name: str, shape: type[T]) -> T:
        return decode_json(self.read(name), shape)[0]

    def walk(
        self, name: str, *, deep: bool = True, holding: str = "", empty: list[str] | None = None
    ) -> Iterator[tuple[str, os.stat_result]]:
        """Everything under a folder, in order, without following links. Folders that can be listed
        are not themselves yielded, and nor are files whose path lacks `holding`. Empty ones are added to `empty`."""
        pending = [name]
        while pending:
            folder = pending.pop()
            try:
                status = os.lstat(f"{self.path}/{folder}")
            except OSError:
                continue
            files, folders = [(folder, status)] if holding in folder else [], list[str]()
            if stat.S_ISDIR(status.st_mode):
                with suppress(OSError):
                    files, folders = self._list(folder, holding)
            if empty is not None and not files and not folders:
                empty.append(folder)
            yield from sorted(files)
            if deep:
                pending += sorted(folders, reverse=True)

    def stamp(self, files: Iterable[tuple[str, os.stat_result]], salt: str = "") -> str:
        """Changes whenever one of the files does. Unlike mtime, ctime cannot be set back."""
        facts = [(name, status.st_size, status.st_mtime_ns, status.st_ctime_ns) for name, status in files]
        return hashlib.sha256(f"{salt}{facts}".encode()).hexdigest()[:16]

    def is_folder(self, name: str) -> bool:
        return os.path.isdir(f"{self.path}/{name}")

    def _list(self, folder: str, holding: str) -> tuple[list[tuple[str, os.stat_result]], list[str]]:
        files, folders = [], []
        with os.scandir(f"{self.path}/{folder}") as listing:
            for entry in listing:
                name = f"{folder}/{entry.name}"
                if entry.is_dir(follow_symlinks=False):
                    folders.append(name)
                elif holding in name:
                    files.append((name, entry.stat(follow_symlinks=False)))
        return files, folders

    def _open(self, name: str, within: str) -> int:
        flags = os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW
        if "\0" in name:
            raise Absent("is missing")
        path = self.path
        *folders, file = name.split("/")
        for part in folders:
            path = f"{path}/{part}"
            if part == ".." or stat.S_ISLNK(os.lstat(path).st_mode):
                break
        else:
            try:
                return os.open(f"{path}/{file}", flags)
            except OSError as error:
                if error.errno != errno.ELOOP:  # Otherwise the file itself is a link.
                    raise
        target = os.path.realpath(f"{self.path}/{name}")
        if not target.startswith(os.path.join(os.path.realpath(self.path), within, "")):
            raise Unreadable(f"is a link that leads outside {within or 'the trial'}")
        return os.open(target, flags)
