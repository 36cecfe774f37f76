"""A SQLite index over an event log. It is derived: whoever finds it behind, missing or broken mends it."""

import sqlite3
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Self, TypeVar, assert_never

import msgspec

from .columns import Measure, Packed, key, pack_judgment, pack_trial, setup_key, task_order
from .log import FIRST_RECORD, LogReader, StoreError
from .records import (
    Blob,
    CallEnded,
    CallStarted,
    JobAdded,
    JudgeApplied,
    Judgment,
    Kept,
    Record,
    Reused,
    Trial,
    Withdrawn,
)

T = TypeVar("T")
R = TypeVar("R", bound=Record)

# Part of the file's name, so a change of tables needs no migration.
_INDEX_VERSION = 11

# `at` is always a record's offset in the log. `facts` and `scores` are packed as columns.py says.
_TABLES = {
    "position": "(log BLOB, end INTEGER)",
    # How many trials and judgments have had each number of values.
    "widths": "(width INTEGER PRIMARY KEY, records INTEGER)",
    "blobs": "(sha256 TEXT PRIMARY KEY, at INTEGER, size INTEGER) WITHOUT ROWID",
    "jobs": "(folder TEXT PRIMARY KEY)",
    "judges": "(name TEXT PRIMARY KEY, fingerprint TEXT, at INTEGER)",
    # A retry reuses a folder under a new id, and a moved job keeps its ids: either replaces the row.
    "trials": """(id TEXT PRIMARY KEY, folder TEXT UNIQUE, stamp TEXT, name TEXT, task TEXT, checksum TEXT,
        dataset TEXT, agent TEXT, model TEXT, setup TEXT, status TEXT, cause TEXT, reward REAL, at INTEGER,
        facts BLOB, scores BLOB, setup_key INTEGER, task_order TEXT)""",
    "kept": "(trial TEXT, read TEXT, at INTEGER, PRIMARY KEY (trial, read)) WITHOUT ROWID",
    "attempts": """(attempt TEXT PRIMARY KEY, trial TEXT, fingerprint TEXT, digest TEXT, limits TEXT,
        status TEXT, cause TEXT, score REAL, at INTEGER) WITHOUT ROWID""",
    # Each judgment lies where its trial does, so that both can be read a span of tasks at a time.
    "standing": """(judge TEXT, setup_key INTEGER, task_order TEXT, fingerprint TEXT, trial TEXT, stamp TEXT,
        attempt TEXT, facts BLOB, scores BLOB, PRIMARY KEY (judge, setup_key, task_order, fingerprint, trial))
        WITHOUT ROWID""",
    "measures": "(key INTEGER UNIQUE, measure BLOB)",
    "calls": """(id TEXT PRIMARY KEY, caller TEXT, trial TEXT, attempt TEXT, model TEXT, began REAL, at INTEGER,
        outcome TEXT, input INTEGER, cached INTEGER, output INTEGER, cost REAL, ended_at INTEGER)""",
}
_INDEXES = (
    "INDEX IF NOT EXISTS attempts_by_trial ON attempts (trial)",
    "INDEX IF NOT EXISTS calls_by_attempt ON calls (attempt)",
    "UNIQUE INDEX IF NOT EXISTS standing_by_trial ON standing (trial, judge, fingerprint)",
    "INDEX IF NOT EXISTS trials_in_order ON trials (setup_key, task_order, name, at, facts, scores)",
)


class _BlobJoiner(bytearray):
    """In place of an older SQLite's `group_concat`, which cuts its result off at the first zero byte."""

    def step(self, blob: bytes, _separator: str) -> None:
        self.extend(blob or b"")

    def finalize(self) -> bytes:
        return bytes(self)


