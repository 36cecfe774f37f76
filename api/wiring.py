"""Wires the actors of a run together, under one task group."""

import signal
import threading
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial

import anyio
from anyio.abc import TaskGroup

from ..actors.log_writer import LogWriter
from ..actors.messages import Assignment, Finished, Progress
from ..actors.scheduler import OpenRun, Policy, Scheduler, Supervised
from ..actors.supervisor import Supervisor
from ..actors.tally import tally
from ..formats.errors import first_of
from ..formats.judge import Judge
from ..gateway.actor import gateway
from ..gateway.keys import known_keys
from ..gateway.line import ProviderStop
from ..gateway.session import Session
from ..rubric.scoring import score_range
from ..sandbox.interface import Sandboxes
from ..store.folder import Store
from ..store.journal import Entry, Journal, Outbox
from ..store.log import LogAppender
from ..store.records import JobAdded, JudgeApplied
from .planning import Plan


class Interrupted(Exception):
    """Ctrl-C, or SIGTERM."""


class Wiring:
    def __init__(
        self,
        store: Store,
        judges: Mapping[str, Judge],
        sandboxes: Mapping[str, Sandboxes],
        keys: dict[str, str],
        policy: Policy,
    ) -> None:
        self._store = store
        self._judges = judges
        self._sandboxes = sandboxes
        self._keys = keys
        self._policy = policy

    async def run(self, plans: list[Plan], show: Callable[[Progress], None]) -> ProviderStop | Interrupted | None:
        """Returns why it stopped early, if it did. Either way, all that was finished is on disk."""
        stopped: ProviderStop | Interrupted | None = None
        progress, tallied = anyio.create_memory_object_stream[Progress](256)
        # The log writers outlive the work, so that a stop cannot cancel a write.
        async with anyio.create_task_group() as writers:
            writers.start_soon(tally, tallied, show)
            with progress, ExitStack() as open_runs:
                progress.send_nowait(Progress(sum(len(plan.folders) * max(len(plan.judges), 1) for plan in plans)))
                runs = [partial(self._open_run, plan, writers, progress, open_runs) for plan in plans]
                try:
                    await self._work(runs, progress)
                except* (ProviderStop, Interrupted) as group:
                    stopped = first_of(group)
        return stopped

    async def _work(self, runs: "list[partial[OpenRun]]", progress: Outbox[Progress]) -> None:
        redactor = known_keys(self._keys)
        room = self._policy.concurrency
        sessions, gateway_inbox = anyio.create_memory_object_stream[Session](room)
        finished, scheduler_inbox = anyio.create_memory_object_stream[Finished](room)
        async with anyio.create_task_group() as watching:
            watching.start_soon(_watch_signals)
            with scheduler_inbox:
                async with anyio.create_task_group() as actors:
                    actors.start_soon(gateway, gateway_inbox, self._keys, redactor)
                    with sessions, finished, ExitStack() as outboxes:
                        supervised = {}
                        for name, judge in self._judges.items():
                            outbox, inbox = anyio.create_memory_object_stream[Assignment](room)
                            supervised[name] = Supervised(judge, outboxes.enter_context(outbox))
                            box, tasks = self._sandboxes[name], self._policy.tasks
                            supervisor = Supervisor(judge, box, sessions.clone(), redactor, tasks)
                            actors.start_soon(supervisor.run, inbox, finished.clone())
                        await Scheduler(supervised, scheduler_inbox, progress, self._policy, redactor).run(runs)
            watching.cancel_scope.cancel()

    def _open_run(self, plan: Plan, writers: TaskGroup, progress: Outbox[Progress], open_runs: ExitStack) -> OpenRun:
        log = LogAppender(self._store.log_path(plan.name))
        outbox, inbox = anyio.create_memory_object_stream[Entry](256)
        open_runs.enter_context(outbox)
        stored = open_runs.enter_context(self._store.open(plan.name))
        writers.start_soon(LogWriter(log, self._store.open(plan.name), progress.clone()).run, inbox)
        judges = [
            JudgeApplied(
                name=name,
                fingerprint=judge.fingerprint(self._sandboxes[name].runtime),
                description=judge.settings.description,
                reads=judge.reads,
                models=judge.models,
                datasets=datasets,
                score_range=score_range(judge.rubric),
            )
            for name, (judge, datasets) in plan.judges.items()
        ]
        applied, known_jobs = stored.judges(), stored.jobs()
        new_jobs = [JobAdded(folder=job.folder) for job in plan.jobs if job.folder not in known_jobs]
        outbox.send_nowait(Entry([*new_jobs, *(judge for judge in judges if applied.get(judge.name) != judge)]))
        return OpenRun(plan.name, plan.folders, judges, stored, Journal(outbox))


async def _watch_signals() -> None:
    if threading.current_thread() is threading.main_thread():
        with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
            async for _ in signals:
                raise Interrupted
