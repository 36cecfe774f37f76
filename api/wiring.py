"""Wires the actors together, under one task group."""

from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable, Mapping
from contextlib import ExitStack, asynccontextmanager
from typing import NamedTuple

import anyio
from anyio.abc import TaskGroup

from ..actors.log_writer import LogWriter
from ..actors.messages import Assignment, Finished, Progress, Settled
from ..actors.scheduler import OpenRun, Policy, Scheduler, Supervised
from ..actors.supervisor import Supervisor
from ..actors.tally import tally
from ..formats.judge import Judge
from ..formats.secrets import Redactor
from ..gateway.session import Session
from ..rubric.scoring import score_range
from ..sandbox.interface import Sandboxes
from ..store.folder import Store
from ..store.journal import Entry, Inbox, Journal, Outbox
from ..store.log import LogAppender
from ..store.records import JobAdded, JudgeApplied
from ..store.run import StoredRun

Writer = Callable[[Inbox[Entry]], Awaitable[None]]


class Parts(NamedTuple):
    """What is wired. A dry run has stand-ins for some."""

    judges: Mapping[str, Judge]
    sandboxes: Mapping[str, Sandboxes]
    redactor: Redactor
    gateway: Callable[[Inbox[Session]], Coroutine[None, None, None]]
    open_log: Callable[[str, Outbox[Progress]], tuple[StoredRun, Writer]]


def open_log(store: Store, name: str, progress: Outbox[Progress]) -> tuple[StoredRun, Writer]:
    """Raises `InputError` if another process is writing to the run."""
    with ExitStack() as on_error:
        log = LogAppender(store.log_path(name))
        on_error.callback(log.close)
        stored, index = (on_error.enter_context(store.open(name)) for _ in range(2))
        writer = LogWriter(log, index, on_error.enter_context(progress.clone()))
        on_error.pop_all()
    return stored, writer.run


class Works:
    """The running actors, as the one who gives them work sees them."""

    scheduler: Scheduler
    gateway: Outbox[Session]

    def __init__(self, parts: Parts, writers: TaskGroup, progress: Outbox[Progress]) -> None:
        self.progress = progress
        self._parts = parts
        self._writers = writers
        self._open: dict[str, tuple[OpenRun, anyio.Event]] = {}

    def open(self, name: str) -> OpenRun:
        stored, writer = self._parts.open_log(name, self.progress)
        outbox, inbox = anyio.create_memory_object_stream[Entry](256)
        run, written = self._open[name] = OpenRun(name, stored, Journal(outbox), stored.judges()), anyio.Event()

        async def write() -> None:
            await writer(inbox)
            written.set()

        self._writers.start_soon(write)
        return run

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
        return JudgeApplied(
            name=judge.name,
            fingerprint=judge.fingerprint(self._parts.sandboxes[judge.name].runtime),
            description=judge.settings.description,
            reads=judge.reads,
            models=judge.models,
            datasets=datasets,
            score_range=score_range(judge.rubric),
        )

    def _let_go(self, name: str) -> anyio.Event:
        run, written = self._open.pop(name)
        run.journal.outbox.close()
        run.stored.close()
        return written


@asynccontextmanager
async def wired(
    parts: Parts, policy: Policy, show: Callable[[Progress], None], settled: Outbox[Settled] | None = None
) -> AsyncIterator[Works]:
    """However the block ends, all that was finished is on disk. What stopped it comes out in a group."""
    progress, tallied = anyio.create_memory_object_stream[Progress](256)
    stop: Exception | None = None
    # The log writers outlive the work, so that no stop can cancel a write.
    async with anyio.create_task_group() as writers:
        writers.start_soon(tally, tallied, show)
        works = Works(parts, writers, progress)
        try:
            async with _actors(works, parts, policy, settled):
                yield works
        except Exception as error:
            stop = error
        finally:
            works.let_go_of_all()
            progress.close()
    if stop:
        raise stop


@asynccontextmanager
async def _actors(works: Works, parts: Parts, policy: Policy, settled: Outbox[Settled] | None) -> AsyncIterator[None]:
    room = policy.concurrency
    works.gateway, gateway_inbox = anyio.create_memory_object_stream[Session](room)
    finished, scheduler_inbox = anyio.create_memory_object_stream[Finished](room)
    async with anyio.create_task_group() as actors:
        actors.start_soon(parts.gateway, gateway_inbox)
        with works.gateway, finished, ExitStack() as outboxes:
            supervised = {}
            for name, judge in parts.judges.items():
                outbox, inbox = anyio.create_memory_object_stream[Assignment](room)
                supervised[name] = Supervised(judge, outboxes.enter_context(outbox))
                supervisor = Supervisor(
                    judge, parts.sandboxes[name], works.gateway.clone(), parts.redactor, policy.tasks
                )
                actors.start_soon(supervisor.run, inbox, finished.clone())
            works.scheduler = Scheduler(supervised, works.progress, settled, policy, parts.redactor)
            actors.start_soon(works.scheduler.collect, scheduler_inbox)
            yield
