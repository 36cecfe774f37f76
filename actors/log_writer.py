"""The log writer: the one actor that appends to a run's log, syncs groups of records and updates the index."""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, closing, nullcontext

import anyio

from hemra.common.channels import Inbox, Outbox, post
from hemra.formats.providers.tiers import share_of_list_price
from hemra.store.blob_writer import BlobWriter
from hemra.store.differences import Alike
from hemra.store.index.database import Index
from hemra.store.journal import Entry
from hemra.store.log import LogAppender
from hemra.store.records import CallEnded, Record

from .messages import Progress

# A sync takes about the same time for few records as for many, so the writer waits briefly to collect more.
_GROUP_SECONDS = 0.02
_INDEX_SECONDS = 0.5
# The writer waits this much longer if no caller is waiting for the sync.
_IDLE_GROUP_SECONDS = 0.2
# A group of at least this size is removed from the page cache after its sync. Otherwise it would evict other data.
_LARGE_GROUP_BYTES = 8 << 20


class LogWriter:
    """Writes one run's records. It closes the appender and the index that it is given."""

    def __init__(
        self, log: LogAppender, index: Index, progress: Outbox[Progress] | None = None, *, compresses: bool = True
    ) -> None:
        index.check_is_shared()
        self._log = log
        self._index = index
        self._progress = progress
        self._blobs = BlobWriter(index, compresses=compresses)
        self._pauses: list[tuple[anyio.Event, anyio.Event]] = []
        self._unsynced: list[anyio.Event] = []
        self._ended: list[CallEnded] = []
        self._dirty = anyio.Event()
        self._due = anyio.Event()
        self._unsynced_bytes = 0
        self._closed = False
        log.drop_tail(index.catch_up())

    async def run(self, inbox: Inbox[Entry]) -> None:
        """Writes records until the inbox has closed and all its records are on disk."""
        with inbox, self._progress or nullcontext(), closing(self._log), self._index:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._sync_in_groups)
                async for first in inbox:
                    waiting = inbox.statistics().current_buffer_used
                    self._write([first, *(inbox.receive_nowait() for _ in range(waiting))])
                self._closed = True
                self._dirty.set()
                self._due.set()

    @asynccontextmanager
    async def paused(self) -> AsyncIterator[None]:
        """Waits until no sync is running.

        The caller's block may then replace the log and its index, but must not await.
        """
        turn, done = anyio.Event(), anyio.Event()
        self._pauses.append((turn, done))
        self._dirty.set()
        try:
            await turn.wait()
            self._index.catch_up()
            self._blobs.forget(self._blobs.unindexed())
            yield
        finally:
            done.set()

    def _write(self, entries: list[Entry]) -> None:
        self._unsynced_bytes += self._log.append(self._new_records(entries))
        for entry in entries:
            if entry.written:
                entry.written.set()
            if entry.synced:
                self._unsynced.append(entry.synced)
        self._dirty.set()
        if self._unsynced or self._unsynced_bytes > _LARGE_GROUP_BYTES:
            self._due.set()

    def _new_records(self, entries: list[Entry]) -> Iterator[Record | Alike]:
        for entry in entries:
            self._ended += (record for record in entry.records if isinstance(record, CallEnded) and record.counts)
            yield from self._blobs.prepare(entry.records)

    async def _sync_in_groups(self) -> None:
        """Syncs in a thread while writing continues, so that a model call never waits for the disk."""
        last = False
        indexed_at = anyio.current_time()
        while not last:
            await self._dirty.wait()
            with anyio.move_on_after(_IDLE_GROUP_SECONDS):
                await self._due.wait()
            if not self._closed:
                await anyio.sleep(_GROUP_SECONDS)
            last, self._dirty, self._due = self._closed, anyio.Event(), anyio.Event()
            is_large, self._unsynced_bytes = self._unsynced_bytes > _LARGE_GROUP_BYTES, 0
            waiting, self._unsynced = self._unsynced, []
            size, blobs = self._index.log.size(), self._blobs.unindexed()
            await anyio.to_thread.run_sync(self._log.sync, self._blobs.take_unsynced_files())
            for synced in waiting:
                synced.set()
            if last or is_large or anyio.current_time() > indexed_at + _INDEX_SECONDS:
                self._index.catch_up(size)
                self._blobs.forget(blobs)
                indexed_at = anyio.current_time()
            if is_large:
                await anyio.to_thread.run_sync(self._log.forget_cached, size)
            while self._pauses:
                turn, done = self._pauses.pop()
                turn.set()
                await done.wait()
            spent, self._ended = _spent_by(self._ended), []
            if self._progress:
                await post(self._progress, spent)


def _spent_by(calls: list[CallEnded]) -> Progress:
    by_cache = by_tier = 0.0
    for call in calls:
        if call.cost and call.usage:
            at_standard_tier = call.cost / (share_of_list_price(call.usage.tier) or 1)
            by_tier += at_standard_tier - call.cost
            by_cache += (call.list_cost or at_standard_tier) - at_standard_tier
    costs = [call.cost for call in calls]
    spent = Progress(calls=len(costs), cost=sum(filter(None, costs)), unpriced=costs.count(None))
    return spent._replace(saved_by_cache=by_cache, saved_by_tier=by_tier)
