"""The tables of an index, and what each kind of record puts in them."""

import hashlib
import json
import sqlite3
from typing import Any, assert_never

import msgspec

from hemra.common.metadata import Metadata, flattened
from hemra.common.sandbox_paths import EVIDENCE_PATHS
from hemra.common.verdicts import CriterionResult, EvidenceItem, Scored
from hemra.store.log import FIRST_RECORD, LogReader
from hemra.store.measures import Measure, is_on_cut_evidence, material_key, measures_of, stable_hash
from hemra.store.records import (
    BatchCreated,
    BatchEnded,
    BatchPlanned,
    Blob,
    CallEnded,
    CallQueued,
    CallStarted,
    Expected,
    JobAdded,
    JudgeApplied,
    Judgment,
    Pruned,
    Record,
    Reused,
    Sampled,
    StoredDocument,
    TaskMetadata,
    Trial,
    Withdrawn,
)

# The version is part of the file's name, so a change of tables needs no migration.
INDEX_VERSION = 23

# The `measures` column is a JSON array of row numbers in the `measures` table. `scores` is a JSON array of the values.
_VERDICT = "flagged INTEGER, cut INTEGER, measures TEXT, scores TEXT"

# `at` is always a record's offset in the log. Each table and index takes at least a page, and WITHOUT ROWID saves the
# index of a key that is not an integer.
_TABLES = {
    "position": "(log BLOB, end INTEGER)",
    "blobs": "(key BLOB PRIMARY KEY, at INTEGER, size INTEGER) WITHOUT ROWID",
    "bases": "(trial TEXT, at INTEGER, sha256 TEXT, PRIMARY KEY (trial, at)) WITHOUT ROWID",
    "pruned": "(at INTEGER PRIMARY KEY)",
    "jobs": "(folder TEXT PRIMARY KEY, added REAL) WITHOUT ROWID",
    "expected": "(folder TEXT PRIMARY KEY, trials INTEGER) WITHOUT ROWID",
    "samples": "(at INTEGER PRIMARY KEY)",
    "judges": "(name TEXT PRIMARY KEY, fingerprint TEXT, at INTEGER) WITHOUT ROWID",
    # These two tables give each distinct value a number, in order of first appearance. A value is a JSON array.
    "setups": "(number INTEGER PRIMARY KEY, setup TEXT UNIQUE)",
    "measures": "(number INTEGER PRIMARY KEY, measure TEXT UNIQUE, kind TEXT AS (json_extract(measure, '$[0]')))",
    # A new row replaces one with the same folder or id. A retry reuses a folder with a new id, and a moved job keeps
    # its ids.
    "trials": f"""(setup_id INTEGER, short_task TEXT, has_full_task INTEGER, task TEXT, name TEXT, at INTEGER,
        id TEXT, status TEXT, cause TEXT, reward REAL, {_VERDICT}, has_problems INTEGER,
        checksum TEXT, graders INTEGER, reward_name TEXT,
        cost REAL, input_tokens REAL, output_tokens REAL, seconds REAL, started REAL,
        folder TEXT UNIQUE, stamp TEXT, dataset TEXT, agent TEXT, model TEXT, setup TEXT,
        PRIMARY KEY (setup_id, short_task, has_full_task, task, name, at)) WITHOUT ROWID""",
    # The last offset of each trial, even one that was withdrawn or replaced, because its judgments count again if it
    # returns. A trial that is judged before it has a record gets the offset of its first judgment.
    "trial_offsets": "(trial TEXT PRIMARY KEY, trial_at INTEGER) WITHOUT ROWID",
    # A metadata value is JSON.
    "trial_metadata": "(key TEXT, trial_at INTEGER, value TEXT, PRIMARY KEY (key, trial_at)) WITHOUT ROWID",
    "task_metadata": """(key TEXT, source TEXT, task_name TEXT, value TEXT,
        PRIMARY KEY (key, source, task_name)) WITHOUT ROWID""",
    "described_tasks": "(source TEXT, task_name TEXT, at INTEGER, PRIMARY KEY (source, task_name)) WITHOUT ROWID",
    "documents": "(trial TEXT, read TEXT, at INTEGER, PRIMARY KEY (trial, read)) WITHOUT ROWID",
    "attempts": """(trial TEXT, attempt TEXT, fingerprint TEXT, digest TEXT, limits TEXT,
        status TEXT, cause TEXT, score REAL, at INTEGER, PRIMARY KEY (trial, attempt)) WITHOUT ROWID""",
    # Each trial's last judgment by each version of a judge. The key starts with the trial's offset, and not with its
    # random id, so that a join with many trials reads pages that are close together.
    "current_judgments": f"""(trial_at INTEGER, judge TEXT, fingerprint TEXT,
        status TEXT, cause TEXT, score REAL, {_VERDICT}, material INTEGER, answer_size INTEGER, has_votes INTEGER,
        at INTEGER, stamp TEXT, attempt TEXT, citations INTEGER, citations_found INTEGER,
        PRIMARY KEY (trial_at, judge, fingerprint)) WITHOUT ROWID""",
    "batch_lines": "(id TEXT PRIMARY KEY, at INTEGER, size INTEGER, provider TEXT, base_url TEXT, key_name TEXT, "
    "path TEXT, batch TEXT)",
    "open_batches": "(id TEXT PRIMARY KEY, remote_id TEXT, at INTEGER)",
    "calls": """(id TEXT PRIMARY KEY, caller TEXT, trial TEXT, attempt TEXT, model TEXT, began REAL, at INTEGER,
        outcome TEXT, input INTEGER, cached INTEGER, output INTEGER, cost REAL, ended_at INTEGER)""",
}

