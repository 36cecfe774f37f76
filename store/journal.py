"""How an actor hands records to the log writer."""

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import anyio
from anyio.streams.memory import MemoryObjectReceiveStream as Inbox
from anyio.streams.memory import MemoryObjectSendStream as Outbox

from .records import Record

__all__ = ["Entry", "Inbox", "Journal", "Outbox", "post"]

T = TypeVar("T")


async def post(outbox: Outbox[T], message: T) -> None:
    """Send, without yielding to other tasks while there is room: a judgment makes a dozen such hops."""
    try:
        outbox.send_nowait(message)
    except anyio.WouldBlock:
        await outbox.send(message)


class Entry(NamedTuple):
    records: Sequence[Record]
    written: anyio.Event | None = None
    synced: anyio.Event | None = None


class Journal(NamedTuple):
    """A writer that fails cancels everyone who waits here, so no wait ends without its guarantee."""

    outbox: Outbox[Entry]

    async def note(self, *records: Record) -> None:
        """Queue the records, even during cancellation."""
        try:
            self.outbox.send_nowait(Entry(records))
        except anyio.WouldBlock:
            with anyio.move_on_after(30, shield=True):
                await self.outbox.send(Entry(records))

    async def write(self, *records: Record) -> None:
        """Return once the records would survive the death of this process."""
        await post(self.outbox, Entry(records, written=(done := anyio.Event())))
        await done.wait()

    async def commit(self, *records: Record) -> None:
        """Return once the records would survive a power cut."""
        await post(self.outbox, Entry(records, synced=(done := anyio.Event())))
        await done.wait()
