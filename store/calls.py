"""Questions about the calls in a log, a run's or the standalone gateway's."""

from collections.abc import Iterator
from typing import NamedTuple

from .records import UNCOUNTED, CallEnded, CallStarted
from .run import Call, StoredRun

_UNPRICED = f"SELECT at FROM calls WHERE attempt = ? AND cost IS NULL AND ifnull(outcome, '') NOT IN {UNCOUNTED}"


class Charged(NamedTuple):
    """What is held against a token."""

    calls: int = 0
    cost: float = 0.0
    """A call of unknown cost counts as its worst case."""
    unpriced: int = 0
    """Calls that had no worst case either, which a token with a budget cannot make."""


def charged(log: StoredRun, token_id: str) -> Charged:
    spend = log.spend(token_id)
    worst = [log.record(at, CallStarted).reserved for (at,) in log.rows(_UNPRICED, token_id)]
    return Charged(spend.calls, spend.cost + sum(filter(None, worst)), worst.count(None))


def ended_between(log: StoredRun, start: int, end: int) -> Iterator[Call]:
    """Both are offsets that `catch_up` gave."""
    for _, _, record in log.log.scan(start, end):
        # A call that was cancelled while its first record waited for the writer has only an end.
        if isinstance(record, CallEnded) and (row := log.row("SELECT at FROM calls WHERE id = ?", record.id)):
            yield Call(log.record(row[0], CallStarted), record)
