"""Finds the trials and judgments that still count in a run: those that were not withdrawn or replaced."""

import json
from collections.abc import Iterable

from .index import Index
from .records import JudgeApplied

_COUNTED = """standing INDEXED BY standing_by_trial CROSS JOIN attempts USING (attempt)
    CROSS JOIN trials ON id = standing.trial WHERE judge = ? AND standing.fingerprint = ?"""


def first_scored(run: Index, judge: JudgeApplied, count: int, before: str | None) -> list[str]:
    """The lowest ids of trials that have a score."""
    query = f"""SELECT id FROM {_COUNTED} AND attempts.status = 'scored' AND standing.trial < ifnull(?, x'')
        ORDER BY standing.trial LIMIT ?"""
    return [trial for (trial,) in run.rows(query, judge.name, judge.fingerprint, before, count)]


def stored_among(run: Index, trials: Iterable[str]) -> list[str]:
    query = "SELECT id FROM trials WHERE id IN (SELECT value FROM json_each(?))"
    return [trial for (trial,) in run.rows(query, json.dumps([*trials]))]


def last_judgment(run: Index, judge: JudgeApplied) -> int | None:
    """Where the last that counts is."""
    query = f"SELECT max(attempts.at) FROM {_COUNTED}"
    at: int | None = run.row(query, judge.name, judge.fingerprint)[0]
    return at
