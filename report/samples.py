"""Makes a family of the trials that the parts of a pairing kept."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..store.columns import Measure, key
from ..store.records import Trial
from .arrays import Flags, Integers, counts, starts, sums
from .family import Family, Slots
from .outline import Cell
from .pairing import OTHER_MODELS, Omissions, Pairing
from .scores import Entries, Measures
from .sheets import Sheet, Values, gather, name_numbers
from .spool import Spool

OTHER_DESCRIPTION = "a criterion is described differently"
UNSHARED_MEASURE = "a criterion or dimension was not scored in every cell"

UNIT = (0.0, 1.0)


class _Census(NamedTuple):
    """What no single part can know of each measure."""

    mentions: Flags
    """By side."""
    has_pairs: Flags
    everywhere: Integers
    """Those that every task with a verdict was judged on."""


class Sampler:
    """For the overall score, the dimensions or the criteria, by one kind of judge."""

    def __init__(self, cells: Sequence[Cell], judge: str | None, kind: str) -> None:
        self._cells = cells
        self._judge = judge
        self._kind = kind
        self._sheets = Spool[Sheet]()
        self._measures: dict[int, Measure] = {}
        self._ranks: dict[int, tuple[int, int]] = {}
        """For each measure: the first side that has it, and its number in that side's run."""
        self.omissions = Omissions()

    def add(self, pairing: Pairing) -> None:
        measures, entries = self._overall(pairing) if self._kind == "score" else self._each(pairing)
        self._measures |= measures
        self._sheets.append(gather(pairing, self._judge, measures, entries))

    def family(self, scale: tuple[float, float] = UNIT) -> Family | None:
        """The measures that have, or should have had, a value on every side. Criteria keep the rubric's order, but
        with those of a single task last."""
        if not self._measures:
            return None
        known = Measures({one: self._measures[one] for one in sorted(self._measures, key=self._ranks.__getitem__)})
        census, reasons, spool = self._census(known), _reasons(known.items), Spool[Slots]()
        low, high = (np.full(len(known.items), end, float) for end in scale)
        sizes, paired = np.zeros((2, len(known.items)), np.int64)
        judged, missing = np.zeros((2, *census.mentions.shape), np.int64)
        totals = np.zeros(census.mentions.shape)
        for sheet in self._sheets:
            measure = known.numbers(sheet.keys)[sheet.measure]
            slots, is_shared = _shared_slots(sheet, measure, census)
            spool.append(slots)
            sizes += slots.size
            paired += slots.paired_size
            for side, means in enumerate(slots.sums / np.maximum(slots.judged, 1)):
                totals[side] += sums(means[slots.paired], slots.paired_size)
                judged[side] += counts(slots.judged[side], slots.size)
                missing[side] += counts(slots.missing[side], slots.size)
            value, slot = sheet.values.value, sheet.values.slot
            outside = np.flatnonzero(((value < scale[0]) | (value > scale[1])) & is_shared[slot])
            np.minimum.at(low, measure[slot[outside]], value[outside])
            np.maximum.at(high, measure[slot[outside]], value[outside])
            if self._kind != "score":
                unused = sheet.values.taken(~(is_shared & census.has_pairs[measure])[slot])
                for reason, applies in reasons.items():
                    self._count(reason, unused.taken(applies[measure[unused.slot]]))
        order = np.flatnonzero(sizes)
        if self._kind == "criterion":
            order = order[np.argsort(sizes[order] == 1, kind="stable")]
        columns = (known.keys, low, high, sizes, paired, totals / np.maximum(paired, 1), judged, missing)
        measures = [known.items[number] for number in order.tolist()]
        return Family._make((measures, *(own[..., order] for own in columns), spool, order)) if measures else None

    def _overall(self, pairing: Pairing) -> tuple[dict[int, Measure], Entries]:
        values, measure = pairing.outcome(self._judge, "score"), Measure("score", self._judge or "reward")
        trials = np.flatnonzero(pairing.kept & ~np.isnan(values))
        self._ranks[key(measure)] = (0, 0)
        entries = Entries(trials, np.zeros(len(trials), np.int64), values[trials])
        return {key(measure): measure} if len(trials) else {}, entries

    def _each(self, pairing: Pairing) -> tuple[dict[int, Measure], Entries]:
        measures, numbers, sides = dict[int, Measure](), dict[int, int](), []
        for side, table in enumerate(pairing.sides):
            trials, scores = np.flatnonzero(pairing.kept & (pairing.side == side)), table.scores(self._judge)
            own, known = scores.entries(pairing.position[trials], self._kind), scores.measures()
            present, renumbered = own.present(), np.zeros(len(known.items), np.int64)
            keys = known.keys[present].tolist()
            for one, number in zip(keys, present.tolist(), strict=True):
                measures[one] = known.items[number]
                self._ranks[one] = min(self._ranks.get(one, (side, number)), (side, number))
            renumbered[present] = [numbers.setdefault(one, len(numbers)) for one in keys]
            sides.append((trials[own.trial], renumbered[own.measure], own.value))
        return measures, Entries(*map(np.concatenate, zip(*sides, strict=True)))

    def _census(self, known: Measures) -> _Census:
        mentions = np.zeros((len(self._cells), len(known.items)), bool)
        has_pairs, tasks, with_verdict = np.zeros(len(known.items), bool), np.zeros(len(known.items), np.int64), 0
        for sheet in self._sheets:
            numbers = known.numbers(sheet.keys)
            mentions[:, numbers] |= sheet.mentions
            has_pairs[numbers[sheet.measure[sheet.judged.all(axis=0)]]] = True
            tasks[numbers] += np.bincount(sheet.measure, minlength=len(numbers))
            with_verdict += int(sheet.has_verdict.sum())
        return _Census(mentions, has_pairs, np.flatnonzero(tasks == with_verdict))

    def _count(self, reason: str, values: Values) -> None:
        """The trials that these values belong to."""

        def task_name(place: int) -> str:
            return self._cells[int(values.side[place])].outline.run.record(int(values.at[place]), Trial).task

        firsts = np.unique(values.at * len(self._cells) + values.side, return_index=True)[1]
        self.omissions.count(reason, np.sort(firsts), task_name)


