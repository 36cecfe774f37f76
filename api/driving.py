"""Takes planned runs through the actors, until they are done or something stops them."""

import signal
import threading
from collections.abc import Awaitable, Callable
from typing import NamedTuple

import anyio

from ..actors.admission import Admission
from ..actors.messages import Progress
from ..actors.scheduler import OpenRun, Order, Policy
from ..actors.works import Parts, Works
from ..formats.errors import first_of
from ..gateway.line import ProviderStop
from ..gateway.session import Session
from ..sandbox.interface import Note, SandboxError
from ..store.journal import Journal, Outbox, post
from .planning import Plan
from .wiring import wired

_POLL_SECONDS = 0.05

Source = Callable[[Outbox[str], Outbox[Session], Journal, Outbox[Progress]], Awaitable[str | None]]
"""Sends the folders of trials as they end, and returns why it stopped early, if it did."""


class Ending(NamedTuple):
    stopped: str | None = None
    interrupted: bool = False


class _Interrupted(Exception):
    """Ctrl-C, or SIGTERM."""


async def drive(
    parts: Parts,
    policy: Policy,
    plans: list[Plan],
    show: Callable[[Progress], None],
    note: Note,
    source: Source | None = None,
    is_interrupted: Callable[[], bool] | None = None,
) -> Ending:
    ending = Ending()
    try:
        async with wired(parts, policy, show) as works, anyio.create_task_group() as watching:
            watching.start_soon(_watch_signals)
            if is_interrupted:
                watching.start_soon(_watch_caller, is_interrupted)
            await post(works.progress, Progress(sum(len(plan.folders) * max(len(plan.judges), 1) for plan in plans)))
            # Runs are opened in turn and overlap only at their ends, so any number of them fits in memory.
            async with anyio.create_task_group() as closing:
                for plan in plans:
                    run = works.open(plan.name)
                    ending = Ending(await _go_through(works, run, plan, note, source))
                    closing.start_soon(works.close, run)
            watching.cancel_scope.cancel()
    except* (ProviderStop, SandboxError) as group:
        ending = Ending(str(first_of(group)))
    except* _Interrupted:
        ending = Ending(interrupted=True)
    return ending


async def _go_through(works: Works, run: OpenRun, plan: Plan, note: Note, source: Source | None) -> str | None:
    order = Order([works.application(*use) for use in plan.judges.values()], only=plan.only)
    await works.add_jobs(run, (job.folder for job in plan.jobs))
    for judge in order.judges:
        await works.scheduler.apply(run, judge)
    admission = works.admission(run, plan.scratch.dict())
    await _withdraw_dropped(admission, run, plan, note)
    await admission.admit(order, plan.folders, plan.already_read)
    if missed := await admission.admit_stored(order, plan.folders, plan.launch.job if plan.launch else None):
        note(f"{run.name}: {missed:,} stored trial(s) are no longer in the job's folder, and still count.")
    if source is None:
        return None
    ended, arrivals = anyio.create_memory_object_stream[str](1024)

    async def admit_arrivals() -> None:
        with arrivals:
            async for folder in arrivals:
                await admission.admit(order._replace(only=None), [folder])

    async with anyio.create_task_group() as admitting:
        admitting.start_soon(admit_arrivals)
        with ended:
            stopped = await source(ended, works.gateway, run.journal, works.progress)
    return stopped


async def _withdraw_dropped(admission: Admission, run: OpenRun, plan: Plan, note: Note) -> None:
    for job in (job for job in plan.jobs if job.is_transcripts):
        dropped = 0
        for row in (row for row in run.stored.each_trial() if job.has_dropped(row.folder)):
            await admission.withdraw(row)
            dropped += 1
        if dropped:
            note(f"{job.folder}: {dropped:,} transcript(s) were edited or removed; the old ones no longer count.")


async def _watch_caller(is_interrupted: Callable[[], bool]) -> None:
    while True:
        if is_interrupted():
            raise _Interrupted
        await anyio.sleep(_POLL_SECONDS)


async def _watch_signals() -> None:
    if threading.current_thread() is threading.main_thread():
        with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
            async for _ in signals:
                raise _Interrupted
