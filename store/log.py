"""The event log: an append-only file with a header, and then msgpack records with checksums."""

import fcntl
import os
import socket
import struct
import time
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Generic, TypeVar

import msgspec

from hemra.common.compression import decompress
from hemra.common.errors import HemraError, InputError

from .differences import Alike, Bases, Difference
from .records import Record

FORMAT_VERSION = 2

_MAGIC = b"HEMRALOG"
_HEADER = struct.Struct(">8sI16s")  # magic, version, the log's own id
# The length has a checksum of its own, so that a damaged length is not mistaken for an unfinished write.
_SIZED = struct.Struct(">II")  # payload length, payload CRC-32
_FRAME = struct.Struct(">III")  # the same, and the CRC-32 of those eight bytes
FIRST_RECORD = _HEADER.size
_SYNCS_AT_ONCE = 8
_WRITE_BYTES = 256 << 10
_REWRITTEN = b"pruned"  # The id of a log that replaced another ends with this.

_ENCODER = msgspec.msgpack.Encoder()

R = TypeVar("R")


class StoreError(HemraError):
    """The store cannot be read or written."""


class UnreadableLog(StoreError):
    """One log cannot be read. The store's other logs may be fine."""

    def __init__(self, path: Path, problem: str) -> None:
        super().__init__(f"{path}: {problem}")
        self.path = path


class Reader(Generic[R]):
    """Reads and checks the records of one log."""

    decoder: msgspec.msgpack.Decoder[R]

    def __init__(self, path: Path) -> None:
        self.path = path
        self._descriptor = os.open(path, os.O_RDONLY)
        try:
            self.id = self._check_header()
        except StoreError:
            self.close()
            raise

    def close(self) -> None:
        if self._descriptor >= 0:
            os.close(self._descriptor)
            self._descriptor = -1

    @property
    def edition(self) -> str:
        """Returns a name that differs for each rewrite of the log. It is empty if the log was never rewritten."""
        return self.id.removesuffix(_REWRITTEN).hex() if self.id.endswith(_REWRITTEN) else ""

    def is_replaced(self) -> bool:
        try:
            return not os.path.samestat(os.fstat(self._descriptor), self.path.stat())
        except FileNotFoundError:
            return False

    def size(self) -> int:
        return os.fstat(self._descriptor).st_size

    def sync(self) -> None:
        os.fsync(self._descriptor)

    def scan(self, offset: int, size: int) -> Iterator[tuple[int, int, R]]:
        """Yields each record with its start and end. It stops at an unfinished last record, and raises on damage."""
        with open(self._descriptor, "rb", buffering=1 << 20, closefd=False) as file:
            file.seek(offset)
            while len(frame := file.read(_FRAME.size)) == _FRAME.size:
                length, checksum, frame_checksum = _FRAME.unpack(frame)
                end = offset + _FRAME.size + length
                if zlib.crc32(frame[: _SIZED.size]) == frame_checksum:
                    if end > size:
                        return
                    if zlib.crc32(payload := file.read(length)) == checksum:
                        yield offset, end, self._decode(payload, offset)
                        offset = end
                        continue
                # Accept an end that has only zeros. After a power failure, the unwritten end of a file can read as
                # zeros.
                if any(chunk.strip(b"\0") for chunk in iter(lambda: file.read(1 << 20), b"")):
                    raise self._damaged(offset)
                return

    def read(self, offset: int) -> R:
        return self._decode(self._payload(offset), offset)

    def _payload(self, offset: int) -> bytes:
        frame = os.pread(self._descriptor, _FRAME.size, offset).ljust(_FRAME.size, b"\0")
        length, checksum, frame_checksum = _FRAME.unpack(frame)
        if zlib.crc32(frame[: _SIZED.size]) != frame_checksum:
            raise self._damaged(offset)
        payload = os.pread(self._descriptor, length, offset + _FRAME.size)
        if zlib.crc32(payload) != checksum:
            raise self._damaged(offset)
        return payload

    def _check_header(self) -> bytes:
        magic, version, identity = _HEADER.unpack(os.pread(self._descriptor, _HEADER.size, 0).ljust(_HEADER.size))
        if magic != _MAGIC:
            raise UnreadableLog(self.path, "not a HEMRA event log; restore it from a backup, or move it away")
        if version > FORMAT_VERSION:
            raise UnreadableLog(self.path, f"written in store format {version} by a newer HEMRA; upgrade HEMRA")
        return bytes(identity)

    def _decode(self, payload: bytes, offset: int) -> R:
        try:
            record = self.decoder.decode(payload)
            if isinstance(record, Difference):
                return self.decoder.decode(decompress(record.data, self._payload(record.base), record.size))
            return record
        except ValueError as error:
            problem = f"the record at byte {offset} is from a newer HEMRA ({error})"
            raise UnreadableLog(self.path, f"{problem}; upgrade HEMRA") from None

    def _damaged(self, offset: int) -> StoreError:
        fix = f"restore it from a backup, or cut it to {offset} bytes to keep what comes before"
        return UnreadableLog(self.path, f"damaged at byte {offset}; {fix}")


