"""The running actors, as whoever gives them work sees them."""

from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping
from typing import NamedTuple

import anyio
from anyio.abc import TaskGroup

from ..formats.judge import Judge
from ..formats.scales import only_averages, scales_of
from ..formats.scratch import DiskDict
from ..formats.secrets import Redactor
from ..gateway.session import Session
from ..rubric.scoring import score_range
from ..sandbox.interface import Sandboxes, holdup_of
from ..store.journal import Entry, Inbox, Journal, Outbox
from ..store.records import JobAdded, JudgeApplied
from ..store.run import StoredRun
from .admission import Admission
from .messages import Progress
from .scheduler import OpenRun, Scheduler

Writer = Callable[[Inbox[Entry]], Awaitable[None]]


class Parts(NamedTuple):
    """What is wired. A dry run has stand-ins for some."""

    judges: Mapping[str, Judge]
    sandboxes: Mapping[str, Sandboxes]
    redactor: Redactor
    gateway: Callable[[Inbox[Session]], Coroutine[None, None, None]]
    open_log: Callable[[str, Outbox[Progress]], tuple[StoredRun, Writer]]
    as_heard: Callable[[Judge], Judge] = lambda judge: judge
    """The part of a judge that its sandboxes run."""


class Works:
    scheduler: Scheduler
    gateway: Outbox[Session]

    def __init__(self, parts: Parts, writers: TaskGroup, progress: Outbox[Progress]) -> None:
        self.progress = progress
        self._parts = parts
        self._writers = writers
        self._open: dict[str, tuple[OpenRun, Inbox[Entry], anyio.Event]] = {}

    @property
    def holdups(self) -> set[str]:
        """Why some judges' sandboxes cannot start for now."""
        return set(filter(None, map(holdup_of, self._parts.sandboxes.values())))

    def open(self, name: str) -> OpenRun:
        stored, writer = self._parts.open_log(name, self.progress)
        outbox, inbox = anyio.create_memory_object_stream[Entry](256)
        run, written = OpenRun(name, stored, Journal(outbox), stored.judges()), anyio.Event()
        self._open[name] = run, inbox, written

        async def write(entries: Inbox[Entry]) -> None:
            await writer(entries)
            written.set()

        self._writers.start_soon(write, inbox.clone())  # The run may be closed before its writer has begun.
        return run

    def admission(self, run: OpenRun, seen: dict[str, str] | DiskDict[str]) -> Admission:
        return Admission(self.scheduler, run, self._parts.redactor, seen)

    async def close(self, run: OpenRun) -> None:
        """Returns once its judgments have ended, and its log is on disk and free for another writer."""
        await self.scheduler.drain(run)
        await self._let_go(run.name).wait()

    def let_go_of_all(self) -> None:
        for name in list(self._open):
            self._let_go(name)

    async def add_jobs(self, run: OpenRun, folders: Iterable[str]) -> None:
        if new := sorted(set(folders) - set(run.stored.jobs())):
            await run.journal.note(*(JobAdded(folder=folder) for folder in new))

    def application(self, judge: Judge, datasets: list[str] | None) -> JudgeApplied:
        lows, highs = zip(*(score_range(edition.rubric) for edition in judge.editions), strict=True)
        return JudgeApplied(
            name=judge.name,
            fingerprint=judge.fingerprint(self._parts.sandboxes[judge.name].runtime),
            description=judge.settings.description,
            reads=judge.reads,
            models=judge.models,
            datasets=datasets,
            score_range=(min(lows), max(highs)),
            scales=scales_of(edition.rubric for edition in judge.editions),
            only_averages=all(only_averages(edition.rubric) for edition in judge.editions),
        )

    def _let_go(self, name: str) -> anyio.Event:
        run, inbox, written = self._open.pop(name)
        run.journal.outbox.close()
        inbox.close()
        run.stored.close()
        return written
