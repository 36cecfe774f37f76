"""The values of one measure in paired cells, gathered by side and task."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..store.columns import Measure
from .pairing import OTHER_MODELS, Pairing
from .scores import Column, Flags, Floats, Integers, Scores
from .statistics import TIE, Estimate, across_attempts, across_tasks

OTHER_DESCRIPTION = "a criterion is described differently"
UNSHARED_MEASURE = "a criterion or dimension was not scored in every cell"

UNIT = (0.0, 1.0)

# With more tasks than this, a search between the extremes finds nothing that the best guess does not.
_FINE_TASKS = 1000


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
            return across_tasks(self.means(a), self.means(b), self.width)
        if len(tasks) == 1:
            return across_attempts(self._attempts(a, tasks[0]), self._attempts(b, tasks[0]), self.width)
        return None

    def filled(self, a: int, b: int) -> list[Estimate]:
        """With every missing score made up, so tasks that one side lost altogether count too. The first is the
        worst for B and the last the best. An extreme also widens the interval, so the ones between, where the
        missing tasks agree with each other, can be the more significant."""
        low, high = self.scale
        if self.sums.shape[1] == 1:
            steps = np.linspace(low, high, 5)
            return [
                across_attempts(self._attempts(a, 0, for_a), self._attempts(b, 0, for_b), self.width)
                for for_a in steps[::-1]
                for for_b in steps
            ]
        totals = self.judged + self.missing
        least, room = (self.sums + low * self.missing) / totals, (high - low) * self.missing / totals
        worst, reach = least[b] - least[a] - room[a], room[a] + room[b]

        def towards(difference: float) -> tuple[Floats, Floats]:
            share = np.divide(np.clip(difference - worst, 0, reach), reach, out=np.zeros(len(reach)), where=reach > 0)
            return least[a] + room[a] * (1 - share), least[b] + room[b] * share

        targets = np.linspace(-self.width, self.width, 21 if len(reach) <= _FINE_TASKS else 2).tolist()
        whole = worst[reach == 0] / self.width
        if abs(whole.sum()) > TIE:  # The value that, added to the others, gives the largest t.
            targets.insert(1, float((whole**2).sum() / whole.sum()) * self.width)
        return [across_tasks(*towards(target), self.width) for target in targets]

    @property
    def width(self) -> float:
        return self.scale[1] - self.scale[0] or 1.0

    def _attempts(self, side: int, task: int, fill: float | None = None) -> Floats:
        known = np.compress((self.side == side) & (self.task == task), self.values)
        return known if fill is None else np.append(known, np.full(self.missing[side, task], fill))


class Sampler:
    """Draws samples from the trials that a pairing kept."""

    def __init__(self, pairing: Pairing, scores: list[Scores]) -> None:
        self._pairing = pairing
        self._scores = scores
        self._totals = pairing.per_task(pairing.kept)
        self._unscored = ~pairing.join([own.is_scored for own in scores])

    def overall(self, name: str, scale: tuple[float, float]) -> Sample | None:
        """None where the rubric gives no overall score."""
        pairing = self._pairing
        values = pairing.join([own.score for own in self._scores])
        trials = np.flatnonzero(pairing.kept & ~np.isnan(values))
        if not len(trials):
            return None
        column = Column(trials, values[trials])
        return self._sample(Measure("score", name), scale, column, None, None, everywhere=True)

    def each(self, kind: str) -> Iterator[Sample]:
        """A sample for each criterion or dimension that has, or should have had, a value on every side."""
        pairing = self._pairing
        columns = self._columns(kind)
        has_values = np.zeros(len(pairing.side), bool)
        for column in columns.values():
            has_values[column.trials] = True
        blanks = pairing.per_task(pairing.kept & (self._unscored | ~has_values))
        tasks_with_values = int(np.count_nonzero(pairing.per_task(has_values).any(axis=0)))
        by_description = Counter((m.path, m.name, m.description, m.repeat) for m in columns)
        by_name = self._namesakes(columns)
        unpaired = defaultdict[str, Flags](lambda: np.zeros(len(pairing.side), bool))
        for measure, column in columns.items():
            # What every other task was judged on is taken to be missing from a task with no verdict at all.
            everywhere = len(column.trials) >= tasks_with_values == len(np.unique(pairing.task[column.trials]))
            namesakes = by_name.get((measure.path, measure.name, measure.repeat))
            sample = self._sample(measure, UNIT, column, namesakes, blanks, everywhere=everywhere)
            used = sample.trials if sample.paired.any() else sample.trials[:0]
            valued = column.trials[~np.isnan(column.values)]
            if len(used) < len(valued):
                reason = UNSHARED_MEASURE
                if by_description[measure.path, measure.name, measure.description, measure.repeat] > 1:
                    reason = OTHER_MODELS
                elif namesakes is not None:
                    reason = OTHER_DESCRIPTION
                unpaired[reason][np.setdiff1d(valued, used)] = True
            if sample.sums.size:
                yield sample
        for reason, which in unpaired.items():
            pairing.report(which, reason)

    def _namesakes(self, columns: dict[Measure, Column]) -> dict[tuple[str, str, int], Integers]:
        """For each name that several measures share: the trials with a value for any of them, by side and task."""
        by_name = defaultdict[tuple[str, str, int], list[Column]](list)
        for measure, column in columns.items():
            by_name[measure.path, measure.name, measure.repeat].append(column)
        counts = {}
        for name, own in by_name.items():
            if len(own) > 1:
                valued = np.zeros(len(self._pairing.side), bool)
                valued[np.concatenate([column.trials[~np.isnan(column.values)] for column in own])] = True
                counts[name] = self._pairing.per_task(valued)
        return counts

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
        namesakes: Integers | None,
        blanks: Integers | None,
        *,
        everywhere: bool,
    ) -> Sample:
        """In the measure's tasks, a trial with no value for it or for a namesake is missing. But a side that never
        mentions the measure has another rubric, and misses only its `blanks`: the trials that were not judged."""
        pairing = self._pairing
        side, task = pairing.side[column.trials], pairing.task[column.trials]
        tasks, task = (np.arange(pairing.task_count), task) if everywhere else np.unique(task, return_inverse=True)
        shape = (len(pairing.sides), len(tasks))
        slots, valued = side * len(tasks) + task, ~np.isnan(column.values)

        def total(which: Flags, weights: Floats | None = None) -> Integers:
            return np.bincount(slots[which], weights, shape[0] * shape[1]).reshape(shape)

        judged, sums = total(valued), total(valued, column.values[valued]).astype(float)
        answered = judged if namesakes is None else namesakes[:, tasks]
        missing = np.maximum(self._totals[:, tasks] - answered, total(~valued))
        if blanks is not None:
            silent = np.bincount(side, minlength=shape[0]) == 0
            missing[silent] = np.minimum(missing, blanks[:, tasks])[silent]
        shared = (judged + missing).min(axis=0) > 0
        used = valued & shared[task]
        values = column.values[used]
        scale = (float(values.min(initial=scale[0])), float(values.max(initial=scale[1])))
        by_task = (sums[:, shared], judged[:, shared], missing[:, shared])
        return Sample(
            measure, scale, *by_task, column.trials[used], side[used], (shared.cumsum() - 1)[task[used]], values
        )