SCHEMA = (
    *(f"CREATE TABLE IF NOT EXISTS {name} {shape}" for name, shape in _TABLES.items()),
    # Unlike a UNIQUE column, this index gives a trial's offset without a read of the table.
    "CREATE UNIQUE INDEX IF NOT EXISTS trials_by_id ON trials (id)",
    "CREATE INDEX IF NOT EXISTS metadata_by_task ON task_metadata (source, task_name)",
    "CREATE INDEX IF NOT EXISTS lines_by_batch ON batch_lines (batch, at)",
    "CREATE INDEX IF NOT EXISTS calls_by_attempt ON calls (attempt)",
)


def short_task(task: str) -> str:
    """Returns the last part of a task's name. A trial that failed early records only this part."""
    return task.rpartition("/")[2]


def blob_key(sha256: str) -> bytes:
    """Returns a blob's key in the index. It is a quarter as long as the hash, and still too long to collide."""
    return hashlib.blake2b(sha256.encode(), digest_size=16).digest()


class Indexer:
    """Adds a log's records to the tables, within one transaction that the caller has begun."""

    def __init__(self, database: sqlite3.Connection, log: LogReader) -> None:
        self._database = database
        self._log = log
        self._numbers: dict[tuple[object, ...], int] = {}

    def index_up_to(self, size: int) -> int:
        """Indexes the log up to `size`, and returns the offset at which the last whole record ends."""
        log, end = self._row("SELECT log, end FROM position") or (None, 0)
        if log != self._log.id or end > self._log.size():
            for table in _TABLES:
                self._database.execute(f"DELETE FROM {table}")
            end = FIRST_RECORD
        for at, record_end, record in self._log.scan(end, size):
            self._add(at, record)
            end = record_end
        self._database.execute("REPLACE INTO position (rowid, log, end) VALUES (1, ?, ?)", (self._log.id, end))
        return int(end)

    def _add(self, at: int, record: Record) -> None:
        match record:
            case Blob():
                self._put_blob(at, record)
            case Pruned():
                self._put("pruned", at)
            case CallStarted(caller=caller):
                who = (caller.name, caller.trial, caller.attempt)
                self._put("calls", record.id, *who, record.model, record.at, at, *[None] * 6)
            case CallEnded(usage=usage):
                tokens = (usage.input, usage.cache_read, usage.output) if usage else (None, None, None)
                self._database.execute(
                    "UPDATE calls SET (outcome, input, cached, output, cost, ended_at) = (?,?,?,?,?,?) WHERE id = ?",
                    (record.outcome, *tokens, record.cost, at, record.id),
                )
            case CallQueued() | BatchPlanned() | BatchCreated() | BatchEnded():
                self._add_batch_record(at, record)
            case Trial():
                self._put_trial(at, record)
                self._move_judgments(record.id, at)
                self._put_metadata("trial_metadata", record.metadata, at)
            case TaskMetadata():
                owner = (record.source, record.task)
                self._database.execute("DELETE FROM task_metadata WHERE source = ? AND task_name = ?", owner)
                self._put("described_tasks", *owner, at)
                self._put_metadata("task_metadata", record.metadata, *owner)
            case Withdrawn():
                self._database.execute("DELETE FROM trials WHERE id = ?", (record.trial,))
            case StoredDocument():
                self._put("documents", record.trial, record.read, at)
            case Judgment():
                self._put(
                    "attempts",
                    *(record.trial, record.attempt, record.fingerprint, record.digest, record.limits),
                    *(record.status, record.cause, record.score, at),
                )
                self._make_current(record, at, record)
            case Reused():
                query = "SELECT at FROM attempts WHERE trial = ? AND attempt = ?"
                (judged_at,) = self._row(query, record.trial, record.attempt)
                judgment = self._log.read(judged_at)
                assert isinstance(judgment, Judgment)
                self._make_current(record, judged_at, judgment)
            case JudgeApplied():
                self._put("judges", record.name, record.fingerprint, at)
            case Sampled():
                self._put("samples", at)
            case JobAdded():
                self._put("jobs", record.folder, record.at)
            case Expected(trials=0):
                self._database.execute("DELETE FROM expected WHERE folder = ?", (record.folder,))
            case Expected():
                self._put("expected", record.folder, record.trials)
            case _:
                assert_never(record)

    def _put_blob(self, at: int, blob: Blob) -> None:
        if (size := blob.size) is None:
            before = self._row("SELECT size FROM blobs WHERE key = ?", blob_key(blob.after))[0] if blob.after else 0
            size = before + len(blob.data)
        self._put("blobs", blob_key(blob.sha256), at, size)
        if blob.base_of:
            self._put("bases", blob.base_of, at, blob.sha256)

    def _add_batch_record(self, at: int, record: CallQueued | BatchPlanned | BatchCreated | BatchEnded) -> None:
        match record:
            case CallQueued():
                started = self._log.read(self._row("SELECT at FROM calls WHERE id = ?", record.id)[0])
                assert isinstance(started, CallStarted)
                destination = (started.provider, record.base_url, record.key_name, started.path)
                self._put("batch_lines", record.id, at, record.size, *destination, None)
            case BatchPlanned():
                self._put("open_batches", record.id, None, at)
                lines = ((record.id, call) for call in record.calls)
                self._database.executemany("UPDATE batch_lines SET batch = ? WHERE id = ?", lines)
            case BatchCreated():
                statement = "UPDATE open_batches SET remote_id = ? WHERE id = ?"
                self._database.execute(statement, (record.remote_id, record.id))
            case BatchEnded():
                self._database.execute("DELETE FROM open_batches WHERE id = ?", (record.id,))
                never_run = "batch = ? AND (SELECT outcome FROM calls WHERE calls.id = batch_lines.id) IS NULL"
                self._database.execute(f"UPDATE batch_lines SET batch = NULL WHERE {never_run}", (record.id,))

    def _put_trial(self, at: int, trial: Trial) -> None:
        is_scored, setup = trial.status == "scored", (trial.dataset, trial.agent, trial.model, trial.setup)
        criteria = [] if trial.status == "errored" else trial.dataset_criteria
        # Ignore the name `reward`. A plain reward.txt also gets that name, so it does not say what was measured.
        reward_name = next(iter(trial.rewards)) if len(trial.rewards) == 1 and "reward" not in trial.rewards else None
        spent = (trial.agent_cost, trial.agent_input_tokens, trial.agent_output_tokens, trial.agent_seconds)
        self._put(
            "trials",
            *(self._number("setup", setup), short_task(trial.task), "/" in trial.task, trial.task, trial.name, at),
            *(trial.id, trial.status, trial.cause, trial.reward if is_scored else None),
            *(any(criterion.flagged for criterion in trial.dataset_criteria), is_on_cut_evidence(trial)),
            *self._measures_and_scores(trial.rewards if is_scored else {}, criteria),
            # Record graders only for a scored trial. A verifier that failed may not have run all its judges.
            *(bool(trial.problems), trial.checksum, _graders(criteria) if is_scored else 0, reward_name),
            *(None if amount is None else float(amount) for amount in (*spent, trial.started_at)),
            *(trial.folder, trial.stamp, *setup),
        )

    def _move_judgments(self, trial: str, at: int) -> None:
        if before := self._offset_of(trial):
            self._database.execute("UPDATE current_judgments SET trial_at = ? WHERE trial_at = ?", (at, before))
        self._put("trial_offsets", trial, at)

    def _offset_of(self, trial: str) -> int | None:
        row = self._row("SELECT trial_at FROM trial_offsets WHERE trial = ?", trial)
        return row[0] if row else None

    def _put_metadata(self, table: str, metadata: Metadata, *owner: object) -> None:
        for key, value in flattened(metadata).items():
            self._put(table, key, *owner, msgspec.json.encode(value).decode())

    def _make_current(self, record: Judgment | Reused, at: int, judgment: Judgment) -> None:
        if (trial_at := self._offset_of(record.trial)) is None:
            self._put("trial_offsets", record.trial, trial_at := at)
        criteria, outcome = judgment.criteria, judgment.outcome
        # Count the votes' citations if there are any, because the criterion only repeats those of one vote.
        cited = [citation for one in criteria for vote in one.votes or (one,) for citation in vote.citations]
        self._put(
            "current_judgments",
            *(trial_at, record.judge, record.fingerprint),
            *(judgment.status, judgment.cause, judgment.score),
            *(any(criterion.flagged for criterion in criteria), is_on_cut_evidence(judgment)),
            *self._measures_and_scores(outcome.rewards if isinstance(outcome, Scored) else {}, criteria),
            *(material_key(judgment), _answer_size(judgment.evidence), any(criterion.votes for criterion in criteria)),
            *(at, record.stamp, record.attempt, len(cited), sum(bool(citation.found) for citation in cited)),
        )

    def _measures_and_scores(self, rewards: dict[str, float], criteria: list[CriterionResult]) -> tuple[str, str]:
        dimensions = {name: value for name, value in rewards.items() if name != "reward" and len(rewards) > 1}
        measures = [*(Measure("dimension", name) for name in dimensions), *measures_of(criteria)]
        numbers = [self._number("measure", measure) for measure in measures]
        scores = [*dimensions.values(), *(criterion.value for criterion in criteria)]
        return msgspec.json.encode(numbers).decode(), msgspec.json.encode(scores).decode()

    def _number(self, noun: str, value: tuple[object, ...]) -> int:
        """Returns the number of a set-up or a measure. A new one is added to its table."""
        if value not in self._numbers:
            text = json.dumps(value)
            self._database.execute(f"INSERT OR IGNORE INTO {noun}s ({noun}) VALUES (?)", (text,))
            self._numbers[value] = self._row(f"SELECT number FROM {noun}s WHERE {noun} = ?", text)[0]
        return self._numbers[value]

    def _put(self, table: str, *values: object) -> None:
        self._database.execute(f"REPLACE INTO {table} VALUES (?{', ?' * (len(values) - 1)})", values)

    def _row(self, query: str, *parameters: object) -> Any:
        return self._database.execute(query, parameters).fetchone()


def _graders(criteria: list[CriterionResult]) -> int:
    """Returns a hash of the judges' models. With several judges, it also covers which criteria each one judged."""
    judges = {criterion.models for criterion in criteria if criterion.models}
    return stable_hash(tuple(sorted({(c.name, c.models) for c in criteria if c.models}) if len(judges) > 1 else judges))


def _answer_size(evidence: list[EvidenceItem]) -> int:
    """Returns the size of the agent's last message, if the judge read it.

    Otherwise returns the size of all the agent's work that the judge read.
    """
    sizes = {item.path: item.size or 0 for item in evidence if item.path != EVIDENCE_PATHS["instruction"]}
    return sizes.get(EVIDENCE_PATHS["output"], sum(sizes.values()))
