"""The values of one measure in paired cells, gathered by side and task."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..store.columns import Measure
from .pairing import OTHER_MODELS, Pairing
from .scores import Column, Flags, Floats, Integers, Scores
from .statistics import Estimate, across_attempts, across_tasks

OTHER_DESCRIPTION = "a criterion is described differently"
UNSHARED_MEASURE = "a criterion or dimension was not scored in every cell"

UNIT = (0.0, 1.0)


class Sample(NamedTuple):
    measure: Measure
    scale: tuple[float, float]
    sums: Floats
    judged: Integers
    missing: Integers
    """These three have a row for each side and a column for each task."""
    trials: Integers
    side: Integers
    task: Integers
    values: Floats
    """These four have an item for each value; `task` is its column."""

    @property
    def paired(self) -> Flags:
        """The tasks that have a value on every side."""
        return np.asarray(self.judged.all(axis=0))

    def means(self, side: int) -> Floats:
        paired = self.paired
        return np.asarray(self.sums[side][paired] / self.judged[side][paired])

    def observed(self, a: int, b: int) -> Estimate | None:
        tasks = np.flatnonzero(self.paired)
        if len(tasks) > 1:
            return across_tasks(self.means(a), self.means(b), self._width)
        if len(tasks) == 1:
            return across_attempts(self._attempts(a, tasks[0]), self._attempts(b, tasks[0]), self._width)
        return None

    def filled(self, a: int, b: int, fill_a: float, fill_b: float) -> Estimate:
        """With every missing score made up, so tasks that one side lost altogether count too."""
        fills = ((a, fill_a), (b, fill_b))
        if self.sums.shape[1] == 1:
            one, other = (np.append(self._attempts(s, 0), [fill] * self.missing[s, 0]) for s, fill in fills)
            return across_attempts(one, other, self._width)
        one, other = ((self.sums[s] + fill * self.missing[s]) / (self.judged[s] + self.missing[s]) for s, fill in fills)
        return across_tasks(one, other, self._width)

    @property
    def _width(self) -> float:
        return self.scale[1] - self.scale[0] or 1.0

    def _attempts(self, side: int, task: int) -> Floats:
        return np.compress((self.side == side) & (self.task == task), self.values)


class Sampler:
    """Draws samples from the trials that a pairing kept."""

    def __init__(self, pairing: Pairing, scores: list[Scores]) -> None:
        self._pairing = pairing
        self._scores = scores
        self._unscored = ~pairing.join([own.is_scored for own in scores])

    def overall(self, name: str, scale: tuple[float, float]) -> Sample | None:
        """None where the rubric gives no overall score."""
        pairing = self._pairing
        values = pairing.join([own.score for own in self._scores])
        trials = np.flatnonzero(pairing.kept & ~np.isnan(values))
        if not len(trials):
            return None
        blank = pairing.kept & np.isnan(values)
        column = Column(trials, values[trials])
        return self._sample(Measure("score", name), scale, column, blank, pairing.per_task(blank), everywhere=True)

    def each(self, kind: str) -> Iterator[Sample]:
        """A sample for each criterion or dimension that has, or should have had, a value on every side."""
        pairing = self._pairing
        columns = self._columns(kind)
        has_values = np.zeros(len(pairing.side), bool)
        for column in columns.values():
            has_values[column.trials] = True
        blank = pairing.kept & (self._unscored | ~has_values)
        blanks = pairing.per_task(blank)
        tasks_with_values = int(np.count_nonzero(pairing.per_task(has_values).any(axis=0)))
        by_description = Counter((m.path, m.name, m.description, m.repeat) for m in columns)
        by_name = Counter((m.path, m.name, m.repeat) for m in columns)
        unpaired = defaultdict[str, Flags](lambda: np.zeros(len(pairing.side), bool))
        for measure, column in columns.items():
            # What every other task was judged on is taken to be missing from a task with no verdict at all.
            everywhere = len(column.trials) >= tasks_with_values == len(np.unique(pairing.task[column.trials]))
            sample = self._sample(measure, UNIT, column, blank, blanks, everywhere=everywhere)
            used = sample.trials if sample.paired.any() else sample.trials[:0]
            valued = column.trials[~np.isnan(column.values)]
            if len(used) < len(valued):
                reason = UNSHARED_MEASURE
                if by_description[measure.path, measure.name, measure.description, measure.repeat] > 1:
                    reason = OTHER_MODELS
                elif by_name[measure.path, measure.name, measure.repeat] > 1:
                    reason = OTHER_DESCRIPTION
                unpaired[reason][np.setdiff1d(valued, used)] = True
            if sample.sums.size:
                yield sample
        for reason, which in unpaired.items():
            pairing.report(which, reason)

    def _columns(self, kind: str) -> dict[Measure, Column]:
        pairing = self._pairing
        parts = defaultdict[Measure, list[Column]](list)
        for side, scores in enumerate(self._scores):
            trials = np.flatnonzero(pairing.kept & (pairing.side == side))
            for measure, column in scores.columns(pairing.position[trials], kind).items():
                parts[measure].append(Column(trials[column.trials], column.values))
        return {measure: Column(*map(np.concatenate, zip(*own, strict=True))) for measure, own in parts.items()}

    def _sample(
        self,
        measure: Measure,
        scale: tuple[float, float],
        column: Column,
        blank: Flags,
        blanks: Integers,
        *,
        everywhere: bool,
    ) -> Sample:
        """A `blank` trial counts as missing wherever it has no value. `blanks` counts them by side and task."""
        pairing = self._pairing
        side, task = pairing.side[column.trials], pairing.task[column.trials]
        tasks, task = (np.arange(pairing.task_count), task) if everywhere else np.unique(task, return_inverse=True)
        shape = (len(pairing.sides), len(tasks))
        slots, valued = side * len(tasks) + task, ~np.isnan(column.values)

        def total(which: Flags, weights: Floats | None = None) -> Integers:
            return np.bincount(slots[which], weights, shape[0] * shape[1]).reshape(shape)

        judged, sums = total(valued), total(valued, column.values[valued]).astype(float)
        missing = blanks[:, tasks] + total(~blank[column.trials]) - judged
        shared = (judged + missing).min(axis=0) > 0
        used = valued & shared[task]
        values = column.values[used]
        scale = (float(values.min(initial=scale[0])), float(values.max(initial=scale[1])))
        by_task = (sums[:, shared], judged[:, shared], missing[:, shared])
        return Sample(
            measure, scale, *by_task, column.trials[used], side[used], (shared.cumsum() - 1)[task[used]], values
        )
