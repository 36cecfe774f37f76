"""Ranks three cells or more on the tasks that all of them were scored on."""

from collections.abc import Sequence
from itertools import combinations

from msgspec import Struct

from .differences import Contrast, Row, assess
from .samples import Sample
from .statistics import TIE


class Place(Struct):
    rank: int
    cell: str
    mean: float
    judged: int
    total: int
    against_leader: Row | None
    """The leader is its A."""


class Ranking(Struct):
    name: str
    label: str
    tasks: int
    places: list[Place]


def rank(family: Sequence[Sample], cells: Sequence[str]) -> list[Ranking]:
    """The data pick the leader, so the correction covers every pair that could have been shown."""
    samples = [sample for sample in family if sample.paired.any()]
    orders = [_best_first(sample) for sample in samples]
    pairs = list(combinations(range(len(cells)), 2))
    contrasts = [
        Contrast(sample, order[a], order[b]) for sample, order in zip(samples, orders, strict=True) for a, b in pairs
    ]
    tested = assess(contrasts)
    rankings = []
    for number, (sample, order) in enumerate(zip(samples, orders, strict=True)):
        start = number * len(pairs)
        rows = [one.row for one in tested[start : start + len(cells) - 1] if one.row]
        places = [Place(1, cells[order[0]], rows[0].a, rows[0].a_judged, rows[0].a_total, None)]
        for side, row in zip(order[1:], rows, strict=True):
            position = places[-1].rank if abs(row.b - places[-1].mean) < TIE else len(places) + 1
            places.append(Place(position, cells[side], row.b, row.b_judged, row.b_total, row))
        rankings.append(Ranking(sample.measure.name, rows[0].label, rows[0].tasks, places))
    return rankings


def _best_first(sample: Sample) -> list[int]:
    sides = range(len(sample.sums))
    return sorted(sides, key=lambda side: float(sample.means(side).mean()), reverse=not sample.measure.lower_is_better)