class LogReader(Reader[Record]):
    """Reads the log of a run or of the gateway's calls."""

    decoder = msgspec.msgpack.Decoder[Record](Record | Difference)


class _RawReader(Reader[msgspec.Raw]):
    """Checks the records of any kind of log, without decoding them."""

    decoder = msgspec.msgpack.Decoder(msgspec.Raw)


class LogAppender:
    """The only writer of a log. It creates the log if needed, and holds a lock until it or its process ends."""

    def __init__(self, path: Path, *, wait: bool = False) -> None:
        """If `wait` is true, waits for the lock. Use that for a log whose writers hold the lock only briefly."""
        self.path = path
        self._is_upgraded = self._is_tail_dropped = False
        self._bases = Bases()
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._lock = take_lock(path.with_suffix(".lock"), wait)
            if not path.exists():
                _create(path, os.urandom(16))
            self._descriptor = os.open(path, os.O_WRONLY | os.O_APPEND)
        except OSError as error:
            raise self._unwritable(error) from None

    def close(self) -> None:
        os.close(self._descriptor)
        os.close(self._lock)

    def replace_with(self, draft: "LogAppender") -> None:
        """Atomically replaces this log's file with the rewritten `draft`. Later appends go to the new file."""
        draft.sync()
        draft.path.replace(self.path)
        os.dup2(draft._descriptor, self._descriptor, inheritable=False)
        self._bases.clear()
        sync_path(self.path.parent)

    def drop_tail(self, end: int) -> None:
        """Truncates the log at `end`, the end of its last whole record. This saves `append` from scanning the log."""
        self._bases.clear()
        os.ftruncate(self._descriptor, end)
        self._is_tail_dropped = True

    def append(self, records: Iterable[msgspec.Struct | Alike]) -> int:
        """Appends the records, and returns the number of bytes written."""
        if not self._is_tail_dropped:  # A new record after a partly written one would make the log unreadable.
            self._find_and_drop_tail()
        if not self._is_upgraded:
            self._upgrade()
        try:
            return self._write_records(records)
        except BaseException:
            self._bases.clear()  # Some of them may not have been written.
            raise

    def _write_records(self, records: Iterable[msgspec.Struct | Alike]) -> int:
        unwritten = bytearray()
        written, end = 0, os.lseek(self._descriptor, 0, os.SEEK_END)
        for record in records:
            start = len(unwritten)
            stored = self._bases.stored_form(record, end + written + start)
            _ENCODER.encode_into(stored, unwritten, start + _FRAME.size)
            with memoryview(unwritten)[start + _FRAME.size :] as payload:
                sized = _SIZED.pack(len(payload), zlib.crc32(payload))
            unwritten[start : start + _FRAME.size] = sized + zlib.crc32(sized).to_bytes(4)
            if len(unwritten) > _WRITE_BYTES:
                written += self._write(unwritten)
                unwritten = bytearray()
        return written + self._write(unwritten)

    def forget_cached(self, end: int) -> None:
        """Lets the system reuse the memory that holds the file up to `end`."""
        if hasattr(os, "posix_fadvise"):
            os.posix_fadvise(self._descriptor, 0, end, os.POSIX_FADV_DONTNEED)

    def _find_and_drop_tail(self) -> None:
        try:
            with closing(_RawReader(self.path)) as log:
                self.drop_tail(max((end for _, end, _ in log.scan(FIRST_RECORD, log.size())), default=FIRST_RECORD))
        except OSError as error:
            raise self._unwritable(error) from None

    def _upgrade(self) -> None:
        """Increases an older log's version before anything is added to it.

        Older records stay valid, and only one byte of the header changes. So after a crash the log is still valid, in
        one of the two versions.
        """
        try:
            with self.path.open("r+b", buffering=0) as file:
                _, version, identity = _HEADER.unpack(file.read(_HEADER.size))
                if version < FORMAT_VERSION:
                    os.pwrite(file.fileno(), _HEADER.pack(_MAGIC, FORMAT_VERSION, identity), 0)
                    os.fsync(file.fileno())
        except OSError as error:
            raise self._unwritable(error) from None
        self._is_upgraded = True

    def _write(self, data: bytearray) -> int:
        unwritten = memoryview(data)
        try:
            while unwritten:
                unwritten = unwritten[os.write(self._descriptor, unwritten) :]
            return len(data)
        except OSError as error:
            raise self._unwritable(error) from None

    def sync(self, files: Sequence[Path] = ()) -> None:
        """Syncs the log, after the files that its new records refer to."""
        try:
            if files:
                _sync_together([*files, *{file.parent for file in files}])
            os.fsync(self._descriptor)
        except OSError as error:
            raise self._unwritable(error) from None

    def _unwritable(self, error: OSError) -> StoreError:
        fix = "free some space or choose another --store, then repeat the command"
        return StoreError(f"{self.path}: cannot be written: {error.strerror}; {fix}")


