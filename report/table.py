"""A stored run as arrays, with an item for each trial. A trial is known by its position in them."""

from contextlib import ExitStack
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ..formats.errors import InputError, suggest
from ..store.columns import OUTCOME, STATUSES, TRIAL, VALUE, key
from ..store.folder import Store
from ..store.records import JudgeApplied, Trial
from ..store.run import StoredRun
from .cells import Cell, Groups, SetUp, adopt_broken, could_hold, match_cell, name_cells
from .scores import Integers, Scores, groups, starts, unpack


class RunTable:
    """The run as it stood when the table was made. `run` must stay open for as long as this is used."""

    def __init__(self, name: str, run: StoredRun) -> None:
        self.name = name
        self.run = run
        self.judges = run.judges()
        facts, values = run.packed_trials()
        self.facts = unpack(facts, TRIAL)
        self._scores: dict[str | None, Scores] = {None: self._as_scores(self.facts, values)}
        self._namesakes: dict[int, int] = {}
        self.task_key: Integers = self.facts["task"].copy()
        self.cells = name_cells(name, self._groups())
        self.task: Integers = np.unique(self.task_key, return_inverse=True)[1]
        self._cell = np.zeros(len(self.facts), np.int64)
        for number, cell in enumerate(self.cells):
            self._cell[cell.trials] = number

    def scores(self, judge: str | None = None) -> Scores:
        """A HEMRA judge's, or else those of the tasks' own verifiers."""
        if judge not in self._scores:
            assert judge is not None
            self._scores[judge] = self._judged(self.judges[judge])
        return self._scores[judge]

    def judges_of(self, cell: Cell) -> list[JudgeApplied]:
        return [judge for judge in self.judges.values() if judge.covers(cell.dataset)]

    def cell_of(self, position: int) -> Cell:
        return self.cells[int(self._cell[position])]

    def trial(self, position: int) -> Trial:
        return self.run.record(int(self.facts["at"][position]), Trial)

    def task_name(self, position: int) -> str:
        return self.trial(self._namesakes.get(position, position)).task

    def position_of(self, trial_id: str) -> int:
        found = np.flatnonzero(self.facts["id"] == key(trial_id))
        if not len(found):
            raise InputError(f"{self.name}: no trial has the id {trial_id!r}; it may have been run again since")
        return int(found[0])

    def _groups(self) -> Groups:
        found: Groups = {}
        for _, positions in groups(self.facts["setup"]):
            first = self.trial(positions[0])
            found[first.dataset, SetUp(first.agent, first.model, first.setup)] = positions
        # A trial that broke early knows its task only by the name of the task's folder.
        for broken, whole in adopt_broken(found):
            by_short_name = dict(zip(self.facts["short_task"][whole].tolist(), whole.tolist(), strict=True))
            for position in broken.tolist():
                self._namesakes[position] = by_short_name.get(int(self.task_key[position]), position)
                self.task_key[position] = self.task_key[self._namesakes[position]]
        return found

    def _judged(self, judge: JudgeApplied) -> Scores:
        packed, values = self.run.packed_judgments(judge)
        pending = np.zeros(1, unpack(b"", OUTCOME).dtype)
        pending["status"], pending["score"] = STATUSES.index("pending"), np.nan
        judgments = np.concatenate([unpack(packed, OUTCOME), pending])
        # Numbering the ids of both lists together lines each trial up with its judgment, or with the last row.
        ids, numbers = np.unique(np.concatenate([self.facts["id"], judgments["id"]]), return_inverse=True)
        row_of = np.full(len(ids), -1)
        row_of[numbers[len(self.facts) :]] = np.arange(len(judgments))
        return self._as_scores(judgments, values, row_of[numbers[: len(self.facts)]])

    def _as_scores(self, facts: NDArray[Any], packed: bytes, rows: Integers | slice = slice(None)) -> Scores:
        values = unpack(packed, VALUE)
        counts = facts["values"].astype(np.int64)
        return Scores(
            status=facts["status"][rows].astype(np.int64),
            cause=facts["cause"][rows],
            at=facts["at"][rows],
            score=facts["score"][rows],
            first_value=starts(counts)[rows],
            value_count=counts[rows],
            value_measure=values["measure"],
            value=values["value"],
            measures=self.run.measures(),
        )


class Tables:
    """The runs of a store, each loaded when it is first asked for."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._tables: dict[str, RunTable] = {}
        self._open = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._open.close()

    def __getitem__(self, name: str) -> RunTable:
        if name not in self._tables:
            self._tables[name] = RunTable(name, self._open.enter_context(self.store.open(name)))
        return self._tables[name]

    def cells(self) -> list[Cell]:
        return [cell for name in self.store.names() for cell in self[name].cells]

    def find_cell(self, wanted: str) -> Cell:
        wanted = wanted.rstrip("/")
        near = [cell for name in self.store.names() if could_hold(name, wanted) for cell in self[name].cells]
        if cell := match_cell(near, wanted):
            return cell
        known = [cell.name for cell in near or self.cells()]
        fix = suggest(wanted, known) if known else "start a run with `hemra run JOB_DIR`, or check --store"
        raise InputError(f"{self.store.root}: no cell is called {wanted!r}; {fix}")
