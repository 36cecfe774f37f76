"""The scheduler: decides which judgments are still to be made, and how many are under way at once."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import anyio
import anyio.lowlevel

from ..formats.judge import Judge
from ..formats.secrets import Redactor
from ..formats.trial_folder import TrialFolder, printable
from ..formats.verdicts import PASSING_CAUSES
from ..sandbox.documents import DOCUMENTS, Document
from ..sandbox.interface import SandboxError
from ..sandbox.survey import survey
from ..store.journal import Inbox, Journal, Outbox, post
from ..store.records import JudgeApplied, Trial, Withdrawn
from ..store.run import JudgmentRow, StoredRun
from .messages import Assignment, Finished, OnSettled, Progress, Settled
from .trial_reading import broken_trial
from .verifier_reader import verifier_reader

# Evidence is held in memory until its judgment ends. One judgment may be larger; then it runs alone.
MAX_EVIDENCE_IN_FLIGHT = 128 << 20
_READERS_AT_ONCE = 64


class OpenRun(NamedTuple):
    name: str
    stored: StoredRun
    journal: Journal
    applied: dict[str, JudgeApplied]
    """Each judge's version in the log."""


class Order(NamedTuple):
    """What is wanted of some trials."""

    judges: Sequence[JudgeApplied]
    keep_history: bool = False
    """Leave alone a trial that an earlier version of the judge has settled."""
    only: frozenset[str] | None = None
    """The ids of the trials to judge, if not all. The others are still recorded."""
    held: Sequence[str] = ()
    """Further judges that are wanted, but cannot work now."""


class Policy(NamedTuple):
    concurrency: int
    retry_failed: bool = False
    tasks: Path | None = None
    afresh: bool = False
    """No earlier judgment stands."""
    stops_alone: bool = False
    """A provider's outage ends only the judgments that meet it."""


class Supervised(NamedTuple):
    judge: Judge
    inbox: Outbox[Assignment]


def _is_removed_from_its_job(folder: str, launched: Path | None) -> bool:
    job = Path(folder).parent
    has_moved_with_the_store = launched is not None and job.parts[-2:] == launched.parts[-2:]
    return not os.path.exists(f"{folder}/result.json") and (has_moved_with_the_store or os.path.isdir(job))


def _has_gone(trial: Trial) -> bool:
    return trial.cause == "unfinished" and not os.path.isdir(trial.folder)


