"""Compares stored cells. A cell is given by its name, or by a prefix that only it has."""

from collections.abc import Sequence

from ..report import comparison
from ..report.comparison import Comparison, Question, Standings
from ..report.tables import Tables
from ..store.folder import Store

BY_REWARD = Question()


def compare(store: Store, a: str, b: str, question: Question = BY_REWARD) -> Comparison:
    with Tables(store) as tables:
        return comparison.compare(tables, a, b, question)


def rank(store: Store, cells: Sequence[str], question: Question = BY_REWARD) -> Standings:
    with Tables(store) as tables:
        return comparison.compare_many(tables, cells, question)
