"""Queries on one stored run. They leave out the trials that were withdrawn or replaced."""

import json
from collections.abc import Iterable, Iterator
from itertools import starmap
from typing import NamedTuple

import msgspec

from hemra.common.sandbox_paths import EvidenceKind

from .index.database import Index
from .measures import Measure
from .records import UNCOUNTED, CallEnded, CallStarted, JudgeApplied, Judgment, Sampled, StoredDocument, Trial


class SetUp(NamedTuple):
    """A dataset with the agent that ran it. The agent or model can be missing if a trial failed early."""

    dataset: str
    agent: str | None
    model: str | None
    settings: str


class TrialRow(NamedTuple):
    """What the index knows of a trial. `at` is the offset of its whole record."""

    id: str
    folder: str
    stamp: str
    name: str
    task: str
    checksum: str | None
    dataset: str
    agent: str | None
    model: str | None
    setup: str
    status: str
    cause: str | None
    reward: float | None
    at: int


class JudgmentRow(NamedTuple):
    """What the index knows of a judgment. `at` is the offset of its whole record."""

    attempt: str
    trial: str
    digest: str
    limits: str
    status: str
    cause: str | None
    score: float | None
    at: int


class JudgmentScores(NamedTuple):
    """The numbers in one trial's judgment by one version of a judge."""

    trial: str
    fingerprint: str
    at: int
    score: float | None
    answer_size: int
    has_votes: bool
    measures: str
    """A JSON array of the measures' numbers."""
    scores: str
    """A JSON array of their values."""


class JudgmentLocation(NamedTuple):
    """Where one trial's judgment is stored."""

    run: str
    task: str
    trial: str
    offset: int
    """The position of the record in the run's log."""
    digest: str


class Call(NamedTuple):
    """A model call. It has no end if it is still under way, or if the process died."""

    started: CallStarted
    ended: CallEnded | None


class Spend(NamedTuple):
    """The totals of some model calls."""

    calls: int = 0
    """Calls that count against a quota."""
    cost: float = 0.0
    unpriced: int = 0
    """Calls whose cost is unknown, and so is not in `cost`."""
    input_tokens: int = 0
    output_tokens: int = 0

    @property
    def known_cost(self) -> float | None:
        return None if self.unpriced and not self.cost else self.cost


_MEASURE = msgspec.json.Decoder(Measure)
_PAGE_ROWS = 256
_TRIALS = f"SELECT {', '.join(TrialRow._fields)} FROM trials"
_LISTED = "(SELECT value FROM json_each(?1))"
# Pass the ids in sorted order. SQLite then reads each page of its index only once.
_WITH_IDS = "json_each(?1) AS listed CROSS JOIN trials ON trials.id = listed.value"
_JUDGMENT = ", ".join(f"attempts.{column}" for column in JudgmentRow._fields)
_CURRENT = """trial_offsets CROSS JOIN current_judgments AS judged USING (trial_at)
    CROSS JOIN attempts USING (trial, attempt) WHERE trial = ? AND judge = ?"""
_BY_VERSION = "current_judgments WHERE judge = ? AND fingerprint = ? AND trial_at IN (SELECT at FROM trials)"
_SPEND = f"""SELECT count(*), total(cost), count(*) - count(cost), ifnull(sum(input), 0), ifnull(sum(output), 0)
    FROM calls WHERE ifnull(outcome, '') NOT IN {UNCOUNTED}"""