def _shared_slots(sheet: Sheet, measure: Integers, census: _Census) -> tuple[Slots, Flags]:
    """The slots in which every side has a value or misses one, and which of the sheet's are among them."""
    # A side that never mentions a measure has another rubric, and misses only the trials that were not judged.
    blanks = sheet.blanks[:, sheet.task]
    missing = np.where(census.mentions[:, measure], sheet.missing, np.minimum(sheet.missing, blanks))
    is_shared = (sheet.judged + missing).min(axis=0) > 0
    # What every other task was judged on is taken to be missing from a task with no verdict at all.
    lost = np.flatnonzero(~sheet.has_verdict & sheet.blanks.all(axis=0))
    added_task = np.tile(lost, len(census.everywhere))
    added = np.zeros((len(missing), len(added_task)), np.int64)
    measure = np.concatenate([measure, np.repeat(census.everywhere, len(lost))])
    chosen = np.flatnonzero(np.concatenate([is_shared, np.ones(len(added_task), bool)]))
    chosen = chosen[np.argsort(measure[chosen], kind="stable")]
    renumbered = np.zeros(len(measure), np.int64)
    renumbered[chosen] = np.arange(len(chosen))
    judged, values = np.hstack([sheet.judged, added]).take(chosen, 1), sheet.values.taken(is_shared[sheet.values.slot])
    sizes, paired = np.bincount(measure[chosen], minlength=len(census.has_pairs)), judged.min(axis=0) > 0
    slots = Slots(
        first=starts(sizes),
        size=sizes,
        paired_size=counts(paired, sizes),
        task_key=sheet.task_keys[np.concatenate([sheet.task, added_task])[chosen]],
        paired=paired,
        sums=np.hstack([sheet.sums, added]).take(chosen, 1),
        judged=judged,
        missing=np.hstack([missing, sheet.blanks[:, added_task]]).take(chosen, 1),
        values=values._replace(slot=renumbered[values.slot]),
    )
    return slots, is_shared


def _reasons(measures: Sequence[Measure]) -> dict[str, Flags]:
    """Why each measure's values would not pair."""
    described = Counter((m.path, m.name, m.description, m.repeat) for m in measures)
    has_twin = np.array([described[m.path, m.name, m.description, m.repeat] > 1 for m in measures])
    name = name_numbers(measures)
    has_namesake = np.bincount(name)[name] > 1
    return {OTHER_MODELS: has_twin, OTHER_DESCRIPTION: has_namesake & ~has_twin, UNSHARED_MEASURE: ~has_namesake}
