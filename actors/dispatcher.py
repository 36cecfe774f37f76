"""The dispatcher: holds what the daemon has yet to do, and keeps a shift of actors working at it.

It recovers from everything in one way. An outage or an edited judge ends the shift, and the next begins from the
backlogs and the store, as a repeated `hemra run` would.
"""

import math
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager
from typing import NamedTuple, assert_never

import anyio

from ..formats.errors import HemraError, first_of
from ..formats.judge import Judge
from ..formats.verdicts import Scored
from ..report.status import JudgeStatus, RunStatus, Setback, State, wait
from ..sandbox.choice import NoSandbox
from ..store.journal import Inbox
from .backlog import Backlog, Wish
from .messages import Settled
from .roster import Roster, Tell
from .shift import Bell, Shift
from .watch_list import Sighting
from .watcher import Edited, Sighted
from .works import Works

_LONGEST_PAUSE_SECONDS = 60
_MAX_SETBACKS = 50


class Submit(NamedTuple):
    run: str
    wishes: list[tuple[Wish, list[str]]]
    judges: list[Judge]


class Cancel(NamedTuple):
    run: str
    dropped: anyio.Future[int]


class Drain(NamedTuple):
    """Finish the judgments under way, within this time, and stop."""

    seconds: float


class Picture(NamedTuple):
    state: State
    why: str | None
    judges: list[JudgeStatus]
    runs: list[RunStatus]
    setbacks: list[Setback]


class Ask(NamedTuple):
    picture: anyio.Future[Picture]


ToDispatcher = Sighted | Edited | Settled | Submit | Cancel | Drain | Ask


class _OutOfTime(Exception):
    """A drain's time is up."""


