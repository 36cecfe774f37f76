"""The supervisor, one for each judge: takes each assigned trial from evidence to a judgment on disk."""

import os
import time
from functools import partial
from pathlib import Path

import anyio

from ..formats.judge import Judge
from ..formats.secrets import Redactor
from ..formats.trial_folder import NotRecorded, TrialFolder
from ..formats.verdicts import Failed, Skipped
from ..gateway.session import Session
from ..sandbox.evidence import Evidence, collect
from ..sandbox.interface import SandboxError, Sandboxes
from ..store.journal import Inbox, Outbox, post
from ..store.records import Caller, Judgment, Reused
from ..store.run import JudgmentRow
from .hearing import Court
from .messages import Assignment, Finished

# Below this, reading the evidence takes less than a hop to a thread.
_READ_INLINE_BYTES = 256 << 10


class Supervisor:
    def __init__(
        self, judge: Judge, sandboxes: Sandboxes, gateway: Outbox[Session], redactor: Redactor, tasks: Path | None
    ) -> None:
        self._judge = judge
        self._fingerprint = judge.fingerprint(sandboxes.runtime)
        self._sandboxes = sandboxes
        self._gateway = gateway
        self._court = Court(judge, sandboxes, gateway, redactor)
        self._redactor = redactor
        self._tasks = tasks

    async def run(self, inbox: Inbox[Assignment], scheduler: Outbox[Finished | SandboxError]) -> None:
        """If cancelled, judgments under way leave no record but their calls, and are made again next time."""

        async def attend(assignment: Assignment) -> None:
            try:
                await post(scheduler, Finished(assignment, await self._settle(assignment)))
            except SandboxError as outage:
                # Raised here, it would abandon this judge's sessions while the gateway still served them.
                await post(scheduler, outage)

        with inbox, scheduler, self._gateway:
            async with anyio.create_task_group() as judgments:
                async for assignment in inbox:
                    judgments.start_soon(attend, assignment)

    async def _settle(self, assignment: Assignment) -> Judgment | None:
        trial, began = assignment.trial, time.time()
        evidence = await self._gather(assignment)
        digest = f"{evidence.cause}: {evidence.detail}" if isinstance(evidence, Skipped) else evidence.digest
        if earlier := _still_holding(assignment.reusable, evidence, digest):
            await self._reuse(assignment, earlier)
            return None
        record = partial(
            Judgment,
            attempt=(attempt := os.urandom(10).hex()),
            trial=trial.id,
            judge=self._judge.name,
            fingerprint=self._fingerprint,
            digest=digest,
            stamp=assignment.survey.stamp,
            limits=self._judge.limits,
            at=began,
        )
        if isinstance(evidence, Skipped):
            await assignment.journal.note(skip := record(outcome=evidence))
            return skip
        verdict = await self._court.hear(evidence, Caller(self._judge.name, trial.id, attempt), assignment.journal)
        if isinstance(verdict.outcome, Failed) and verdict.outcome.cause == "sandbox":
            await self._sandboxes.check()  # An outage stops the work; it is no failure of this judgment.
        judgment = record(
            outcome=verdict.outcome,
            seconds=time.time() - began,
            sandbox=self._sandboxes.kind,
            criteria=verdict.criteria,
            evidence=evidence.account(verdict, self._judge.rubric.runs_code),
        )
        await assignment.journal.commit(*evidence.records, judgment)
        return judgment

    async def _gather(self, assignment: Assignment) -> Evidence | Skipped:
        trial = assignment.trial
        if trial.status == "errored":
            return Skipped("trial_errored", trial.detail or "")
        folder = TrialFolder(trial.folder, self._redactor)
        gather = partial(collect, self._judge, trial, folder, assignment.kept, self._tasks)
        try:
            return gather() if assignment.survey.size < _READ_INLINE_BYTES else await anyio.to_thread.run_sync(gather)
        except NotRecorded as error:
            gone = "" if folder.is_folder("") else f"{trial.folder} has gone: "
            return Skipped("not_recorded", gone + str(error))

    async def _reuse(self, assignment: Assignment, earlier: JudgmentRow) -> None:
        await assignment.journal.note(
            Reused(
                attempt=earlier.attempt,
                trial=earlier.trial,
                judge=self._judge.name,
                fingerprint=self._fingerprint,
                stamp=assignment.survey.stamp,
            )
        )


def _still_holding(reusable: list[JudgmentRow], evidence: Evidence | Skipped, digest: str) -> JudgmentRow | None:
    holding = [row for row in reusable if row.digest == digest]
    if isinstance(evidence, Skipped) and evidence.cause == "not_recorded":
        # Deleting a trial's files does not undo its verdict.
        holding += (row for row in reusable if row.status == "scored")
    return holding[-1] if holding else None
