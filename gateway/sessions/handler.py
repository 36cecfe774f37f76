"""Handles one sandbox's calls. They are retried, throttled, and counted against the run's caps."""

from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from copy import copy
from typing import NoReturn

import anyio
import anyio.lowlevel
import trio

from hemra.common.channels import post
from hemra.common.sandbox_protocol import ModelCall, ModelReply, TunnelData
from hemra.common.verdicts import Cause, Failed
from hemra.formats.providers.outages import PROBE_SECONDS, BadSetup, WaitOut
from hemra.formats.providers.retries import CallRetries, Retry, SlowDown
from hemra.formats.providers.tiers import PROVIDERS_WITH, Tier
from hemra.formats.providers.workarounds import AdaptiveRequest
from hemra.gateway.budget.prices import no_price
from hemra.gateway.budget.quota import Quota, units
from hemra.gateway.budget.run_budget import BudgetReservation
from hemra.gateway.call import AdmittedCall, CallAttempt, CallResult, IncomingRequest
from hemra.gateway.handler import CallHandler, Upstreams, charge, result_of
from hemra.gateway.policy.admit import ANY_MODEL, Admitted, Refused, admit, cap_output
from hemra.gateway.upstream import flex
from hemra.gateway.upstream.client import ProviderClient, ProviderStop
from hemra.gateway.upstream.outage_gate import OutageTooLong
from hemra.gateway.upstream.retries import MAX_RATE_LIMITS, describe_bad_setup, error_of

from .messages import ClockPaused, FromGateway, Session
from .reply_room import affordable_room, is_cut_off, with_room
from .tight_cost import with_tight_cost
from .tunnels import Tunnels

CALLS_AT_ONCE = 16
# Refusals are limited, because each one is logged and a sandbox that keeps asking could fill the disk.
MAX_REFUSALS = 256
_PROBED_PATHS = ("/v1/chat/completions", "/v1/responses", "/v1/messages", "/v1/systemone")