class Scheduler:
    """Several runs may be admitted to at once. They get free places in turn, however large they are."""

    def __init__(
        self,
        supervisors: Mapping[str, Supervised],
        progress: Outbox[Progress],
        settled: OnSettled | None,
        policy: Policy,
        redactor: Redactor,
    ) -> None:
        self._supervisors = supervisors
        self._progress = progress
        self._settled = settled
        self._policy = policy
        self._redactor = redactor
        self._in_flight: Counter[str] = Counter()
        self._bytes_in_flight = 0
        self._turn = anyio.Lock(fast_acquire=True)
        self._freed = anyio.Event()
        self._unsettled: dict[tuple[str, str], tuple[int, Settled]] = {}
        """For each run's trial folder: how many judgments it still waits for, and the others' results."""

    async def collect(self, inbox: Inbox[Finished | SandboxError]) -> None:
        """Must be running for anything else here to finish."""
        with inbox:
            async for message in inbox:
                if isinstance(message, SandboxError):
                    raise message
                assignment, judgment, stop = message
                run, trial = assignment.run, assignment.trial
                await post(self._progress, Progress(**{judgment.status if judgment else "standing": 1}))
                if (key := (run, trial.folder)) in self._unsettled:
                    waiting_for, settled = self._unsettled[key]
                    settled.judgments.extend([judgment] if judgment else [])
                    settled.owing.update(stop)
                    await self._count_down(key, waiting_for - 1, settled)
                self._in_flight -= Counter([run])
                self._bytes_in_flight -= assignment.survey.size
                self._freed.set()
                self._freed = anyio.Event()

    async def drain(self, run: OpenRun) -> None:
        while self._in_flight[run.name]:
            await self._freed.wait()

    async def apply(self, run: OpenRun, judge: JudgeApplied) -> None:
        if run.applied.get(judge.name) != judge:
            run.applied[judge.name] = judge
            await run.journal.note(judge)

    async def admit(self, run: OpenRun, order: Order, folders: Sequence[str], seen: dict[str, str]) -> None:
        """Returns once all their judgments are under way. `seen` is each trial's folder so far, by its id."""
        for first in range(0, len(folders), _READERS_AT_ONCE):
            for trial, is_news in await self._read(run, folders[first : first + _READERS_AT_ONCE]):
                if _has_gone(trial):
                    await self._let_go_of(run, trial)
                    continue
                if seen.setdefault(trial.id, trial.folder) != trial.folder:
                    detail = f"the same trial as {seen[trial.id]}, which is the one that counts"
                    trial = broken_trial(TrialFolder(trial.folder, self._redactor), trial.stamp, "duplicate", detail)
                    is_news = True
                if is_news:
                    await run.journal.note(trial)
                await self._consider(run, order, trial)

    async def admit_stored(
        self, run: OpenRun, order: Order, folders: Sequence[str], seen: dict[str, str], launched: Path | None
    ) -> int:
        """The run's other trials: the store outlives a job's folder, and so does what judges have read from it.
        Returns how many have gone from a job that is still there."""
        given = set(map(printable, folders))
        missed = 0
        for row in (row for row in run.stored.each_trial() if row.id not in seen and row.folder not in given):
            await anyio.lowlevel.checkpoint()
            is_removed = _is_removed_from_its_job(row.folder, launched)
            # Harbor deletes a trial that broke in order to run it again, under another name.
            if is_removed and row.status != "scored":
                await run.journal.note(Withdrawn(trial=row.id))
                continue
            missed += is_removed
            await post(self._progress, Progress(total=max(len(order.judges), 1)))
            await self._consider(run, order, run.stored.trial(row))
        return missed

    async def _let_go_of(self, run: OpenRun, gone: Trial) -> None:
        """A trial whose folder was deleted while it waited."""
        if (row := run.stored.trial_in(gone.folder)) and row.status != "scored":
            await run.journal.note(Withdrawn(trial=row.id))
        await self._count_down((run.name, gone.folder), 0, Settled(run.name, gone.folder, gone.name, [], {}))

    async def _read(self, run: OpenRun, folders: Sequence[str]) -> list[tuple[Trial, bool]]:
        outbox, inbox = anyio.create_memory_object_stream[tuple[Trial, bool]](len(folders))
        with inbox:
            with outbox:
                async with anyio.create_task_group() as readers:
                    for path in folders:
                        row = run.stored.trial_in(printable(path))
                        # A copy may since have become the only one.
                        known = run.stored.trial(row) if row and row.cause != "duplicate" else None
                        readers.start_soon(verifier_reader, TrialFolder(path, self._redactor), known, outbox.clone())
            return sorted((inbox.receive_nowait() for _ in folders), key=lambda read: read[0].folder)

    async def _consider(self, run: OpenRun, order: Order, trial: Trial) -> None:
        if order.only is not None and trial.id not in order.only:
            await post(self._progress, Progress(total=-max(len(order.judges), 1)))
            return
        needed = [
            (judge, assignment)
            for judge in order.judges
            if (assignment := self._assignment(run, judge, trial, order.keep_history))
        ]
        if standing := max(len(order.judges), 1) - len(needed):
            await post(self._progress, Progress(standing=standing))
        settled = Settled(run.name, trial.folder, trial.name, [], dict.fromkeys(order.held))
        await self._count_down((run.name, trial.folder), len(needed), settled)
        for judge, assignment in needed:
            await self.apply(run, judge)
            await self._assign(self._supervisors[judge.name].inbox, assignment)

    async def _count_down(self, key: tuple[str, str], waiting_for: int, settled: Settled) -> None:
        if self._settled is None:
            return
        if waiting_for:
            self._unsettled[key] = waiting_for, settled
        else:
            self._unsettled.pop(key, None)
            await self._settled(settled)

    def _assignment(self, run: OpenRun, applied: JudgeApplied, trial: Trial, keep_history: bool) -> Assignment | None:
        if not applied.covers(trial.dataset):
            return None
        judge = self._supervisors[applied.name].judge
        stamp, latest = run.stored.standing(applied, trial.id) or (None, None)
        if keep_history and not latest:
            history = run.stored.earlier(applied, trial.id)
            if history and history.cause not in PASSING_CAUSES:
                return None
        folder = TrialFolder(trial.folder, self._redactor)
        found = survey(trial, folder, judge.for_task(trial.task), self._policy.tasks, stamp)
        is_same = found.has_files_of(stamp) if keep_history else stamp == found.stamp
        # A skip costs nothing, and what it lacked may since have been kept for another judge.
        if latest and is_same and latest.status != "skipped" and self._is_settled(latest, judge):
            return None
        reusable = [row for row in run.stored.attempts(trial.id, applied.fingerprint) if self._is_settled(row, judge)]
        is_there = os.path.isdir(trial.folder)
        kept = {
            read: Document(run.stored.blob(record.sha256), record.note, record.gaps)
            for read in (("instruction",) if is_there else DOCUMENTS)
            # An instruction that was once given with --tasks is better than one derived from the trajectory.
            if (record := run.stored.kept(trial.id, read)) and not (is_there and record.note)
        }
        found = found._replace(size=found.size + sum(len(document.data) for document in kept.values()))
        return Assignment(run.name, trial, found, kept, reusable, run.journal)

    def _is_settled(self, row: JudgmentRow, judge: Judge) -> bool:
        """Whether a judgment needs no second try on the same evidence."""
        if self._policy.afresh or row.status != "failed":
            return not self._policy.afresh
        return not self._policy.retry_failed and row.cause not in PASSING_CAUSES and row.limits == judge.limits

    async def _assign(self, supervisor: Outbox[Assignment], assignment: Assignment) -> None:
        async with self._turn:
            while (count := self._in_flight.total()) and (
                count >= self._policy.concurrency
                or self._bytes_in_flight + assignment.survey.size > MAX_EVIDENCE_IN_FLIGHT
            ):
                await self._freed.wait()
            self._in_flight[assignment.run] += 1
            self._bytes_in_flight += assignment.survey.size
            supervisor.send_nowait(assignment)  # Its inbox holds as many as may be in flight.
