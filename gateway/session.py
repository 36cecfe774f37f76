"""One judgment's calls: its policy, its quota, and its retries."""

from collections.abc import Mapping
from typing import NamedTuple

import anyio

from ..formats.frames import ModelCall, ModelReply
from ..formats.judge import Route
from ..formats.provider_errors import error_body
from ..formats.secrets import Redactor
from ..formats.verdicts import Failed
from ..store.journal import Inbox, Journal, Outbox, post
from ..store.records import CallEnded, Caller, blob
from .line import Attempt, Line, ProviderStop, Request
from .policy import Admitted, Refused, admit
from .retries import Retry, SlowDown, Standing, Stop, decide

CALLS_AT_ONCE = 16
# Every refusal is logged, so a sandbox that keeps asking must not be able to fill the disk.
MAX_REFUSALS = 256
MAX_REFUSED_BODY_BYTES = 64 << 10


class Held(NamedTuple):
    """Whether any of the session's calls is waiting for the provider's limits. That time is not the judge's."""

    waiting: bool


class Session(NamedTuple):
    """Closing `calls` abandons the calls in flight. `answers` closes once all of them are in the journal."""

    caller: Caller
    routes: tuple[Route, ...]
    max_calls: int
    calls: Inbox[ModelCall]
    answers: Outbox[ModelReply | Held]
    journal: Journal


class SessionServer:
    def __init__(self, session: Session, lines: Mapping[str, Line], redactor: Redactor) -> None:
        self._session = session
        self._lines = lines
        self._redactor = redactor
        self._calls_left = session.max_calls
        self._refusals = 0
        self._held = 0
        self._places = anyio.Semaphore(CALLS_AT_ONCE, fast_acquire=True)

    async def serve(self) -> None:
        with self._session.calls, self._session.answers:
            async with anyio.create_task_group() as calls:
                async for call in self._session.calls:
                    if self._refusals >= MAX_REFUSALS:
                        break
                    await self._places.acquire()
                    calls.start_soon(self._answer, call)
                calls.cancel_scope.cancel()

    async def _answer(self, call: ModelCall) -> None:
        await self._tell(await self._reply_to(call))
        self._places.release()

    async def _reply_to(self, call: ModelCall) -> ModelReply:
        route = next((route for route in self._session.routes if route.provider.name == call.provider), None)
        if route is None:
            decision: Admitted | Refused = Refused("provider", "not one that the rubric uses")
        else:
            decision = admit(route.provider, route.models, call.path, call.body)
        if isinstance(decision, Refused):
            failure = Failed("policy", f"the gateway refused the call: {decision.field}: {decision.reason}")
            return await self._refuse(call, decision.model, failure)
        # Charge up front: otherwise parallel calls could each spend the same remainder.
        if self._calls_left == 0:
            limit = self._session.max_calls
            failure = Failed("quota", f"the judge has used its {limit} calls; raise max_calls in judge.toml")
            return await self._refuse(call, decision.model, failure)
        self._calls_left -= 1
        return await self._forward(call, decision, self._lines[call.provider])

    async def _forward(self, call: ModelCall, admitted: Admitted, line: Line) -> ModelReply:
        request = self._request(call, call.body)
        failures = rate_limits = 0
        wait = 0.0
        while True:
            if wait or not line.throttle.enter_nowait():
                await self._wait_for_turn(line, wait)
            sent_at = anyio.current_time()
            try:
                attempt = await line.call(request, admitted, call.timeout, self._session.journal)
            finally:
                line.throttle.leave()
            if attempt.outcome == "answered":
                return _reply(call, attempt, None)
            if attempt.error and attempt.error.kind == "rate_limit":
                rate_limits += 1
            else:
                failures += 1
            troubled_for = anyio.current_time() - (line.troubled_since or sent_at)
            standing = Standing(failures, rate_limits, line.has_served, troubled_for, line.given_up)
            match decide(line.route, attempt, standing):
                case Stop(reason):
                    raise ProviderStop(reason)
                case Failed() as failure:
                    line.given_up += failure.cause == "provider_error"
                    self._calls_left += attempt.outcome == "turned_away"
                    return _reply(call, attempt, failure)
                case SlowDown(asked):
                    line.throttle.limited(sent_at, asked)
                    wait = 0.0
                case Retry(wait, everyone):
                    line.throttle.pause(wait if everyone else 0)
            # A call that was turned away keeps its charge for the next try; any other has used it.
            if attempt.outcome != "turned_away":
                if self._calls_left == 0:
                    return _reply(call, attempt, Failed("provider_error", f"{attempt.detail}; no call is left"))
                self._calls_left -= 1

    async def _wait_for_turn(self, line: Line, wait: float) -> None:
        self._held += 1
        await self._tell(Held(True))
        await anyio.sleep(wait)
        await line.throttle.enter()
        self._held -= 1
        try:
            await self._tell(Held(self._held > 0))
        except BaseException:
            line.throttle.leave()
            raise

    async def _refuse(self, call: ModelCall, model: str | None, failure: Failed) -> ModelReply:
        self._refusals += 1
        request = self._request(call, call.body[:MAX_REFUSED_BODY_BYTES])
        started = request.started(model)
        ended = CallEnded(id=started.id, outcome="refused", status=400, detail=failure.detail)
        await self._session.journal.note(request.body, started, ended)
        return ModelReply(call.id, 400, error_body(f"hemra_{failure.cause}", failure.detail), failure)

    def _request(self, call: ModelCall, body: bytes) -> Request:
        return Request(self._session.caller, call.provider, call.path, blob(self._redactor.data(body)))

    async def _tell(self, message: ModelReply | Held) -> None:
        await post(self._session.answers, message)


def _reply(call: ModelCall, attempt: Attempt, failure: Failed | None) -> ModelReply:
    if attempt.response is None:
        return ModelReply(call.id, 502, error_body("hemra_upstream", attempt.detail or ""), failure)
    return ModelReply(call.id, attempt.response.status, attempt.response.body, failure)
