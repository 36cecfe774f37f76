"""What one kind of judge made of a run's trials, as arrays. NaN stands for no number."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..store.columns import STATUSES, Measure

Integers = NDArray[np.int64]
Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]


class Column(NamedTuple):
    """The values of one measure, and the trial that each belongs to."""

    trials: Integers
    values: Floats


class Scores(NamedTuple):
    """The first eight hold an item for each trial; the values of a trial's measures lie together."""

    status: Integers
    cause: Integers
    at: Integers
    score: Floats
    flagged: Flags
    material: Integers
    first_value: Integers
    value_count: Integers
    value_measure: Integers
    value: Floats
    measures: Mapping[int, Measure]

    @property
    def is_scored(self) -> Flags:
        return np.asarray(self.status == STATUSES.index("scored"))

    def columns(self, trials: Integers, *kinds: str) -> dict[Measure, Column]:
        """The measures that these trials have, in the rubric's order. A column's trials index `trials`."""
        counts = self.value_count[trials]
        owners = np.repeat(np.arange(len(trials)), counts)
        places = np.arange(len(owners)) + (self.first_value[trials] - starts(counts))[owners]
        found = dict(groups(self.value_measure[places]))
        return {
            measure: Column(owners[found[key]], self.value[places[found[key]]])
            for key, measure in self.measures.items()
            if key in found and measure.kind in kinds
        }


def unpack(packed: bytes, fields: Mapping[str, str]) -> NDArray[Any]:
    return np.frombuffer(packed, np.dtype(list(fields.items())))


def starts(counts: Integers) -> Integers:
    return np.cumsum(counts) - counts


def groups(keys: Integers) -> Iterator[tuple[int, Integers]]:
    """Each distinct key, with the positions that hold it, in order."""
    order = np.argsort(keys, kind="stable")
    ordered = keys[order]
    for positions in np.split(order, np.flatnonzero(ordered[1:] != ordered[:-1]) + 1):
        if len(positions):
            yield int(keys[positions[0]]), positions


def mean_over_tasks(tasks: Integers, values: Floats) -> float | None:
    """Attempts are averaged first, so that a task counts once however often it was tried."""
    known = ~np.isnan(values)
    if not known.any():
        return None
    tasks = tasks[known] - tasks[known].min()
    attempts = np.bincount(tasks)
    return float(np.mean(np.bincount(tasks, values[known])[attempts > 0] / attempts[attempts > 0]))
