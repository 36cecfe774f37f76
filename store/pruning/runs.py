"""Prunes a run: drops its calls' bodies and the evidence that only old verdicts read. Every other record stays."""

import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from hemra.formats.harbor import stored_trajectory
from hemra.store.blobs import compressed
from hemra.store.differences import with_kind
from hemra.store.log import FIRST_RECORD, LogAppender
from hemra.store.records import Blob, CallEnded, CallStarted, Judgment, Pruned, Record, StoredDocument
from hemra.store.run import StoredRun
from hemra.store.search import remove_search_index
from hemra.store.store import Store

from .draft import draft_beside

_DOCUMENTS = "SELECT documents.at FROM documents JOIN trials ON id = trial"
# A trial shows an earlier version's verdict until the judge's current version has judged it.
_SHOWN_JUDGMENTS = """SELECT judged.at FROM current_judgments AS judged JOIN trials ON trials.at = trial_at
    JOIN judges ON judges.name = judge WHERE judged.fingerprint = judges.fingerprint OR NOT EXISTS (
        SELECT 1 FROM current_judgments AS newer
        WHERE (newer.trial_at, newer.judge, newer.fingerprint) = (judged.trial_at, judged.judge, judges.fingerprint))"""
# A call in a batch is needed until its judgment has a score: it may still be submitted, or its reply may be used.
_UNUSED_BATCH_LINES = """SELECT calls.at, ended_at FROM batch_lines JOIN calls USING (id)
    WHERE outcome IS NULL OR attempt NOT IN (SELECT attempt FROM attempts WHERE status = 'scored')"""


def prune_run(store: Store, name: str) -> int:
    """Returns the number of bytes freed. Raises `InputError` if another process is writing to the run."""
    store.open(name).close()
    path = store.log_path(name)
    with closing(LogAppender(path)) as log:
        size = _size_of(path.parent)
        with draft_beside(path) as draft:
            with store.open(name) as run:
                whole = _bodies_of_batches(run)
                kept = whole | _evidence_in_use(run)
                draft.log.append(map(with_kind, _kept_records(run, kept, whole)))
            remove_search_index(path.parent)  # Do it first, so that a crash cannot leave pruned text in the index.
            draft.replace(log)
        _remove_unused_trajectories(path.parent, kept)
        remove_search_index(path.parent)  # A search may have built a new index from the old log.
        return max(size - _size_of(path.parent), 0)


def _evidence_in_use(run: StoredRun) -> set[str]:
    hashes = {run.record(at, StoredDocument).sha256 for (at,) in run.rows(_DOCUMENTS)}
    for (at,) in run.rows(_SHOWN_JUDGMENTS):
        hashes.update(item.sha256 for item in run.record(at, Judgment).evidence if item.sha256)
    return hashes | set(_imported_trajectories(run.log.path.parent))


def _bodies_of_batches(run: StoredRun) -> set[str]:
    """Returns the bodies that unfinished batches still need, and the bodies that those are compressed against."""
    unread, found = [], set()
    for at, ended_at in run.rows(_UNUSED_BATCH_LINES):
        unread.append(run.record(at, CallStarted).request)
        unread += run.record(ended_at, CallEnded).reply_pieces if ended_at else ()
    while unread:
        if (sha256 := unread.pop()) not in found and run.has_blob(sha256):
            found.add(sha256)
            stored = run.stored_blob(sha256)
            unread += filter(None, (stored.after, *stored.dictionary))
    return found


def _kept_records(run: StoredRun, kept: set[str], whole: set[str]) -> Iterator[Record]:
    """Yields the new log's records. Blobs in `whole` keep their bases. Other kept blobs become self-contained."""
    for _, _, record in run.log.scan(FIRST_RECORD, run.log.size()):
        if not isinstance(record, Blob):
            if not isinstance(record, Pruned):
                yield record
        elif record.sha256 in whole or (record.sha256 in kept and record.size and _stands_alone(record)):
            yield record if record.size else compressed(record)
        elif record.sha256 in kept:
            yield compressed(Blob(sha256=record.sha256, data=run.blob(record.sha256)))
    yield Pruned(at=time.time())


def _stands_alone(stored: Blob) -> bool:
    return not stored.after and not stored.dictionary


def _imported_trajectories(folder: Path) -> Iterator[str]:
    for file in folder.glob(f"*/*/{stored_trajectory.REFERENCE}"):
        if reference := stored_trajectory.reference_in(str(file.parents[1])):
            yield reference.sha256


def _remove_unused_trajectories(folder: Path, kept: set[str]) -> None:
    for file in (folder / stored_trajectory.FOLDER).glob("*"):
        if file.stem not in kept:
            file.unlink()


def _size_of(folder: Path) -> int:
    patterns = ("events.log", f"{stored_trajectory.FOLDER}/*", "search*.sqlite")
    return sum(file.stat().st_size for pattern in patterns for file in folder.glob(pattern))