class Index:
    def __init__(self, log: Path) -> None:
        self._path = log.with_suffix(f".index{_INDEX_VERSION}.sqlite")
        self._is_temporary = False
        self.log = LogReader(log)
        try:
            try:
                self._open()
            except sqlite3.OperationalError as error:
                if not error.sqlite_errorname.startswith(("SQLITE_READONLY", "SQLITE_CANTOPEN")):
                    raise
                self._is_temporary = True  # A store that cannot be written can still be read.
                self._open()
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

    def rows(self, query: str, *parameters: object) -> Iterator[Any]:
        return iter(self._mending(lambda: self._database.execute(query, parameters).fetchall()))

    def row(self, query: str, *parameters: object) -> Any:
        return self._mending(lambda: self._database.execute(query, parameters).fetchone())

    def record(self, at: int, kind: type[R]) -> R:
        record = self.log.read(at)
        assert isinstance(record, kind)
        return record

    def has_blob(self, sha256: str) -> bool:
        return self.row("SELECT 1 FROM blobs WHERE sha256 = ?", sha256) is not None

    def blob_size(self, *pieces: str) -> int:
        return sum(self.row("SELECT size FROM blobs WHERE sha256 = ?", sha256)[0] for sha256 in pieces)

    def blob(self, *pieces: str) -> bytes:
        """A body, given the hash of each piece that it was stored in."""
        unread, backwards = list(pieces), []
        while unread:
            part = self.record(self.row("SELECT at FROM blobs WHERE sha256 = ?", unread.pop())[0], Blob)
            backwards.append(part.data)
            unread += filter(None, [part.after])
        return b"".join(reversed(backwards))

    def catch_up(self, synced: int | None = None) -> int:
        """Index what is new, and return where the last whole record ends. The log's writer says how
        much is on disk; any other caller syncs first, so that nothing shown can be lost."""
        try:
            return self._mending(lambda: self._catch_up(synced))
        except sqlite3.OperationalError as error:
            raise self._failed(error) from None

    def _mending(self, work: Callable[[], T]) -> T:
        """Damage deep in the file shows only when a query reaches it."""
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
        # Another reader may have replaced the file already. Ours is still open, so its inode is not reused.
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
            return self._index_up_to(size)

    def _open(self) -> None:
        # With no name, it moves from memory to a temporary file as it grows.
        path = "" if self._is_temporary else self._path
        # The dashboard reads from worker threads, one at a time.
        self._database = sqlite3.connect(path, timeout=120, isolation_level=None, check_same_thread=False)
        if sqlite3.sqlite_version_info < (3, 37):
            self._database.create_aggregate("group_concat", 2, _BlobJoiner)  # type: ignore[arg-type]
        self._inode = None if self._is_temporary else self._path.stat().st_ino
        script = ["PRAGMA journal_mode = WAL", "PRAGMA synchronous = NORMAL"]
        if self._database.execute("SELECT count(*) FROM sqlite_schema WHERE sql NOT NULL").fetchone()[0] == 0:
            self._remove_older()
            script.append("BEGIN IMMEDIATE")
            script += (f"CREATE TABLE IF NOT EXISTS {name} {shape}" for name, shape in _TABLES.items())
            script += (f"CREATE {index}" for index in _INDEXES)
            script.append("COMMIT")
        self._database.executescript(";".join(script))
        self._catch_up(None)

    def _remove_older(self) -> None:
        with suppress(OSError):
            for version in range(_INDEX_VERSION):
                for part in self._path.parent.glob(f"{self.log.path.stem}.index{version}.sqlite*"):
                    part.unlink()

    def _index_up_to(self, size: int) -> int:
        log, end = self.row("SELECT log, end FROM position") or (None, 0)
        if log != self.log.id or end > self.log.size():
            for table in _TABLES:
                self._database.execute(f"DELETE FROM {table}")
            end = FIRST_RECORD
        self._widths = Counter[int]()
        self._measures: dict[Measure, None] = {}
        for at, record_end, record in self.log.scan(end, size):
            self._add(at, record)
            end = record_end
        measures = ((key(measure), msgspec.msgpack.encode(measure)) for measure in self._measures)
        self._database.executemany("INSERT OR IGNORE INTO measures VALUES (?, ?)", measures)
        add_up = (
            "INSERT INTO widths VALUES (?, ?) ON CONFLICT (width) DO UPDATE SET records = records + excluded.records"
        )
        self._database.executemany(add_up, self._widths.items())
        self._database.execute("REPLACE INTO position (rowid, log, end) VALUES (1, ?, ?)", (self.log.id, end))
        return int(end)

    def _add(self, at: int, record: Record) -> None:
        match record:
            case Blob():
                before = self.blob_size(record.after) if record.after else 0
                self._put("blobs", record.sha256, at, before + len(record.data))
            case CallStarted(caller=caller):
                who = (caller.name, caller.trial, caller.attempt)
                self._put("calls", record.id, *who, record.model, record.at, at, *[None] * 6)
            case CallEnded(usage=usage):
                tokens = (usage.input, usage.cache_read, usage.output) if usage else (None, None, None)
                self._database.execute(
                    "UPDATE calls SET (outcome, input, cached, output, cost, ended_at) = (?,?,?,?,?,?) WHERE id = ?",
                    (record.outcome, *tokens, record.cost, at, record.id),
                )
            case Trial():
                place = (setup_key(record), task_order(record.task))
                self._put(
                    "trials",
                    *(record.id, record.folder, record.stamp, record.name, record.task, record.checksum),
                    *(record.dataset, record.agent, record.model, record.setup),
                    *(record.status, record.cause, record.reward, at),
                    *self._columns(pack_trial(at, record)),
                    *place,
                )
                query = "UPDATE standing SET (setup_key, task_order) = (?, ?) WHERE trial = ?"
                self._database.execute(query, (*place, record.id))
            case Withdrawn():
                self._database.execute("DELETE FROM trials WHERE id = ?", (record.trial,))
            case Kept():
                self._put("kept", record.trial, record.read, at)
            case Judgment():
                self._put(
                    "attempts",
                    *(record.attempt, record.trial, record.fingerprint, record.digest, record.limits),
                    *(record.status, record.cause, record.score, at),
                )
                self._stand(record, pack_judgment(at, record))
            case Reused():
                (judged_at,) = self.row("SELECT at FROM attempts WHERE attempt = ?", record.attempt)
                self._stand(record, pack_judgment(judged_at, self.record(judged_at, Judgment)))
            case JudgeApplied():
                self._put("judges", record.name, record.fingerprint, at)
            case JobAdded():
                self._put("jobs", record.folder)
            case _:
                assert_never(record)

    def _stand(self, record: Judgment | Reused, packed: Packed) -> None:
        place = self.row("SELECT setup_key, task_order FROM trials WHERE id = ?", record.trial) or (0, "")
        which = (record.judge, *place, record.fingerprint, record.trial)
        self._put("standing", *which, record.stamp, record.attempt, *self._columns(packed))

    def _columns(self, packed: Packed) -> tuple[bytes, bytes]:
        self._measures |= dict.fromkeys(packed.measures)
        self._widths[len(packed.measures)] += 1
        return packed.facts, packed.values

    def _put(self, table: str, *values: object) -> None:
        self._database.execute(f"REPLACE INTO {table} VALUES (?{', ?' * (len(values) - 1)})", values)

    def _failed(self, error: sqlite3.Error) -> StoreError:
        if self._is_temporary:
            problem = f"{self._path.parent} is read-only, and a temporary index cannot be written ({error})"
            return StoreError(f"{problem}; set TMPDIR to a folder with room")
        return StoreError(f"{self._path}: {error}; check that its folder is writable and the disk has room")
