"""A run's search index. It has a Bloom filter for each text, so that a search can skip most texts.

A transcript's redacted text is stored as its difference from the trajectory's file, which the store or the job already
has. That takes little space, and reading it is much faster than parsing and redacting the file.

The index is derived, like the main index, but only a search builds it. Deleting it loses nothing.
"""

import json
import os
import shutil
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from typing import Literal, NamedTuple

import msgspec
from msgspec import Struct

from hemra.common.compression import ZstdError, compress, decompress
from hemra.store.log import StoreError
from hemra.store.run import StoredRun

from . import remove_search_index
from .quick_match import QuickMatch
from .signature import Probe, signature

# Increase this number when the tables, the filter, or the text of a step changes.
SEARCH_VERSION = 6

Source = Literal["transcript", "reasoning"]
Key = tuple[str, Source]
"""A trial's id, and which of its texts is meant."""
FileStamps = Mapping[str, str]
"""A stamp for each of some paths inside a trial's folder."""

_SCHEMA = """PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA mmap_size = 1073741824;
    CREATE TABLE IF NOT EXISTS documents (number INTEGER PRIMARY KEY, trial TEXT, source TEXT, stamp TEXT,
        files TEXT, is_readable INTEGER, UNIQUE (trial, source));
    CREATE TABLE IF NOT EXISTS signatures (number INTEGER PRIMARY KEY, signature BLOB);
    CREATE TABLE IF NOT EXISTS texts (number INTEGER PRIMARY KEY, text BLOB)"""
_MIN_FREE_BYTES = 16 << 20
_SHORT_SIGNATURE_BYTES = 2048


class Passage(Struct, array_like=True, gc=False):
    """The text of one step, or one judge's reasoning on one criterion."""

    text: str
    step: int | None = None
    """For reasoning, the first step that it cites."""
    judge: str | None = None
    criterion: str | None = None
    anchor: str | None = None
    """The criterion's place on the trial's page."""


class Document(NamedTuple):
    """A trial's transcript or its reasoning. Whenever the text may have changed, so has `stamp` or one of `files`."""

    key: Key
    stamp: str
    passages: list[Passage]
    is_readable: bool = True
    base: bytes = b""
    """The bytes that the passages are stored as a difference from."""
    files: FileStamps | None = None


class TrialVersions(NamedTuple):
    """The sources of a trial's searchable text. The stamps are made of offsets in the log."""

    id: str
    folder: str
    transcript_stamp: str
    reasoning_stamp: str


_PASSAGES = msgspec.json.Decoder(list[Passage])


def trial_versions(run: StoredRun) -> list[TrialVersions]:
    query = """SELECT id, folder, printf('%s %d %d', ?1, at, (SELECT max(at) FROM documents WHERE trial = id)),
        printf('%s %d %s', ?1, at, (
            SELECT group_concat(judged.at || ':' || (judged.fingerprint = judges.fingerprint))
            FROM current_judgments AS judged JOIN judges ON judges.name = judge WHERE trial_at = trials.at))
        FROM trials"""
    return list(map(TrialVersions._make, run.rows(query, run.log.id.hex()[:8])))


class DamagedSearchIndex(StoreError):
    """The index was damaged, and has been deleted. The next search builds it again."""


class SearchIndex:
    """An open search index. Use `open_search_index`."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def stamps(self) -> dict[Key, tuple[str, FileStamps]]:
        rows = self._database.execute("SELECT trial, source, stamp, files FROM documents")
        return {(trial, source): (stamp, json.loads(files) if files else {}) for trial, source, stamp, files in rows}

    def unreadable(self) -> set[str]:
        return {trial for (trial,) in self._database.execute("SELECT trial FROM documents WHERE NOT is_readable")}

    def put(self, document: Document) -> None:
        # Use JSON, because the base is JSON too, and so has the same escapes.
        data = msgspec.json.encode(document.passages)
        alone = compress(data)
        difference = compress(data, document.base) if document.base else alone
        # Size the filter by the compressed text, which shows how varied the text is. The limit keeps the index small.
        limit = max(len(data), len(document.base)) // 8
        size = max(min(len(alone) * 3 // 4, limit), min(2 * len(alone), _SHORT_SIGNATURE_BYTES))
        bits = signature("\n".join(passage.text for passage in document.passages), size)
        # Use `json`, because msgspec refuses a file's name that is not UTF-8.
        files = json.dumps(document.files) if document.files else None
        with self._database:
            self._database.execute("BEGIN IMMEDIATE")
            self._delete(document.key)
            row = (*document.key, document.stamp, files, document.is_readable)
            number = self._database.execute("INSERT INTO documents VALUES (NULL, ?, ?, ?, ?, ?)", row).lastrowid
            self._database.execute("INSERT INTO signatures VALUES (?, ?)", (number, bits))
            self._database.execute("INSERT INTO texts VALUES (?, ?)", (number, difference))

    def remove(self, keys: Iterable[Key]) -> None:
        for key in keys:
            with self._database:
                self._database.execute("BEGIN IMMEDIATE")
                self._delete(key)

    def candidates(self, wanted: str, trials: Iterable[str]) -> Iterator[tuple[str, list[Source]]]:
        """Yields each given trial that might hold the text, in the given order, with the documents to search."""
        probe = Probe(wanted)
        query = "SELECT source, signature FROM documents JOIN signatures USING (number) WHERE trial = ?"
        for trial in trials:
            rows = self._database.execute(query, (trial,)).fetchall()
            if sources := [source for source, bits in rows if probe.may_be_in(bits)]:
                yield trial, sources

    def passages(self, key: Key, base: bytes, wanted: QuickMatch) -> list[Passage] | None:
        """Returns a document's passages, or an empty list if a quick test shows that they do not hold the text.

        Returns None if the document is gone, or was stored against another base.
        """
        query = "SELECT text FROM documents JOIN texts USING (number) WHERE trial = ? AND source = ?"
        for (difference,) in self._database.execute(query, key).fetchall():
            with suppress(ZstdError):
                data = decompress(difference, base)
                return _PASSAGES.decode(data) if wanted.may_be_in(data) else []
        return None

    def _delete(self, key: Key) -> None:
        for table in ("signatures", "texts", "documents"):
            number = "(SELECT number FROM documents WHERE trial = ? AND source = ?)"
            self._database.execute(f"DELETE FROM {table} WHERE number = {number}", key)


@contextmanager
def open_search_index(run: StoredRun) -> Iterator[SearchIndex]:
    """Opens the run's index, or a temporary one if the store is read-only or its disk is full."""
    path = run.log.path.with_name(f"search{SEARCH_VERSION}.sqlite")
    is_writable = os.access(path.parent, os.W_OK)
    is_full = shutil.disk_usage(path.parent).free < _MIN_FREE_BYTES
    place = ":memory:" if is_full else path if is_writable else ""
    try:
        with closing(sqlite3.connect(place, timeout=120, isolation_level=None)) as database:
            database.executescript(_SCHEMA)
            yield SearchIndex(database)
    except sqlite3.OperationalError as error:
        raise StoreError(f"{path}: {error}; check that its folder is writable and the disk has room") from None
    except sqlite3.DatabaseError as error:
        remove_search_index(path.parent)
        raise DamagedSearchIndex(f"{path}: {error}; check the disk, and search again") from None
