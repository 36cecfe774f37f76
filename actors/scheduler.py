"""The scheduler: decides which judgments are still to be made, and how many are under way at once."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import anyio
import anyio.lowlevel

from ..formats.judge import Judge
from ..formats.secrets import Redactor
from ..formats.trial_folder import TrialFolder, printable
from ..formats.verdicts import PASSING_CAUSES
from ..sandbox.documents import DOCUMENTS, Document
from ..sandbox.evidence import survey
from ..store.journal import Inbox, Journal, Outbox, post
from ..store.records import JudgeApplied, Trial
from ..store.run import JudgmentRow, StoredRun
from .messages import Assignment, Finished, Progress
from .trial_reading import broken_trial
from .verifier_reader import verifier_reader

# Evidence is held in memory until its judgment ends. One judgment may be larger; then it runs alone.
MAX_EVIDENCE_IN_FLIGHT = 128 << 20
_READERS_AT_ONCE = 16


class OpenRun(NamedTuple):
    name: str
    folders: list[str]
    judges: list[JudgeApplied]
    stored: StoredRun
    journal: Journal


class Policy(NamedTuple):
    concurrency: int
    retry_failed: bool
    tasks: Path | None


class Supervised(NamedTuple):
    judge: Judge
    inbox: Outbox[Assignment]


def is_settled(row: JudgmentRow, judge: Judge, retry_failed: bool) -> bool:
    """Whether a judgment needs no second try on the same evidence."""
    if row.status != "failed":
        return True
    return not retry_failed and row.cause not in PASSING_CAUSES and row.limits == judge.limits


class Scheduler:
    def __init__(
        self,
        supervisors: Mapping[str, Supervised],
        finished: Inbox[Finished],
        progress: Outbox[Progress],
        policy: Policy,
        redactor: Redactor,
    ) -> None:
        self._supervisors = supervisors
        self._finished = finished
        self._progress = progress
        self._policy = policy
        self._redactor = redactor
        self._in_flight: Counter[str] = Counter()
        self._bytes_in_flight = 0
        self._draining: dict[str, OpenRun] = {}

    async def run(self, runs: Iterable[Callable[[], OpenRun]]) -> None:
        """Runs are opened in turn and overlap only at their ends, so any number of them fits in memory."""
        for open_run in runs:
            run = open_run()
            await self._go_through(run)
            self._draining[run.name] = run
            self._close_if_done(run.name)
        while self._in_flight.total():
            await self._collect(await self._finished.receive())

    async def _go_through(self, run: OpenRun) -> None:
        seen: dict[str, str] = {}
        for first in range(0, len(run.folders), _READERS_AT_ONCE):
            for trial, is_news in await self._read(run, run.folders[first : first + _READERS_AT_ONCE]):
                if trial.id in seen:
                    folder = TrialFolder(trial.folder, self._redactor)
                    detail = f"the same trial as {seen[trial.id]}, which is the one that counts"
                    trial, is_news = broken_trial(folder, trial.stamp, "duplicate", detail), True
                seen[trial.id] = trial.folder
                if is_news:
                    await run.journal.note(trial)
                await self._consider(run, trial)
        # The store outlives a job's folder, and so does what judges have read from it.
        given = set(map(printable, run.folders))
        others = run.stored.trials_except(lambda row: row.id in seen or row.folder in given)
        await post(self._progress, Progress(total=len(others) * max(len(run.judges), 1)))
        for row in others:
            await anyio.lowlevel.checkpoint()
            await self._consider(run, run.stored.trial(row))

    async def _read(self, run: OpenRun, folders: list[str]) -> list[tuple[Trial, bool]]:
        outbox, inbox = anyio.create_memory_object_stream[tuple[Trial, bool]](len(folders))
        with inbox:
            with outbox:
                async with anyio.create_task_group() as readers:
                    for path in folders:
                        row = run.stored.trial_in(printable(path))
                        known = run.stored.trial(row) if row else None
                        readers.start_soon(verifier_reader, TrialFolder(path, self._redactor), known, outbox.clone())
            return sorted((inbox.receive_nowait() for _ in folders), key=lambda read: read[0].folder)

    async def _consider(self, run: OpenRun, trial: Trial) -> None:
        standing = 0 if run.judges else 1
        for applied in run.judges:
            if assignment := self._assignment(run, applied, trial):
                await self._assign(self._supervisors[applied.name].inbox, assignment)
            else:
                standing += 1
        if standing:
            await post(self._progress, Progress(standing=standing))

    def _assignment(self, run: OpenRun, applied: JudgeApplied, trial: Trial) -> Assignment | None:
        if not applied.covers(trial.dataset):
            return None
        judge, retry_failed = self._supervisors[applied.name].judge, self._policy.retry_failed
        found = survey(trial, TrialFolder(trial.folder, self._redactor), judge.reads, self._policy.tasks)
        stamp, latest = run.stored.standing(applied, trial.id) or (None, None)
        # A skip costs nothing, and what it lacked may since have been kept for another judge.
        if latest and stamp == found.stamp and latest.status != "skipped" and is_settled(latest, judge, retry_failed):
            return None
        earlier = run.stored.attempts(trial.id, applied.fingerprint)
        reusable = [row for row in earlier if is_settled(row, judge, retry_failed)]
        kept = {
            read: Document(run.stored.blob(record.sha256), record.note, record.gaps)
            for read in (() if os.path.isdir(trial.folder) else DOCUMENTS)
            if (record := run.stored.kept(trial.id, read))
        }
        found = found._replace(size=found.size + sum(len(document.data) for document in kept.values()))
        return Assignment(run.name, trial, found, kept, reusable, run.journal)

    async def _assign(self, supervisor: Outbox[Assignment], assignment: Assignment) -> None:
        while (count := self._in_flight.total()) and (
            count >= self._policy.concurrency or self._bytes_in_flight + assignment.survey.size > MAX_EVIDENCE_IN_FLIGHT
        ):
            await self._collect(await self._finished.receive())
        self._in_flight[assignment.run] += 1
        self._bytes_in_flight += assignment.survey.size
        await post(supervisor, assignment)

    async def _collect(self, finished: Finished) -> None:
        self._in_flight -= Counter([finished.assignment.run])
        self._bytes_in_flight -= finished.assignment.survey.size
        self._close_if_done(finished.assignment.run)
        await post(self._progress, Progress(**{finished.status or "standing": 1}))

    def _close_if_done(self, name: str) -> None:
        if not self._in_flight[name] and (run := self._draining.pop(name, None)):
            run.journal.outbox.close()
            run.stored.close()
