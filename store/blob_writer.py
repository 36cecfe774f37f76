"""Decides how to store each blob that is sent to a log: skip a duplicate, compress it, or keep it as it is."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from hemra.formats.harbor import stored_trajectory

from .blobs import BlobPacker, BlobReader, compressed, packed_reply
from .differences import Alike, with_kind
from .index.database import Index
from .records import Blob, CallEnded, CallStarted, Record, StoredDocument, Trial


class Unindexed(NamedTuple):
    """A snapshot of the blobs and documents that were written to the log but not yet indexed."""

    blobs: set[str]
    documents: dict[tuple[str, str], StoredDocument]


class BlobWriter:
    """Prepares records for the log writer. It remembers the blobs that the index does not have yet."""

    def __init__(self, index: Index, *, compresses: bool) -> None:
        self._index = index
        self._compresses = compresses
        self._folder = index.log.path.parent.resolve()
        self._unindexed: dict[str, Blob | None] = {}
        """It also holds, as None, the blobs that `_has` has just found in the index."""
        self._unindexed_bases: dict[str, list[str]] = {}
        self._unindexed_documents: dict[tuple[str, str], StoredDocument] = {}
        self._unsynced_files: list[Path] = []
        self._callers: dict[str, str] = {}
        """The name of the caller of each call that has not ended."""
        self._packer = BlobPacker(BlobReader(self._find, self._folder), self._bases_of)

    def prepare(self, records: Sequence[Record]) -> Iterator[Record | Alike]:
        """Yields the records to append. A blob belongs to the call or the document that follows it."""
        for number, record in enumerate(records, 1):
            if isinstance(record, StoredDocument):  # Skip repeats: each judge of a trial sends the same document.
                key = record.trial, record.read
                if record != (self._unindexed_documents.get(key) or self._stored_document(*key)):
                    self._unindexed_documents[key] = record
                    yield record
            elif isinstance(record, CallStarted) and self._compresses:
                self._callers[record.id] = record.caller.name
                yield with_kind(record)
            elif isinstance(record, CallEnded) and self._compresses:
                self._callers.pop(record.id, None)
                yield with_kind(record)
            elif not isinstance(record, Blob):
                yield record
                if isinstance(record, Trial) and record.folder.startswith(str(self._folder)):
                    yield from map(self._noted, self._imported(record))
            elif not self._has(record.sha256):
                owner = records[number] if number < len(records) else None
                for item in self._packed(record, owner):
                    stored = item.record if isinstance(item, Alike) else item
                    assert isinstance(stored, Blob)
                    if stored.sha256 == record.sha256 or not self._has(stored.sha256):
                        self._noted(stored)
                        yield item

    def take_unsynced_files(self) -> list[Path]:
        """Returns the files that new records refer to. They must reach the disk with those records."""
        files, self._unsynced_files = self._unsynced_files, []
        return files

    def unindexed(self) -> Unindexed:
        return Unindexed(set(self._unindexed), self._unindexed_documents.copy())

    def forget(self, indexed: Unindexed) -> None:
        for sha256 in indexed.blobs:
            del self._unindexed[sha256]
        bases = self._unindexed_bases.items()
        self._unindexed_bases = {trial: own for trial, own in bases if not self._unindexed.keys().isdisjoint(own)}
        documents = self._unindexed_documents.items()
        self._unindexed_documents = {key: own for key, own in documents if own is not indexed.documents.get(key)}

    def _packed(self, plain: Blob, owner: Record | None) -> Iterator[Blob | Alike]:
        if not self._compresses:
            yield plain
        elif isinstance(owner, CallStarted) and owner.caller.trial:
            yield from self._packer.pack(plain, owner.caller.trial, owner.caller.name)
        elif isinstance(owner, StoredDocument):
            yield from self._packer.pack(plain, owner.trial, None)
        elif isinstance(owner, CallEnded) and owner.outcome == "answered":
            yield packed_reply(plain, self._callers.get(owner.id))
        else:
            yield compressed(plain)

    def _stored_document(self, trial: str, read: str) -> StoredDocument | None:
        row = self._index.row("SELECT at FROM documents WHERE trial = ? AND read = ?", trial, read)
        return self._index.record(row[0], StoredDocument) if row else None

    def _imported(self, trial: Trial) -> Iterator[Blob]:
        """Yields a blob that refers to an imported trajectory's file, so other blobs can be compressed against it."""
        reference = stored_trajectory.reference_in(trial.folder)
        if reference and reference.sha256 not in self._bases_of(trial.id):
            file = stored_trajectory.path_of(self._folder, reference.sha256)
            if file.exists():
                self._unsynced_files.append(file)
                yield Blob(sha256=reference.sha256, data=b"", size=reference.size, in_file=True, base_of=trial.id)

    def _noted(self, stored: Blob) -> Blob:
        self._unindexed[stored.sha256] = stored if self._compresses else None
        if stored.base_of:
            self._unindexed_bases.setdefault(stored.base_of, []).append(stored.sha256)
        return stored

    def _has(self, sha256: str) -> bool:
        if sha256 not in self._unindexed and self._index.has_blob(sha256):
            self._unindexed[sha256] = None  # Remember it until the next `forget`, to save queries.
        return sha256 in self._unindexed

    def _find(self, sha256: str) -> Blob:
        return self._unindexed.get(sha256) or self._index.stored_blob(sha256)

    def _bases_of(self, trial: str) -> list[str]:
        return list(dict.fromkeys((*self._index.bases_of(trial), *self._unindexed_bases.get(trial, ()))))
