"""How scores are spread over their scale."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from .arrays import Floats

_BINS = 11


class Histogram(NamedTuple):
    low: float
    high: float
    counts: list[int]


def histogram(parts: Iterable[Floats], scale: tuple[float, float]) -> Histogram:
    """Goes through the parts twice. Bins are centred on even steps of the scale, so its two ends have a bar each."""
    low, high = map(float, scale)
    for scores in parts:
        low, high = float(np.nanmin(scores, initial=low)), float(np.nanmax(scores, initial=high))
    counts = np.zeros(_BINS, np.int64)
    for scores in parts:
        shares = (scores[~np.isnan(scores)] - low) / (high - low or 1)
        counts += np.bincount(np.rint(shares * (_BINS - 1)).astype(int), minlength=_BINS)
    return Histogram(low, high, counts.tolist())
