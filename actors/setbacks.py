"""A daemon's latest failures and skips, by cause, for its status."""

from ..formats.verdicts import Scored
from ..report.status import Setback
from ..store.records import Judgment

_MOST = 50


class Setbacks:
    def __init__(self) -> None:
        self._by_cause: dict[tuple[str, str, str], Setback] = {}

    def note(self, run: str, trial: str, judgment: Judgment) -> None:
        outcome = judgment.outcome
        if isinstance(outcome, Scored):
            return
        known = self._by_cause.pop(key := (run, judgment.judge, outcome.cause), None)
        count = known.count + 1 if known else 1
        self._by_cause[key] = Setback(run, judgment.judge, judgment.status, outcome.cause, count, trial, outcome.detail)
        if len(self._by_cause) > _MOST:
            del self._by_cause[next(iter(self._by_cause))]

    @property
    def latest(self) -> list[Setback]:
        return list(self._by_cause.values())
