"""The tally: sums what the other actors report, for whoever shows progress."""

from collections.abc import Callable

from ..store.journal import Inbox
from .messages import Progress


async def tally(inbox: Inbox[Progress], show: Callable[[Progress], None]) -> None:
    total = Progress()
    with inbox:
        async for change in inbox:
            total = total.plus(change)
            show(total)
