"""A SQLite index over an event log. Any reader that finds it outdated, missing or broken repairs it."""

import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Self, TypeVar

from hemra.store.blobs import BlobReader
from hemra.store.log import LogReader, StoreError
from hemra.store.records import Blob, Pruned, Record

from .schema import INDEX_VERSION, SCHEMA, Indexer, blob_key

T = TypeVar("T")
R = TypeVar("R", bound=Record)

_CANNOT_WRITE = ("SQLITE_READONLY", "SQLITE_CANTOPEN", "SQLITE_FULL", "SQLITE_IOERR")


def index_path(log: Path, edition: str, version: int = INDEX_VERSION) -> Path:
    """Returns the index's path. A rewritten log gets a new one, because open readers still use the old index."""
    return log.with_suffix(f"{edition and '.'}{edition}.index{version}.sqlite")


class Index:
    """An open log with its index."""

    def __init__(self, log: Path) -> None:
        self._open_log(log)

    def _open_log(self, log: Path) -> None:
        self.log = LogReader(log)
        self._path = index_path(log, self.log.edition)
        self._is_temporary = self._is_in_memory = False
        try:
            try:
                self._open()
            except sqlite3.OperationalError as error:
                if not error.sqlite_errorname.startswith(_CANNOT_WRITE):
                    raise
                self._open_temporary()
            except sqlite3.DatabaseError:
                self._rebuild()
        except sqlite3.Error as error:
            raise self._failed(error) from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._database.close()
        self.log.close()

    def reopen(self) -> None:
        """Opens the log that has replaced this one. Offsets from before are then no longer valid."""
        self.close()
        self._open_log(self.log.path)

    def check_is_shared(self) -> None:
        """Raises unless this is the index on disk. A writer must use that one, because readers rely on it."""
        if self._is_temporary:
            raise StoreError(
                f"{self._path}: cannot be written; check that its folder is writable and the disk has room"
            )

    def rows(self, query: str, *parameters: object) -> Iterator[Any]:
        return iter(self.read(list, query, *parameters))

    def read(self, collect: Callable[[Iterable[Any]], T], query: str, *parameters: object) -> T:
        """Passes the rows to `collect` one by one, so that they need not all be in memory as tuples."""
        return self._with_repair(lambda: collect(self._database.execute(query, parameters)))

    def row(self, query: str, *parameters: object) -> Any:
        return self._with_repair(lambda: self._database.execute(query, parameters).fetchone())

    def record(self, at: int, kind: type[R]) -> R:
        record = self.log.read(at)
        assert isinstance(record, kind)
        return record

    def has_blob(self, sha256: str) -> bool:
        return self.row("SELECT 1 FROM blobs WHERE key = ?", blob_key(sha256)) is not None

    def blob_size(self, *pieces: str) -> int:
        return sum(self.row("SELECT size FROM blobs WHERE key = ?", blob_key(sha256))[0] for sha256 in pieces)

    def blob(self, *pieces: str) -> bytes:
        """Returns a body, joined from the stored pieces that have these hashes."""
        return b"".join(map(BlobReader(self.stored_blob, self.log.path.parent).read, pieces))

    def stored_blob(self, sha256: str) -> Blob:
        if (row := self.row("SELECT at FROM blobs WHERE key = ?", blob_key(sha256))) is None:
            raise StoreError(f"{self.log.path}: the body {sha256[:12]} was pruned")
        return self.record(row[0], Blob)

    def bases_of(self, trial: str) -> list[str]:
        return [sha256 for (sha256,) in self.rows("SELECT sha256 FROM bases WHERE trial = ? ORDER BY at", trial)]

    def pruned(self) -> tuple[int, Pruned] | None:
        """Returns the record that ends the last rewrite of the log, with its offset."""
        (at,) = self.row("SELECT max(at) FROM pruned")
        return (at, self.record(at, Pruned)) if at else None

    def catch_up(self, synced: int | None = None) -> int:
        """Indexes the new records, and returns the offset at which the last whole one ends.

        The log's writer passes `synced`, the number of bytes on disk. Without it, the log is synced first, so that a
        power failure cannot lose a record that a user has seen."""
        try:
            return self._with_repair(lambda: self._catch_up(synced))
        except sqlite3.OperationalError as error:
            raise self._failed(error) from None

    def _with_repair(self, work: Callable[[], T]) -> T:
        """Runs `work`. If it finds that the index is damaged, rebuilds the index and runs it again."""
        try:
            return work()
        except sqlite3.DatabaseError as error:
            is_damage = getattr(error, "sqlite_errorname", "").startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB"))
            if not is_damage or self._database.in_transaction:
                raise
        try:
            self._rebuild()
            return work()
        except sqlite3.Error as error:
            raise self._failed(error) from None

    def _rebuild(self) -> None:
        # Another reader may have replaced the file, so delete it only if it is the one that we opened. That one is
        # still open, so its inode cannot have been reused.
        with suppress(OSError):
            if self._path.stat().st_ino == self._inode:
                for part in self._path.parent.glob(f"{self._path.name}*"):
                    part.unlink()
        self._database.close()
        self._open()

    def _catch_up(self, synced: int | None) -> int:
        position = self._database.execute("SELECT log, end FROM position").fetchone()
        if position == (self.log.id, size := synced or self.log.size()):
            return size
        if synced is None:
            self.log.sync()
        with self._database:
            self._database.execute("BEGIN IMMEDIATE")
            return Indexer(self._database, self.log).index_up_to(size)

    def _open_temporary(self) -> None:
        """Builds an index for this reader alone, so that a read-only store or a full disk can still be read."""
        self._is_temporary = True
        try:
            self._open()
        except sqlite3.OperationalError:
            # Use memory, because the folder for temporary files is often on the same full disk.
            self._is_in_memory = True
            self._open()

    def _open(self) -> None:
        # A database with no name moves from memory to a temporary file as it grows.
        path = ":memory:" if self._is_in_memory else "" if self._is_temporary else self._path
        # Allow other threads, because the dashboard reads from worker threads, one at a time.
        self._database = sqlite3.connect(path, timeout=120, isolation_level=None, check_same_thread=False)
        self._inode = None if self._is_temporary else self._path.stat().st_ino
        script = ["PRAGMA journal_mode = WAL", "PRAGMA synchronous = NORMAL"]
        if self._is_in_memory:
            script.append("PRAGMA temp_store = MEMORY")
        if self._database.execute("SELECT count(*) FROM sqlite_schema WHERE sql NOT NULL").fetchone()[0] == 0:
            self._remove_older()
            script += ("BEGIN IMMEDIATE", *SCHEMA, "COMMIT")
        self._database.executescript(";".join(script))
        self._catch_up(None)

    def _remove_older(self) -> None:
        with suppress(OSError):
            for version in range(INDEX_VERSION):
                for part in self._path.parent.glob(f"{index_path(self.log.path, self.log.edition, version).name}*"):
                    part.unlink()

    def _failed(self, error: sqlite3.Error) -> StoreError:
        if getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY"):
            return StoreError(f"{self._path}: another command is still building this index; wait for it, and repeat")
        if self._is_temporary:
            problem = f"{self._path.parent} cannot be written, nor can a temporary index ({error})"
            return StoreError(f"{problem}; set TMPDIR to a folder with room")
        return StoreError(f"{self._path}: {error}; check that its folder is writable and the disk has room")
