"""Chooses the few trials that `--limit` and `--task` ask for. The choice depends on names alone, so it is the same
on every machine, and a larger limit takes in a smaller one."""

import sys
from collections.abc import Collection, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

from ..actors.launch import Launch
from ..formats.errors import InputError, suggest
from ..formats.harbor_task import task_name
from ..formats.launched import PlannedTrial
from ..sandbox.interface import Note
from .census import Candidate, Census
from .planning import Plan

_ALL = "SELECT run, id FROM candidates"
# One attempt at each task before a second at any, and the tasks that most cells share before the others.
_FIRST_OF_EACH_CELL = """
    WITH drawn AS (
        SELECT dataset, task, row_number() OVER (
            PARTITION BY dataset ORDER BY count(DISTINCT json_array(run, setup)) DESC, task_lot
        ) AS place
        FROM candidates GROUP BY dataset, task
    ), attempts AS (
        SELECT run, id, dataset, setup, place, row_number() OVER (
            PARTITION BY run, dataset, setup, task ORDER BY is_to_run, name_lot, candidates.rowid
        ) AS attempt
        FROM candidates CROSS JOIN (SELECT * FROM drawn WHERE place <= ?1) USING (dataset, task)
    ), turns AS (
        SELECT run, id, row_number() OVER (PARTITION BY run, dataset, setup ORDER BY attempt, place) AS turn
        FROM attempts
    )
    SELECT run, id FROM turns WHERE turn <= ?1"""


class Sampling:
    def __init__(self, census: Census, limit: int | None, globs: Sequence[str], note: Note) -> None:
        self._census = census
        self._scratch = census.scratch
        self._limit = limit
        self._globs = globs
        self._note = note

    def of_finished(self, plans: list[Plan]) -> list[Plan]:
        """Their trials are in the census."""
        self._choose()
        return [replace(plan, only=self._chosen_in(plan)) for plan in plans]

    def of_launch(self, plan: Plan, launch: Launch) -> Plan:
        """Only Harbor knows which trials there are to be, so the choice waits for its plan."""

        def choose(planned: Sequence[PlannedTrial]) -> set[str]:
            name_of = cache(lambda folder: task_name(Path(folder)))
            self._census.add(
                Candidate(plan.name, it.name, it.name, name_of(it.task), it.dataset, it.agent, it.is_to_run)
                for it in planned
            )
            self._choose()
            return set(self._chosen_in(plan))

        return replace(plan, only=frozenset(), launch=launch._replace(choose=choose))

    def _keep_fitting_tasks(self) -> None:
        for glob in self._globs:
            if not any(_fits(task, glob) for task in self._census.tasks()):
                fix = suggest(glob, self._census.tasks())
                raise InputError(f"--task: {glob!r} fits no task that can be judged; {fix}")
        fitting = ((task,) for task in self._census.tasks() if any(_fits(task, glob) for glob in self._globs))
        self._scratch.execute("CREATE TABLE fitting (task)")
        self._scratch.execute_for_each("INSERT INTO fitting VALUES (?)", fitting)
        self._scratch.execute("DELETE FROM candidates WHERE task NOT IN fitting")

    def _choose(self) -> None:
        if self._globs:
            self._keep_fitting_tasks()
        query, limit = (_ALL, []) if self._limit is None else (_FIRST_OF_EACH_CELL, [min(self._limit, sys.maxsize)])
        self._scratch.execute("CREATE TABLE chosen (run, id, PRIMARY KEY (run, id)) WITHOUT ROWID")
        count = self._scratch.execute(f"INSERT INTO chosen {query}", *limit).rowcount
        self._note(f"Only {count:,} trial(s) are chosen. A later run of them all reuses their results.")

    def _chosen_in(self, plan: Plan) -> Collection[str]:
        rows = self._scratch.rows("SELECT id FROM chosen WHERE run = ?", plan.name)
        return self._scratch.distinct(trial for (trial,) in rows)


def _fits(task: str, glob: str) -> bool:
    return any(name == glob or fnmatchcase(name, glob) for name in (task, task.rpartition("/")[2]))
