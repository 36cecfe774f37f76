"""`load`, which gives the rows of runs."""

import sys
from collections.abc import Sequence
from itertools import chain
from typing import Any

from hemra.report.export import TrialExport, export_trials, flat_row

from .arguments import PathLike, as_list, store_at

_MOST_BLANKS = 10_000_000
_BLANKS_PER_VALUE = 10


def load(
    run: str, /, *more: str, where: str | Sequence[str] = (), store: PathLike | None = None
) -> list[dict[str, Any]]:
    """Returns a flat row for each trial of the runs. All rows have the same keys, and a missing value is None.

    If that would add millions of None values, each row lists only its own keys and returns None for the others.
    """
    rows: list[dict[str, Any]] = []
    for name in dict.fromkeys((run, *more)):
        with store_at(store).open(name) as stored:
            rows += map(_row, export_trials(name, stored, as_list(where)))
    blank = dict.fromkeys(chain.from_iterable(rows))
    is_sparse = len(blank) * len(rows) > _MOST_BLANKS + _BLANKS_PER_VALUE * sum(map(len, rows))
    # Replace the rows one at a time, so that memory never holds them twice.
    for position, row in enumerate(rows):
        rows[position] = _SparseRow(row, blank) if is_sparse else blank | row
    return rows


class _SparseRow(dict[str, Any]):
    """A row that does not store missing values.

    Full rows would need too much memory if each task has its own criteria.
    """

    def __init__(self, row: dict[str, Any], blank: dict[str, None]) -> None:
        super().__init__(row)
        self._blank = blank

    def __missing__(self, column: str) -> None:
        return self._blank[column]


def _row(trial: TrialExport) -> dict[str, Any]:
    """Builds a trial's row.

    It leaves out outdated judgments and the rewards of unscored trials, so that a column's mean is correct.
    """
    trial.judges = {name: judgment for name, judgment in trial.judges.items() if judgment.current}
    if trial.status != "scored":
        trial.rewards = None
    # Intern the columns' names. Otherwise each row's own copies would take as much memory as its values.
    return {sys.intern(column): value for column, value in flat_row(trial).items()}