class Dispatcher:
    def __init__(
        self,
        roster: Roster,
        wish_for: Callable[[Sighting], Wish],
        start_shift: Callable[[Mapping[str, Judge]], AbstractAsyncContextManager[Works]],
        tell: Tell,
    ) -> None:
        """`wish_for` says what to do with a watched trial, or raises why nothing can be."""
        self._roster = roster
        self._wish_for = wish_for
        self._start_shift = start_shift
        self._tell = tell
        self._backlogs: dict[str, Backlog] = {}
        self._unfinished: list[Sighting] = []
        self._refused: dict[tuple[str, str], list[str]] = {}
        self._setbacks: dict[tuple[str, str, str], Setback] = {}
        self._bell = Bell()
        self._shift: Shift | None = None
        self._outage: str | None = None
        self._pauses = 0
        self._stop_by = math.inf

    async def run(self, inbox: Inbox[ToDispatcher]) -> Picture:
        """Returns after a `Drain`, with what is left."""

        async def listen() -> None:
            async for message in inbox:
                self._handle(message)
                if self._shift and (self._roster.offered or self._is_draining):
                    self._shift.end()

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(listen)
            while not self._is_draining:
                await self._work_a_shift()
            tasks.cancel_scope.cancel()
        return self._picture()

    @property
    def _has_work(self) -> bool:
        return any(backlog.waiting for backlog in self._backlogs.values())

    @property
    def _is_draining(self) -> bool:
        return self._stop_by < math.inf

    def _handle(self, message: ToDispatcher) -> None:
        match message:
            case Ask(picture):
                picture.return_value = self._picture()
                return
            case Settled():
                self._settle(message)
            case Sighted():
                self._unfinished = message.unfinished
                for sighting in message.finished:
                    try:
                        self._add(sighting.run, self._wish_for(sighting), [sighting.trial])
                    except HemraError as error:
                        self._refused.setdefault((sighting.run, str(error)), []).append(sighting.trial)
            case Submit(run, wishes, judges):
                for judge in judges:
                    self._roster.offer(judge)
                for wish, folders in wishes:
                    self._add(run, wish, folders)
            case Cancel(run, dropped):
                dropped.return_value = self._backlogs[run].cancel() if run in self._backlogs else 0
                self._tell("cancelled", run=run, dropped=dropped.return_value)
            case Edited(judge):
                self._roster.reload(judge)
            case Drain(seconds):
                self._stop_by = time.time() + seconds
                self._tell("draining", seconds=seconds)
            case _:
                assert_never(message)
        self._bell.ring()

    def _add(self, run: str, wish: Wish, folders: list[str]) -> None:
        backlog, now = self._backlogs.setdefault(run, Backlog()), time.time()
        for folder in folders:
            backlog.add(folder, wish, now)

    def _settle(self, settled: Settled) -> None:
        for judgment in settled.judgments:
            run, judge, outcome = settled.run, judgment.judge, judgment.outcome
            facts = {"status": judgment.status, "cause": judgment.cause, "score": judgment.score}
            self._tell("judged", run=run, trial=settled.trial, judge=judge, **facts)
            if isinstance(outcome, Scored):
                self._end_outage()
                continue
            known = self._setbacks.pop(key := (run, judge, outcome.cause), None)
            count = known.count + 1 if known else 1
            self._setbacks[key] = Setback(
                run, judge, judgment.status, outcome.cause, count, settled.trial, outcome.detail
            )
            if len(self._setbacks) > _MAX_SETBACKS:
                del self._setbacks[next(iter(self._setbacks))]
        if backlog := self._backlogs.get(settled.run):
            backlog.settle(settled, time.time())
            if not backlog.waiting:
                self._tell("run_settled", run=settled.run)
        if not self._has_work:
            self._end_outage()

    def _end_outage(self) -> None:
        if self._outage:
            self._outage, self._pauses = None, 0
            self._tell("resumed")

    async def _work_a_shift(self) -> None:
        offers = self._roster.take_offers()
        problem = None
        try:
            async with self._start_shift(self._roster.in_use | offers) as works, anyio.create_task_group() as tasks:
                self._roster.accept(offers)
                offers = {}
                if not self._has_work:
                    self._end_outage()
                if not self._roster.offered and not self._is_draining:
                    tasks.start_soon(self._limit_the_drain)
                    self._shift = Shift(works, dict(self._roster.in_use), self._backlogs, self._bell)
                    await self._shift.run()
                    tasks.cancel_scope.cancel()
        except* _OutOfTime:
            pass
        except* HemraError as group:
            problem = first_of(group)
        self._shift = None
        for backlog in self._backlogs.values():
            backlog.put_back(backlog.taken)
        if offers and isinstance(problem, NoSandbox):
            self._roster.refuse(offers, str(problem))
        elif problem:
            self._roster.offered = offers | self._roster.offered
            await self._pause(str(problem))

    async def _limit_the_drain(self) -> None:
        while time.time() < self._stop_by:
            await self._bell.wait(self._stop_by)
        raise _OutOfTime

    async def _pause(self, why: str) -> None:
        self._outage = why
        self._pauses += 1
        seconds = min(2 ** min(self._pauses - 1, 10), _LONGEST_PAUSE_SECONDS)
        self._tell("paused", why=why, seconds=seconds)
        for backlog in self._backlogs.values():
            backlog.forgive()
        with anyio.move_on_after(seconds):
            while not self._is_draining:
                await self._bell.wait()
        # An edit that was refused while the engine was away may be sound.
        for name in list(self._roster.problems):
            self._roster.reload(name)

    def _picture(self) -> Picture:
        now = time.time()
        runs = {
            name: RunStatus(name, backlog.waits(now), now - next(iter(backlog.waiting.values())).since)
            for name, backlog in self._backlogs.items()
            if backlog.waiting
        }
        state: State = "draining" if self._is_draining else "paused" if self._outage else "judging" if runs else "idle"
        unfinished: dict[str, list[str]] = {}
        for sighting in self._unfinished:
            unfinished.setdefault(sighting.run, []).append(sighting.trial)
        others = [
            (run, wait("unfinished", "no whole result.json yet", sorted(them))) for run, them in unfinished.items()
        ]
        others += [(run, wait("blocked", why, them)) for (run, why), them in self._refused.items()]
        for run, one in others:
            runs.setdefault(run, RunStatus(run, [], 0.0)).waits.append(one)
        changing = "finishing the judgments under way, before a judge changes" if self._roster.offered else None
        setbacks = list(self._setbacks.values())
        return Picture(state, self._outage or changing, self._roster.statuses(), list(runs.values()), setbacks)
