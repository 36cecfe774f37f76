"""The trials that could be judged, counted before a run for what must know them all: a sample, and tasks' material."""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from typing import NamedTuple

import msgspec

from ..actors.admission import TRIALS_AT_ONCE
from ..actors.verifier_reader import GradedFiles
from ..formats.scratch import DiskDict, Scratch, batched
from ..formats.secrets import Redactor
from ..formats.trial_folder import TrialFolder, printable
from ..store.folder import Store
from ..store.records import Trial
from ..store.run import StoredRun, TrialRow
from .planning import Plan
from .run_types import Observer


class Candidate(NamedTuple):
    run: str
    id: str
    name: str
    task: str
    dataset: str
    setup: str
    """With the run and the dataset, it makes the cell."""
    is_to_run: bool = False
    is_errored: bool = False


_COLUMNS = (*Candidate._fields, "name_lot", "task_lot")


class Census:
    """Fills the scratch's table `candidates`, in which a later one replaces an earlier one with its id."""

    def __init__(self, scratch: Scratch) -> None:
        self.scratch = scratch
        scratch.execute(f"CREATE TABLE candidates ({', '.join(_COLUMNS)}, UNIQUE (run, id))")

    def add(self, candidates: Iterable[Candidate]) -> None:
        rows = ((*one, _lot(one.name), _lot(one.task)) for one in candidates)
        self.scratch.execute_for_each(f"REPLACE INTO candidates VALUES ({', '.join('?' * len(_COLUMNS))})", rows)

    def count(self, store: Store, plan: Plan, redactor: Redactor, observer: Observer) -> Plan:
        """Adds the plan's trials. It comes back with those that had to be read, so that none is read twice."""
        read: DiskDict[bytes] = self.scratch.dict()
        with store.open(plan.name) if store.holds(plan.name) else nullcontext() as run:
            if run:
                self.add(_candidate(plan, row) for row in _stored_elsewhere(run, plan))
            self.add(_candidate(plan, trial) for trial in _in_folders(run, plan, redactor, observer, read))
        self.scratch.execute("DELETE FROM candidates WHERE run = ? AND is_errored", plan.name)
        return replace(plan, already_read=read)

    def tasks(self) -> Iterator[str]:
        return (task for (task,) in self.scratch.rows("SELECT DISTINCT task FROM candidates"))


def _stored_elsewhere(run: StoredRun, plan: Plan) -> Iterator[TrialRow]:
    # A trial that is run again keeps its folder and gets a new id, so the stored one may be about to go.
    others = (row for row in run.each_trial() if row.folder not in plan.folders)
    return (row for row in others if not any(job.has_dropped(row.folder) for job in plan.jobs))


def _in_folders(
    run: StoredRun | None, plan: Plan, redactor: Redactor, observer: Observer, read: DiskDict[bytes]
) -> Iterator[TrialRow | Trial]:
    for folders in batched(plan.folders, TRIALS_AT_ONCE):
        observer.stop_if_interrupted()
        rows = run.trials_in(map(printable, folders)) if run else {}
        for folder in folders:
            files = GradedFiles(TrialFolder(folder, redactor))
            if (row := rows.get(printable(folder))) and files.are_as_in(row):
                yield row
            else:
                read[folder] = msgspec.msgpack.encode(trial := files.read())
                yield trial


def _candidate(plan: Plan, trial: TrialRow | Trial) -> Candidate:
    setup, is_errored = repr((trial.agent, trial.model, trial.setup)), trial.status == "errored"
    return Candidate(plan.name, trial.id, trial.name, trial.task, trial.dataset, setup, is_errored=is_errored)


def _lot(name: str) -> bytes:
    """Shuffles names, in the same way on every machine."""
    return hashlib.sha256(name.encode()).digest()
