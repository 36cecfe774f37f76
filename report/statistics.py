"""Intervals and tests for a difference b - a. Nothing here knows about trials."""

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import Literal, NamedTuple

import numpy as np

from .scores import Floats

ALPHA = 0.05
# Means of the same scores can differ in their last bits.
TIE = 1e-9

# rewardkit rounds to four places, so differences that are the same can be written a little apart.
_ROUNDING = 1e-3
_Z = NormalDist().inv_cdf(1 - ALPHA / 2)

Method = Literal["paired t", "adjusted t", "Fisher", "Welch t", "PPI++", "none"]


class Estimate(NamedTuple):
    diff: float
    low: float | None = None
    high: float | None = None
    p: float | None = None
    method: Method = "none"


def across_tasks(a: Floats, b: Floats, width: float) -> Estimate:
    """`a` and `b` hold each task's mean, for two tasks or more. `width` is that of the scale."""
    differences = b - a
    tasks, diff = len(differences), float(differences.mean())
    at_the_ends = sum(np.count_nonzero((side == 0) | (side == 1)) for side in (a, b))
    ties = np.count_nonzero(np.abs(differences) < TIE)
    if at_the_ends > tasks or 2 * ties > tasks:
        return _adjusted_t(differences, width, width)
    if (scatter := float(np.ptp(differences))) < _ROUNDING * width:
        return _adjusted_t(differences, max(abs(diff), scatter), width)
    error = _deviation(differences, 1) / math.sqrt(tasks)
    return Estimate(diff, *_t(diff, error, tasks - 1), "paired t")


def across_attempts(a: Floats, b: Floats, width: float) -> Estimate:
    """`a` and `b` hold the attempts at one task, which have no partners."""
    diff = float(b.mean() - a.mean())
    levels = set(a.tolist()) | set(b.tolist())
    if len(a) == len(b) == 1:
        return Estimate(diff)
    if len(levels) <= 2:
        top = max(levels)
        step = top - min(levels) or width
        counts = (int(np.count_nonzero(a == top)), len(a), int(np.count_nonzero(b == top)), len(b))
        low, high = _newcombe(*counts)
        return Estimate(diff, low * step, high * step, _fisher(*counts), "Fisher")
    if min(len(a), len(b)) == 1:
        return Estimate(diff)
    of_a, of_b = (_deviation(side, 1) / math.sqrt(len(side)) for side in (a, b))
    error = math.hypot(of_a, of_b)
    freedom = 1 / ((of_a / error) ** 4 / (len(a) - 1) + (of_b / error) ** 4 / (len(b) - 1))
    return Estimate(diff, *_t(diff, error, freedom), "Welch t")


def prediction_powered(labels: Floats, judged: Floats, unlabelled: Floats, width: float) -> tuple[Estimate, float]:
    """PPI++ (arXiv 2311.01453) for a mean difference, and the weight that it gives the judge. `labels` and `judged`
    are differences on the same tasks, and `unlabelled` the judge's on the rest.

    The paper's interval runs narrow on few labels, so this one uses t, charges a degree of freedom for the weight,
    and adds two tasks on which the judge was wholly wrong where errors have been too rare to measure."""
    labelled, rest = len(labels), len(unlabelled)
    spread = float(np.var(np.append(judged, unlabelled), ddof=1))
    weight = mean = imputing = 0.0
    if rest > 1 and spread > TIE:
        together = float(np.mean((labels - labels.mean()) * (judged - judged.mean())))
        weight = min(1.0, max(0.0, together / ((1 + labelled / rest) * spread)))
        mean, imputing = float(unlabelled.mean()), weight**2 * float(unlabelled.var(ddof=1)) / rest
    errors = labels - weight * judged
    diff, squares = weight * mean + float(errors.mean()), labelled * float(errors.var())
    if any(2 * np.unique(own.round(3), return_counts=True)[1].max() > labelled for own in (labels, labels - judged)):
        squares += 2 * width**2
    error = math.sqrt(imputing + squares / (labelled * (labelled - 2)))
    low, high, p = _t(diff, max(error, TIE), labelled - 2)
    diff, low, high = np.clip((diff, low, high), -width, width).tolist()
    return Estimate(diff, low, high, p, "PPI++"), weight


def holm(ps: Sequence[float | None]) -> list[float | None]:
    """Holm's step-down correction. What was not tested is no part of the family."""
    tested = sorted((p, position) for position, p in enumerate(ps) if p is not None)
    adjusted: list[float | None] = [None] * len(ps)
    highest = 0.0
    for rank, (p, position) in enumerate(tested):
        adjusted[position] = highest = max(highest, min(1.0, p * (len(tested) - rank)))
    return adjusted


def _adjusted_t(differences: Floats, step: float, width: float) -> Estimate:
    """Bonett and Price's interval for paired proportions, with t in place of z. It adds one task won and one
    lost, by `step` each, because a few tasks that happen to agree say little about the spread."""
    padded = np.append(differences, (step, -step))
    low, high, p = _t(float(padded.mean()), _deviation(padded, 0) / math.sqrt(len(padded)), len(differences) - 1)
    return Estimate(float(differences.mean()), max(low, -width), min(high, width), p, "adjusted t")


def _deviation(values: Floats, ddof: int) -> float:
    """A reward can be any finite number, so its square need not be one."""
    size = float(np.abs(values).max()) or 1.0
    return size * float((values / size).std(ddof=ddof))


def _t(centre: float, error: float, freedom: float) -> tuple[float, float, float]:
    from scipy import special  # Slow to import, and a run with one cell tests nothing.

    margin = error * float(special.stdtrit(freedom, 1 - ALPHA / 2))
    return centre - margin, centre + margin, 2 * float(special.stdtr(freedom, -abs(centre) / error))


def _fisher(passed_a: int, of_a: int, passed_b: int, of_b: int) -> float:
    """The chance of every table with these margins that is no likelier than this one."""
    passed = passed_a + passed_b
    least = max(0, passed - of_b)
    in_a = np.arange(least, min(passed, of_a) + 1)
    cells = np.array([in_a, of_a - in_a, passed - in_a, of_b - passed + in_a])
    logs = -np.vectorize(math.lgamma)(cells + 1).sum(axis=0)
    chances = np.exp(logs - logs.max())
    return float(chances[chances <= chances[passed_a - least] * (1 + 1e-7)].sum() / chances.sum())


def _newcombe(passed_a: int, of_a: int, passed_b: int, of_b: int) -> tuple[float, float]:
    """Newcombe's interval for a difference of two rates, from the Wilson interval of each."""
    a, b = passed_a / of_a, passed_b / of_b
    (a_low, a_high), (b_low, b_high) = wilson(a, of_a), wilson(b, of_b)
    return b - a - math.hypot(b - b_low, a_high - a), b - a + math.hypot(b_high - b, a - a_low)


def wilson(rate: float, count: int) -> tuple[float, float]:
    """With the continuity correction, which keeps the interval about as cautious as Fisher's test."""

    def end(sign: int) -> float:
        moved = rate + sign / (2 * count)
        if not 0 < moved < 1:
            return rate
        margin = _Z * math.sqrt(moved * (1 - moved) * count + _Z**2 / 4)
        return (moved * count + _Z**2 / 2 + sign * margin) / (count + _Z**2)

    return end(-1), end(1)
