"""Reads the packed numbers of many trials at once. They lie in order of set-up and task, so a span of them is quick."""

import json
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

from .index import Index
from .records import JudgeApplied


class Span(NamedTuple):
    """The tasks whose short names are `first` or later, and before `end`."""

    first: str = ""
    end: str | None = None

    @classmethod
    def of_task(cls, short_task: str) -> Self:
        return cls(short_task, f"{short_task}\0")


EVERY_TASK = Span()


class Rows(NamedTuple):
    facts: bytes
    values: bytes


# Any text comes before any blob.
_IN_SPAN = "setup_key IN ({}) AND short_task >= ? AND short_task < ifnull(?, x'')"


def setups(run: Index) -> dict[int, int]:
    """For each set-up's key, where one of its trials is. It leaps from one to the next, and passes over no trials."""
    query = """WITH RECURSIVE found(key) AS (
            SELECT min(setup_key) FROM trials
            UNION ALL SELECT (SELECT min(setup_key) FROM trials WHERE setup_key > key) FROM found WHERE key NOT NULL)
        SELECT key, (SELECT at FROM trials WHERE setup_key = key) FROM found WHERE key NOT NULL"""
    return dict(run.rows(query))


def most_values(run: Index) -> int:
    """That any one trial or judgment has."""
    return int(run.row("SELECT most_values FROM position")[0])


def measure_count(run: Index) -> int:
    return int(run.row("SELECT ifnull(max(rowid), 0) FROM measures")[0])


def end_after(run: Index, setup: int, first: str, trials: int) -> str | None:
    """The end of the span that holds this many of a set-up's trials, and the rest of the last one's task."""
    query = "SELECT short_task FROM trials WHERE setup_key = ? AND short_task >= ? ORDER BY short_task LIMIT 1 OFFSET ?"
    last = run.row(query, setup, first, trials - 1)
    return Span.of_task(last[0]).end if last else None


def trials(run: Index, setups: Sequence[int], span: Span) -> Rows:
    """In order of task and name."""
    ordered = f"SELECT facts, scores FROM trials WHERE {_in_span(setups)} ORDER BY short_task, task, name, at"
    return Rows._make(run.row(f"SELECT {_joined('facts')}, {_joined('scores')} FROM ({ordered})", *setups, *span))


def judgments(run: Index, judge: JudgeApplied, setups: Sequence[int], span: Span) -> tuple[Rows, bytes]:
    """Those by this version of the judge, and the facts of those by any other."""
    wanted = [("facts", "fingerprint = ?1"), ("scores", "fingerprint = ?1"), ("facts", "fingerprint != ?1")]
    query = f"SELECT {', '.join(_joined(*one) for one in wanted)} FROM standing WHERE judge = ? AND {_in_span(setups)}"
    facts, values, earlier = run.row(query, judge.fingerprint, judge.name, *setups, *span)
    return Rows(facts, values), earlier


def versions(run: Index, judge: str, trials: Iterable[str]) -> dict[str, Rows]:
    """By fingerprint, the judgments of the trials with these ids."""
    query = f"""SELECT fingerprint, {_joined("facts")}, {_joined("scores")} FROM standing INDEXED BY standing_by_trial
        WHERE trial IN (SELECT id FROM trials WHERE id IN (SELECT value FROM json_each(?))) AND judge = ?
        GROUP BY fingerprint"""
    return {version: Rows(*rows) for version, *rows in run.rows(query, json.dumps([*trials]), judge)}


def first_scored(run: Index, judge: JudgeApplied, count: int, before: str | None) -> list[str]:
    """The lowest ids of trials that have a score."""
    query = """SELECT id FROM standing INDEXED BY standing_by_trial
        CROSS JOIN attempts USING (attempt) CROSS JOIN trials ON id = standing.trial
        WHERE judge = ? AND standing.fingerprint = ? AND attempts.status = 'scored' AND standing.trial < ifnull(?, x'')
        ORDER BY standing.trial LIMIT ?"""
    return [trial for (trial,) in run.rows(query, judge.name, judge.fingerprint, before, count)]


def stored_among(run: Index, trials: Iterable[str]) -> list[str]:
    query = "SELECT id FROM trials WHERE id IN (SELECT value FROM json_each(?))"
    return [trial for (trial,) in run.rows(query, json.dumps([*trials]))]


def last_judgment(run: Index, fingerprint: str) -> int | None:
    """Where it is."""
    at: int | None = run.row("SELECT max(at) FROM attempts WHERE fingerprint = ?", fingerprint)[0]
    return at


def _in_span(setups: Sequence[int]) -> str:
    return _IN_SPAN.format(", ".join("?" * len(setups)))


def _joined(column: str, condition: str = "") -> str:
    """Inside SQLite: making a Python row for each trial would take several times as long."""
    only = f"FILTER (WHERE {condition})" if condition else ""
    return f"CAST(ifnull(group_concat({column}, '') {only}, '') AS BLOB)"