class SessionHandler(CallHandler):
    """Serves one session, from its first message until its inbox closes."""

    _tasks: trio.Nursery

    def __init__(
        self, session: Session, providers: Upstreams, caps: Quota, on_cap: Callable[[], None], tier: Tier = "standard"
    ) -> None:
        super().__init__(session.caller, providers, Quota(session.max_calls, None), session.journal)
        self._session = session
        self._budget = BudgetReservation(caps, min(session.planned_calls, session.max_calls))
        self._on_cap = on_cap
        self._tier = tier
        self._refusals = self._waiting_calls = self._open_calls = self._calls_at_cap = 0
        self._cap_reached: str | None = None

    @property
    def cap_reached(self) -> str | None:
        """The cap that stopped this session. It is None while any of the session's calls is still running."""
        return self._cap_reached if self._calls_at_cap == self._open_calls else None

    async def serve(self) -> None:
        session = self._session
        slots = anyio.Semaphore(CALLS_AT_ONCE, fast_acquire=True)
        async with trio.open_nursery() as tasks:
            self._tasks = tasks
            tunnels = Tunnels(session.token, self, _Unauthenticated(self), self._send, tasks)
            async for message in session.calls:
                if self._refusals >= MAX_REFUSALS or tunnels.exhausted:
                    break
                if isinstance(message, TunnelData):
                    await tunnels.feed(message)
                else:
                    await slots.acquire()
                    tasks.start_soon(self._reply_to, message, slots)
            tasks.cancel_scope.cancel()
        session.calls.close()
        if session.lines:
            await session.lines.queue_captured()
        session.answers.close()
        self._budget.release()

    async def answer(self, request: IncomingRequest) -> CallResult:
        self._open_calls += 1
        try:
            answer = await super().answer(request)
        finally:
            self._open_calls -= 1
        if request.sink and answer.failure:
            await self._send(answer.failure)
        return answer

    def _admit(self, body: bytes, check: Callable[[bytes], Admitted | Refused]) -> Admitted | Refused:
        if shared := self._session.shared_text:
            return shared.admit(body, self._providers.redactor, check)
        return super()._admit(body, check)

    async def _log_refusal(self, request: IncomingRequest, refused: Refused, detail: str) -> None:
        self._refusals += 1
        # Log past the limit, to include the requests that the sandbox had already sent when it was reached.
        if self._refusals <= 2 * MAX_REFUSALS:
            await super()._log_refusal(request, refused, detail)

    async def _reply_to(self, call: ModelCall, slots: anyio.Semaphore) -> None:
        self._budget.expect_parts(min(call.part_calls, self._session.max_calls - self._session.planned_calls))
        response, failure = await self.answer(
            IncomingRequest(call.path, call.body, call.timeout, call.provider, first_body=call.body)
        )
        await self._send(ModelReply(call.id, response.status, response.body, failure))
        slots.release()

    async def _forward(self, call: AdmittedCall) -> CallResult | Refused:
        route, client = call.admitted.rules.route, self._providers.client(call.admitted)
        if call.worst_cost is None and self._budget.caps.max_cost is not None:
            raise ProviderStop(f"--max-cost: {no_price(route.provider.name, call.admitted.model)}")
        if batched := self._from_batch(call):
            return batched
        if not self._budget.has_room_for(units(call.worst_cost or 0)):
            async with self._clock_paused():
                call = await with_tight_cost(call, client, self._journal)
        if call.request.provider and self._budget.caps.max_cost is not None:
            call = call._replace(may_lose_room=True)
        # Do not use flex for a program in the sandbox, such as an agent. It would exceed the program's time limits.
        is_flex = self._tier == "flex" and not call.request.sink and route.provider.name in PROVIDERS_WITH["flex"]
        make_attempt = self._flex_attempt if is_flex else self._attempt
        retries = CallRetries(MAX_RATE_LIMITS)
        wait = 0.0
        own_attempt, was_silent = None, False
        while self.quota.reserve(1, 0):
            async with self._turn(client, follows_silence=was_silent):
                # A probe counts as one of the judge's calls, so it must leave one for the call itself.
                can_probe = self.quota.calls_free >= 1
                probe = self._probe(call, client) if can_probe and client.health.wants_probe(retries) else None
                attempt, sent_at = await make_attempt(self._with_older_cap(probe or call, client), client, wait)
            if probe is None:  # The caller must never get a probe's reply in place of its own.
                own_attempt = attempt
            was_silent |= attempt.outcome == "timeout"
            if attempt.wants_newer_cap:
                client.knows_newer_cap = True
                continue
            if attempt.lacked_room and (obstacle := self._budget.obstacle(units(call.worst_cost or 0))):
                # The reply was cut off because its output limit was lowered to fit the run's cost cap.
                # Wait for the run to stop, because a cap must not fail a judgment.
                async with self._clock_paused():
                    await self._wait_at_cap(obstacle)
            if attempt.outcome == "answered" and probe:
                client.health.on_probe_answered(retries, sent_at)
                continue
            if attempt.outcome == "answered":
                client.throttle.on_success()
                return result_of(attempt)
            if attempt.streamed or attempt.refuses_field:
                return result_of(attempt, Failed("provider_error", attempt.detail or ""))
            error, now = error_of(attempt), anyio.current_time()
            match client.health.after(
                error,
                retries,
                self.caller.trial,
                now,
                took=attempt.seconds,
                request_bytes=call.text_bytes,
                others_running=client.throttle.is_busy,
                can_probe=self.quota.calls_free >= 2 and call.request.path in _PROBED_PATHS,
                was_probe=probe is not None,
            ):
                case BadSetup():
                    await self._stop(describe_bad_setup(route, error))
                case WaitOut() if self._session.stops_alone:
                    # Stop the judgment. The daemon queues it again, so that its slot is free for other judges.
                    await self._stop(f"{route.base_url}: {error.message}")
                case WaitOut():
                    wait = 0.0
                case Failed() as failure:
                    return result_of(attempt, failure)
                case SlowDown(requested_wait):
                    client.throttle.on_rate_limit(sent_at, requested_wait)
                    wait = 0.0
                case Retry(wait, pauses_all):
                    client.throttle.pause(wait if pauses_all else 0)
        if own_attempt:
            cause: Cause = "timeout" if own_attempt.outcome == "timeout" else "provider_error"
            return result_of(own_attempt, Failed(cause, f"{own_attempt.detail}; no call is left"))
        used = f"its {self.quota.max_calls} calls are used; raise max_calls"
        return Refused("quota", used, call.admitted.model, "quota")

    def _probe(self, call: AdmittedCall, client: ProviderClient) -> AdmittedCall | None:
        """Builds the probe for this call's model. It is admitted, priced and logged like any other call."""
        if (path := call.request.path) not in _PROBED_PATHS:
            return None
        body = AdaptiveRequest(client.server, call.admitted.dialect.build_probe(call.admitted.model)).body
        admitted = admit([call.admitted.rules], ANY_MODEL, path, body)
        assert not isinstance(admitted, Refused), admitted
        return self._priced(IncomingRequest(path, body, PROBE_SECONDS), admitted)

    @asynccontextmanager
    async def _turn(self, client: ProviderClient, *, follows_silence: bool) -> AsyncIterator[None]:
        """Waits for any outage to end before an attempt. The wait does not count toward the judge's time limit."""
        must_wait = client.health.outage is not None and not self._session.stops_alone
        async with AsyncExitStack() as stack:
            try:
                if must_wait or follows_silence:
                    await stack.enter_async_context(self._clock_paused())
                if must_wait:
                    await stack.enter_async_context(client.outage_gate.turn())
            except OutageTooLong as error:
                raise ProviderStop(str(error)) from None
            except BaseException:
                self.quota.release(1, 0, 0)  # Give back the call that was reserved for the attempt.
                raise
            yield

    def _from_batch(self, call: AdmittedCall) -> CallResult | Refused | None:
        """Handles the call through a batch, which also uses the judge's quota. None means: send it directly."""
        if (lines := self._session.lines) is None or self.quota.calls_free < 1:
            return None
        used = lines.calls
        result = lines.answer(call)
        self.quota.release(0, 0, lines.calls - used)
        return result

    async def _stop(self, reason: str) -> None:
        """Stops this session if it `stops_alone`, and otherwise the whole run. It never returns."""
        if self._session.stops_alone:
            await self._send(ProviderStop(reason))
            await anyio.sleep_forever()
        raise ProviderStop(reason)

    async def _flex_attempt(self, call: AdmittedCall, client: ProviderClient, wait: float) -> tuple[CallAttempt, float]:
        """Makes an attempt at the flex tier, and repeats it while the tier is full. The judge's clock is paused."""
        call, began = flex.as_flex(call), anyio.current_time()
        where = f"--flex: {call.admitted.rules.route.base_url}"
        async with self._clock_paused():
            while True:
                attempt, sent_at = await self._attempt(call, client, wait)
                if flex.is_forbidden(attempt):
                    await self._stop(f"{where} refused flex for {call.admitted.model} ({attempt.detail}); drop --flex")
                if not flex.has_no_capacity(attempt):
                    return attempt, sent_at
                if (waited := anyio.current_time() - began) > flex.MAX_WAIT_SECONDS:
                    await self._stop(f"{where} had no capacity for an hour; try later, use --batch, or drop --flex")
                self.quota.reserve(1, 0)  # This cannot fail: the refused attempt has just freed its reservation.
                wait = flex.pause_for_capacity(attempt, waited)

    def _with_older_cap(self, call: AdmittedCall, client: ProviderClient) -> AdmittedCall:
        """Copies the output cap to `max_tokens`, its older name. A cost cap works only if the server obeys it."""
        if self._budget.caps.max_cost is None or client.knows_newer_cap:
            return call
        if not (call.admitted.cap_may_be_ignored and (tokens := call.admitted.max_output)):
            return call
        cap_output(admitted := copy(call.admitted), tokens)
        return call._replace(admitted=admitted, repeats_cap=True)

    async def _attempt(self, call: AdmittedCall, client: ProviderClient, wait: float) -> tuple[CallAttempt, float]:
        """Makes one attempt, and releases its reservation in the quota. Returns the attempt and when it was sent."""
        attempt, worst = CallAttempt(), units(call.worst_cost or 0)
        has_budget = has_slot = False
        room = None
        spent = 0, 0
        try:
            has_budget = self._budget.take(worst)
            has_slot = has_budget and not wait and client.throttle.enter_nowait()
            if not has_slot:
                async with self._clock_paused():
                    if not has_budget:
                        room, worst = await self._wait_for_budget(call)
                        has_budget = True
                        call = with_room(call, room, worst) if room else call
                    await anyio.sleep(wait)
                    await client.throttle.enter()
                    has_slot = True
            sent_at = anyio.current_time()
            try:
                await client.call(call, attempt, self._journal)
            finally:
                spent = charge(call, attempt)
            attempt.lacked_room = room is not None and is_cut_off(call, attempt)
        finally:
            if has_slot:
                client.throttle.leave()
            if has_budget:
                self._budget.finish_call(worst, *spent)
            self.quota.release(1, 0, spent[0])
            if call.request.sink and attempt.outcome == "cancelled":
                self._tasks.start_soon(self._send_abandoned)
        return attempt, sent_at

    async def _wait_for_budget(self, call: AdmittedCall) -> tuple[int | None, int]:
        """Returns the lower output cap that the call must have, if any, and the cost that was reserved."""
        while True:
            room, worst = affordable_room(call, self._budget.caps.cost_left)
            if self._budget.take(worst):
                return room, worst
            if obstacle := self._budget.obstacle(worst):
                await self._wait_at_cap(obstacle)
            await self._budget.caps.wait_for_release()

    async def _wait_at_cap(self, obstacle: str) -> NoReturn:
        """Waits until the run stops. Returning an error instead would record a failed judgment."""
        self._cap_reached = obstacle
        self._calls_at_cap += 1
        self._on_cap()
        try:
            while True:
                # Release this session's unused budget, because other sessions may be waiting for it.
                self._budget.release()
                await self._budget.caps.wait_for_release()
        finally:
            self._calls_at_cap -= 1

    @asynccontextmanager
    async def _clock_paused(self) -> AsyncIterator[None]:
        self._waiting_calls += 1
        try:
            await self._send(ClockPaused(True))
            yield
        finally:
            self._waiting_calls -= 1
            # Send from a separate task, because the judge's clock must restart even if this call was cancelled.
            self._tasks.start_soon(self._send_clock_state)

    async def _send_clock_state(self) -> None:
        await anyio.lowlevel.checkpoint_if_cancelled()
        await self._send(ClockPaused(self._waiting_calls > 0))

    async def _send_abandoned(self) -> None:
        # Send nothing if the call was cancelled because the session ended. That is not a timeout.
        await anyio.lowlevel.checkpoint_if_cancelled()
        await self._send(Failed("timeout", "the program gave up on a model call before it was answered"))

    async def _send(self, message: FromGateway) -> None:
        # The sandbox's owner may already have been cancelled, which closes the channel.
        with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            await post(self._session.answers, message)


class _Unauthenticated(CallHandler):
    """Refuses a program in the sandbox that was not given the token, such as the agent's own code."""

    def __init__(self, handler: SessionHandler) -> None:
        self._handler = handler

    def screen(self, method: str, path: str) -> Refused:
        return Refused("authorization", "not this sandbox's key", code="token", status=401)

    async def refuse(self, request: IncomingRequest, refused: Refused) -> CallResult:
        return await self._handler.refuse(request, refused)