class StoredRun(Index):
    """A run's log and index, open for reading."""

    def jobs(self) -> list[str]:
        return [folder for (folder,) in self.rows("SELECT folder FROM jobs ORDER BY folder")]

    def began(self) -> float:
        """Returns when the first trial started. If no trial records that, returns when the run was first stored."""
        query = """SELECT coalesce((SELECT min(started) FROM trials),
            (SELECT min(time) FROM (SELECT added AS time FROM jobs UNION ALL SELECT min(began) FROM calls)))"""
        return float(self.row(query)[0] or self.log.path.stat().st_mtime)

    def expected(self) -> dict[str, int | None]:
        """Returns the expected number of trials for each folder that may be incomplete.

        None means that it is unknown.
        """
        return dict(self.rows("SELECT folder, trials FROM expected ORDER BY folder"))

    def count_under(self, folder: str) -> int:
        """Returns the number of trials that are directly in the folder."""
        # "0" is the character after "/".
        query = """SELECT count(*) FROM trials WHERE folder > ?1 || '/' AND folder < ?1 || '0'
            AND NOT instr(substr(folder, length(?1) + 2), '/')"""
        return int(self.row(query, folder)[0])

    def count_in(self, folders: Iterable[str]) -> int:
        return int(self.row(f"SELECT count(*) FROM trials WHERE folder IN {_LISTED}", json.dumps(list(folders)))[0])

    def judges(self) -> dict[str, JudgeApplied]:
        rows = self.rows("SELECT name, at FROM judges ORDER BY name")
        return {name: self.record(at, JudgeApplied) for name, at in rows}

    def samples(self) -> list[Sampled]:
        """Returns the samples, oldest first."""
        return [self.record(at, Sampled) for (at,) in self.rows("SELECT at FROM samples ORDER BY at")]

    def setups(self) -> dict[SetUp, int]:
        """Returns the id of each set-up that has trials."""
        query = "SELECT setup, number FROM setups WHERE EXISTS (SELECT 1 FROM trials WHERE setup_id = number)"
        return {SetUp(*json.loads(setup)): number for setup, number in self.rows(query)}

    def each_trial(self, but_status: str = "") -> Iterator[TrialRow]:
        """Yields the trials in order of id. It reads a page at a time, so that any number fits in memory."""
        after, query = "", f"{_TRIALS} WHERE id > ? AND status != ? ORDER BY id LIMIT ?"
        while page := list(self.rows(query, after, but_status, _PAGE_ROWS)):
            yield from map(TrialRow._make, page)
            after = page[-1][0]

    def trials_called(self, names: Iterable[str]) -> list[TrialRow]:
        """Returns the trials that have one of these names or ids."""
        rows = self.rows(f"{_TRIALS} WHERE id IN {_LISTED} OR name IN {_LISTED}", json.dumps(list(names)))
        return list(map(TrialRow._make, rows))

    def trials_starting(self, prefix: str) -> list[TrialRow]:
        rows = self.rows(f"{_TRIALS} WHERE substr(name, 1, length(?1)) = ?1 ORDER BY task, name", prefix)
        return list(map(TrialRow._make, rows))

    def names_near(self, name: str) -> list[str]:
        """Returns the trial names just before and after `name` in sorted order.

        Use them to suggest a fix for a mistyped name. Searching all names would take seconds.
        """
        query = "SELECT name FROM trials WHERE name {} ? ORDER BY name {} LIMIT 500"
        sides = (query.format("<", "DESC"), query.format(">=", "ASC"))
        return [near for side in sides for (near,) in self.rows(side, name)]

    def trial_in(self, folder: str) -> TrialRow | None:
        row = self.row(f"{_TRIALS} WHERE folder = ?", folder)
        return row and TrialRow._make(row)

    def trials_in(self, folders: Iterable[str]) -> dict[str, TrialRow]:
        rows = map(TrialRow._make, self.rows(f"{_TRIALS} WHERE folder IN {_LISTED}", json.dumps(list(folders))))
        return {row.folder: row for row in rows}

    def trial_with_id(self, trial: str) -> TrialRow | None:
        row = self.row(f"{_TRIALS} WHERE id = ?", trial)
        return row and TrialRow._make(row)

    def versions(self, judge: str, trial: str) -> list[Judgment]:
        """Returns the trial's last judgment by each version of the judge."""
        return [self.record(at, Judgment) for (at,) in self.rows(f"SELECT judged.at FROM {_CURRENT}", trial, judge)]

    def judgments_by_version(self, name: str, judge: str) -> dict[str, dict[str, JudgmentLocation]]:
        """Returns each trial's last judgment, by fingerprint and trial id. `name` is the run's name."""
        query = """SELECT judged.fingerprint, id, task, name, judged.at, digest
            FROM trials CROSS JOIN current_judgments AS judged ON trial_at = trials.at AND judge = ?
            CROSS JOIN attempts ON trial = id AND attempts.attempt = judged.attempt"""
        found: dict[str, dict[str, JudgmentLocation]] = {}
        for fingerprint, trial, *location in self.rows(query, judge):
            found.setdefault(fingerprint, {})[trial] = JudgmentLocation(name, *location)
        return found

    def measures(self, after: int = 0) -> dict[int, Measure]:
        """Returns the dimensions and criteria by number. They are numbered from 1, in order of first appearance."""
        rows = self.rows("SELECT number, measure FROM measures WHERE number > ?", after)
        return {number: _MEASURE.decode(measure) for number, measure in rows}

    def trial(self, row: TrialRow) -> Trial:
        return self.record(row.at, Trial)

    def document(self, trial: str, read: EvidenceKind) -> StoredDocument | None:
        """Returns None if no judge has read the document, or if it was pruned."""
        row = self.row("SELECT at FROM documents WHERE trial = ? AND read = ?", trial, read)
        document = row and self.record(row[0], StoredDocument)
        return document if document and self.has_blob(document.sha256) else None

    def current(self, judge: JudgeApplied, trial: str) -> tuple[str, JudgmentRow] | None:
        """Returns a trial's current judgment, and the stamp of the files that the judgment was made from."""
        query = f"SELECT stamp, {_JUDGMENT} FROM {_CURRENT} AND judged.fingerprint = ?"
        row = self.row(query, trial, judge.name, judge.fingerprint)
        return row and (row[0], JudgmentRow._make(row[1:]))

    def earlier(self, judge: JudgeApplied, trial: str) -> JudgmentRow | None:
        """Returns the trial's latest judgment by any other version of the judge. The run's results do not use it."""
        query = f"SELECT {_JUDGMENT} FROM {_CURRENT} AND judged.fingerprint != ? ORDER BY judged.at DESC"
        row = self.row(query, trial, judge.name, judge.fingerprint)
        return row and JudgmentRow._make(row)

    def latest(self, judge: JudgeApplied, trial: str) -> JudgmentRow | None:
        """Returns the current version's judgment, or else the judgment of an earlier version."""
        query = f"SELECT {_JUDGMENT} FROM {_CURRENT} ORDER BY judged.fingerprint = ? DESC, judged.at DESC"
        row = self.row(query, trial, judge.name, judge.fingerprint)
        return row and JudgmentRow._make(row)

    def attempts(self, trial: str, fingerprint: str) -> list[JudgmentRow]:
        """Returns the trial's judgments with this fingerprint, oldest first."""
        query = f"SELECT {_JUDGMENT} FROM attempts WHERE trial = ? AND fingerprint = ? ORDER BY at"
        return list(map(JudgmentRow._make, self.rows(query, trial, fingerprint)))

    def judgment(self, row: JudgmentRow) -> Judgment:
        return self.record(row.at, Judgment)

    def calls(self, *, trial: str) -> Iterator[Call]:
        return starmap(self.call_at, self.rows("SELECT at, ended_at FROM calls WHERE trial = ? ORDER BY rowid", trial))

    def call_at(self, at: int, ended_at: int | None) -> Call:
        return Call(self.record(at, CallStarted), self.record(ended_at, CallEnded) if ended_at else None)

    def spend_of(self, caller: str) -> Spend:
        return Spend._make(self.row(f"{_SPEND} AND caller = ?", caller))

    def spend(self, attempt: str | None = None) -> Spend:
        return Spend._make(self.row(f"{_SPEND} AND attempt = ?", attempt) if attempt else self.row(_SPEND))

    def ids_by_offset(self, trials: Iterable[str]) -> dict[int, str]:
        """Maps the offset of each given trial's record to the trial's id. Ids that are not stored are left out."""
        return dict(self.rows(f"SELECT at, trials.id FROM {_WITH_IDS}", json.dumps(sorted(trials))))

    def scores_of(self, judge: str, trials: Iterable[str]) -> list[JudgmentScores]:
        """Returns these trials' last judgments by each version of the judge, in order of trial id."""
        columns = ", ".join(f"judged.{column}" for column in JudgmentScores._fields[1:])
        query = f"""SELECT trials.id, {columns} FROM {_WITH_IDS}
            CROSS JOIN current_judgments AS judged ON trial_at = trials.at AND judge = ?2"""
        return sorted(map(JudgmentScores._make, self.rows(query, json.dumps(sorted(set(trials))), judge)))

    def first_scored(self, judge: JudgeApplied, count: int, before: str | None) -> list[str]:
        """Returns the lowest ids of the trials that the judge has scored."""
        # CROSS JOIN makes SQLite read in order of id. Any text sorts before a blob, so x'' means no limit.
        query = """SELECT id FROM trials CROSS JOIN current_judgments AS judged ON trial_at = trials.at
            WHERE judge = ? AND fingerprint = ? AND judged.status = 'scored' AND id < ifnull(?, x'')"""
        rows = self.rows(f"{query} ORDER BY id LIMIT ?", judge.name, judge.fingerprint, before, count)
        return [trial for (trial,) in rows]

    def citation_counts(self, judge: JudgeApplied) -> tuple[int, int]:
        """Returns how many passages this version of the judge cited, and how many of them were found."""
        query = f"SELECT total(citations), total(citations_found) FROM {_BY_VERSION}"
        cited, found = self.row(query, judge.name, judge.fingerprint)
        return int(cited), int(found)

    def last_judgment(self, judge: JudgeApplied) -> int | None:
        """Returns the offset of the last judgment by this version of the judge."""
        at: int | None = self.row(f"SELECT max(at) FROM {_BY_VERSION}", judge.name, judge.fingerprint)[0]
        return at
