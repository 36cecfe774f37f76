"""Finds the trial and the criterion that each row of a label file is about."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import islice

from ..formats.errors import InputError, suggest
from ..formats.label_file import LabelRow
from ..store.labels import OVERALL, Label
from ..store.run import TrialRow
from .labelled import by_label_name
from .outline import Outline
from .scores import UNIT
from .text import spreadsheet_cell

# Finding the nearest name is slow.
_SUGGESTED_FROM = 3000


class LabelFinder:
    """Names are looked up as a spreadsheet holds them, which is how an export gives them. A trial's verdicts are
    read once if its rows come together."""

    def __init__(self, runs: Sequence[Outline], judge: str, rows: Iterable[LabelRow], stored: Iterable[Label]) -> None:
        self._runs = runs
        self._judge = judge
        self._stored = {(label.trial, spreadsheet_cell(label.criterion)): label for label in stored}
        self._judged = lru_cache(maxsize=16)(self._judged_on)
        names = {outline.name: [OVERALL, *(scale.name for scale in outline.judges[judge].scales)] for outline in runs}
        self._in_rubric = {run: {spreadsheet_cell(name): name for name in own} for run, own in names.items()}
        self._trials = defaultdict[object, list[tuple[Outline, TrialRow]]](list)
        wanted = {name for row in rows for name in (row.trial, row.trial.removeprefix("'"), row.id)}
        for outline in runs:
            for trial in outline.run.trials_called(wanted):
                for name in {trial.id, trial.name, spreadsheet_cell(trial.name)}:
                    self._trials[name].append((outline, trial))

    def label(self, row: LabelRow) -> Label:
        """Raises `InputError`."""
        value, stored = row.value, self._stored.get((row.id or row.trial, spreadsheet_cell(row.criterion)))
        if stored and stored.trial not in self._trials:  # An export holds the labels of trials that have gone.
            trial_id, criterion, fingerprint = stored.trial, stored.criterion, stored.fingerprint
            scale = self._runs[0].judges[self._judge].score_range
        else:
            outline, trial = self._trial(row)
            applied, criterion = outline.judges[self._judge], self._criterion(row, outline, trial.id)
            trial_id, fingerprint, scale = trial.id, applied.fingerprint, applied.score_range
        low, high = scale if criterion == OVERALL else UNIT
        # A stored label may be on the scale of an earlier version.
        if value is None or not (low <= value <= high or (stored and value == stored.value)):
            raise InputError(f"value {row.text[:40]!r} is not a number from {low:g} to {high:g}")
        return Label(trial_id, criterion, value, fingerprint)

    def _trial(self, row: LabelRow) -> tuple[Outline, TrialRow]:
        named = [
            (outline, trial)
            for outline, trial in self._trials.get(row.trial, ())
            if row.run in ("", outline.name, spreadsheet_cell(outline.name))
        ]
        # A spreadsheet can take an id for a number and spoil it, so it only ever chooses between namesakes.
        matches = [(outline, trial) for outline, trial in named if trial.id == row.id] or named
        if not matches:
            where = f"the run {row.run!r}" if row.run else f"the runs that {self._judge} has judged"
            runs = (outline.run for outline in self._runs if row.run in ("", outline.name))
            near = (name for run in runs for name in run.names_near(row.trial))
            names = set(islice(near, _SUGGESTED_FROM))
            fix = suggest(row.trial, names) if names and row.trial not in self._trials else "check the run"
            raise InputError(f"no trial is called {row.trial[:80]!r} in {where}; {fix}")
        if len({trial.id for _, trial in matches}) > 1:
            places = ", ".join(f"{outline.name} (id {trial.id})" for outline, trial in matches[:4])
            raise InputError(f"{row.trial!r} is in {places}; add a column called run, or give the id as the trial")
        return matches[0]

    def _criterion(self, row: LabelRow, outline: Outline, trial: str) -> str:
        judged, in_rubric = self._judged(outline, trial), self._in_rubric[outline.name]
        wanted = spreadsheet_cell(row.criterion)
        if wanted in judged:
            return judged[wanted][0]
        # The bare name of criteria that share it would match no verdict.
        shared = {bare for _, bare in judged.values()}
        if wanted in in_rubric and in_rubric[wanted] not in shared:
            return in_rubric[wanted]
        known = {name for name, _ in judged.values()} | (set(in_rubric.values()) - shared)
        raise InputError(f"{self._judge} has no criterion {row.criterion[:80]!r}; {suggest(row.criterion, known)}")

    def _judged_on(self, outline: Outline, trial: str) -> Mapping[object, tuple[str, str]]:
        """For each criterion that any version judged the trial on: its name in labels, and its bare name."""
        versions = (by_label_name(one.criteria) for one in outline.run.versions(self._judge, trial))
        return {spreadsheet_cell(name): (name, one.name) for own in versions for name, one in own.items()}