def take_lock(path: Path, wait: bool = False) -> int:
    """Takes the lock, and returns a descriptor. Closing the descriptor releases the lock."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o644)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX) if wait else _lock_unless_written(descriptor)
    except BlockingIOError:
        holder = os.read(descriptor, 200).decode(errors="replace") or "another process"
        os.close(descriptor)
        raise InputError(f"{path.parent}: {holder} is writing to it; wait for that, or stop it") from None
    os.ftruncate(descriptor, 0)
    with suppress(OSError):  # The lock must work on a full disk, so that a run can be removed.
        os.write(descriptor, f"process {os.getpid()} on {socket.gethostname()}".encode())
    return descriptor


def is_being_written(log: Path) -> bool:
    """Returns whether a process holds the log's lock now. Unlike a record, the lock is correct after a crash."""
    try:
        with log.with_suffix(".lock").open("rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def _lock_unless_written(descriptor: int) -> None:
    """Takes the lock, or raises `BlockingIOError` if a writer has it. Retries if only `is_being_written` holds it."""
    while True:
        try:
            return fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            # Try a shared lock to find out who holds the lock. This raises only if a writer holds it.
            fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
            fcntl.flock(descriptor, fcntl.LOCK_UN)
            time.sleep(0.001)


def create_rewritten(path: Path) -> None:
    """Creates an empty log that will replace another."""
    _create(path, os.urandom(16 - len(_REWRITTEN)) + _REWRITTEN)


def _create(path: Path, identity: bytes) -> None:
    """Creates the log in one step, so that no reader sees half a header."""
    draft = path.with_suffix(".new")
    with draft.open("wb") as file:
        file.write(_HEADER.pack(_MAGIC, FORMAT_VERSION, identity))
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
    for folder in (path.parent, path.parent.parent):
        sync_path(folder)


def sync_path(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    os.fsync(descriptor)
    os.close(descriptor)


def _sync_together(paths: Sequence[Path]) -> None:
    """Syncs several files at once, which lets the file system combine their writes."""
    from concurrent.futures import ThreadPoolExecutor  # Import late, because commands that only read do not need it.

    with ThreadPoolExecutor(_SYNCS_AT_ONCE) as threads:
        list(threads.map(sync_path, paths))
