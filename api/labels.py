"""Imports and exports people's labels, and measures a judge against them."""

import time
from collections import defaultdict
from itertools import islice
from pathlib import Path

from msgspec import Struct

from ..formats.errors import InputError, suggest
from ..formats.label_file import LabelRow, read_label_file
from ..report import calibration, correction
from ..report.calibration import Calibration
from ..report.correction import Correction
from ..report.labelled import by_label_name, judged_runs, latest_labels
from ..report.table import RunTable
from ..report.tables import Tables
from ..report.text import spreadsheet_cell
from ..store.folder import Store
from ..store.labels import OVERALL, Label, Labelled
from ..store.run import TrialRow

_PROBLEMS_SHOWN = 10
# Finding the nearest name is slow.
_SUGGESTED_FROM = 3000

_Trials = dict[str, list[tuple[RunTable, TrialRow]]]


class Imported(Struct):
    labels: int
    blank: int
    """Rows with no value, which were passed over."""


class LabelExport(Struct):
    run: str
    trial: str
    criterion: str
    value: float
    source: str
    id: str


def calibrate(store: Store, judge: str) -> Calibration:
    with Tables(store) as tables:
        runs = judged_runs(tables, judge)
        return calibration.calibrate(runs, store.labels.read(), judge, calibration.newest_version(runs, judge))


def compare_calibrated(store: Store, a: str, b: str, judge: str, allow_changed_tasks: bool = False) -> Correction:
    with Tables(store) as tables:
        return correction.correct(tables, a, b, judge, allow_changed_tasks)


def import_labels(store: Store, path: Path, judge: str) -> Imported:
    """All of the file, or else none of it."""
    rows = read_label_file(path)
    filled = [row for row in rows if row.text]
    labels: dict[tuple[str, str], tuple[Label, int]] = {}
    problems: list[str] = []
    with Tables(store) as tables:
        trials: _Trials = defaultdict(list)
        for table in judged_runs(tables, judge):
            for trial in table.run.trials():
                for name in {trial.id, trial.name, str(spreadsheet_cell(trial.name))}:
                    trials[name].append((table, trial))
        for row in filled:
            try:
                label = _label(row, trials, judge)
                first, number = labels.setdefault((label.trial, label.criterion), (label, row.number))
                if first != label:
                    raise InputError(f"row {number} gives the same trial and criterion another value; keep one")
            except InputError as error:
                problems.append(f"{path}: row {row.number}: {error}")
                if len(problems) == _PROBLEMS_SHOWN:
                    break
    if problems or not labels:
        raise InputError("\n".join([*(problems or [f"{path}: no row has a value"]), "Nothing was imported."]))
    store.labels.add(Labelled(at=time.time(), judge=judge, labels=[label for label, _ in labels.values()]))
    return Imported(len(labels), len(rows) - len(filled))


def export_labels(store: Store, judge: str) -> list[LabelExport]:
    """The latest label for each trial and criterion."""
    exported: dict[tuple[str, str], LabelExport] = {}
    labels = latest_labels(store.labels.read(), judge)
    with Tables(store) as tables:
        for table in judged_runs(tables, judge):
            for which, (label, event) in labels.items():
                if row := table.run.trial_with_id(label.trial):
                    source = "drawn" if event.draw else "imported"
                    own = LabelExport(table.name, row.name, label.criterion, label.value, source, row.id)
                    exported.setdefault(which, own)
    return list(exported.values())


def _label(row: LabelRow, trials: _Trials, judge: str) -> Label:
    if row.value is None:
        raise InputError(f"value {row.text[:40]!r} is not a number from 0 to 1")
    named = [(t, own) for t, own in trials.get(row.trial, ()) if row.run in ("", t.name, spreadsheet_cell(t.name))]
    # A spreadsheet can take an id for a number and spoil it, so it only ever chooses between namesakes.
    matches = [(table, trial) for table, trial in named if trial.id == row.id] or named
    if not matches:
        where = f"the run {row.run!r}" if row.run else f"the runs that {judge} has judged"
        names = {trial.name for own in islice(trials.values(), _SUGGESTED_FROM) for _, trial in own}
        fix = "check the run" if row.trial in trials else suggest(row.trial, names)
        raise InputError(f"no trial is called {row.trial[:80]!r} in {where}; {fix}")
    if len({trial.id for _, trial in matches}) > 1:
        places = ", ".join(f"{table.name} (id {trial.id})" for table, trial in matches[:4])
        raise InputError(f"{row.trial!r} is in {places}; add a column called run, or give the id as the trial")
    table, trial = matches[0]
    applied = table.judges[judge]
    judged = [by_label_name(one.criteria) for one in table.run.versions(judge, trial.id)]
    # The bare name of criteria that share it would match no verdict.
    unjudged = {scale.name for scale in applied.scales} - {one.name for own in judged for one in own.values()}
    known = {OVERALL, *unjudged, *(name for own in judged for name in own)}
    for name in known:
        if row.criterion in (name, spreadsheet_cell(name)):
            return Label(trial.id, name, row.value, applied.fingerprint)
    raise InputError(f"{judge} has no criterion {row.criterion[:80]!r}; {suggest(row.criterion, known)}")
