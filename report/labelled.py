"""Finds the labels of a judge, and the verdicts that they are about."""

from collections import Counter
from collections.abc import Iterable, Sequence

from ..formats.errors import InputError, suggest
from ..formats.verdicts import CriterionResult
from ..store.labels import Label, LabelEvent, Labelled
from .table import RunTable
from .tables import Tables


def by_label_name(criteria: Sequence[CriterionResult]) -> dict[str, CriterionResult]:
    """A label names its criterion by name alone where it can, so that it outlives edits to the rubric."""
    namesakes = Counter(criterion.name for criterion in criteria)
    return {one.name if namesakes[one.name] == 1 else f"{one.path}/{one.name}": one for one in criteria}


def latest_labels(events: Iterable[LabelEvent], judge: str) -> dict[tuple[str, str], tuple[Label, Labelled]]:
    """By trial and criterion, each with the event that brought it."""
    return {
        (label.trial, label.criterion): (label, event)
        for event in events
        if isinstance(event, Labelled) and event.judge == judge
        for label in event.labels
    }


def judged_runs(tables: Tables, judge: str) -> list[RunTable]:
    runs = [tables[name] for name in tables.store.names()]
    if judged := [table for table in runs if judge in table.judges]:
        return judged
    known = {name for table in runs for name in table.judges}
    fix = suggest(judge, known) if known else f"apply it with `hemra run JOB_DIR --judge {judge}`"
    raise InputError(f"{tables.store.root}: no run has been judged by {judge!r}; {fix}")
