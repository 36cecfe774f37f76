"""The steps that every call takes: the policy, the quota, the provider and the log."""

import math
from collections.abc import Callable, Collection, Sequence
from functools import partial

from msgspec.structs import replace

from hemra.common.secrets.redaction import Redactor
from hemra.common.verdicts import Cause, Failed
from hemra.formats.providers.registry import COUNTING_PATHS
from hemra.formats.providers.workarounds import AdaptiveRequest, Server
from hemra.gateway.budget.prices import MAX_OUTPUT_TOKENS, Prices
from hemra.gateway.budget.quota import Quota, units
from hemra.gateway.policy.admit import ANY_MODEL, Admitted, Refused, Rules, admit, check_path
from hemra.gateway.upstream.client import ProviderClient
from hemra.store.journal import Journal
from hemra.store.records import UNCOUNTED, CallEnded, Caller, blob

from .call import AdmittedCall, CallAttempt, CallResult, IncomingRequest, own_error, start_record

MAX_REFUSED_BODY_BYTES = 64 << 10


class Upstreams:
    """The routes that a caller may use, and the provider client for each."""

    def __init__(self, clients: Sequence[tuple[Rules, ProviderClient]], prices: Prices, redactor: Redactor) -> None:
        self.rules = [rules for rules, _ in clients]
        self.prices = prices
        self.redactor = redactor
        self._clients = {id(rules): client for rules, client in clients}

    def client(self, admitted: Admitted) -> ProviderClient:
        return self._clients[id(admitted.rules)]

    def server(self, rules: Rules) -> Server:
        return self._clients[id(rules)].server

    def close(self) -> None:
        for client in self._clients.values():
            client.close()


class CallHandler:
    """Handles one caller's requests. A subclass decides how calls wait for a quota and whether they are retried."""

    def __init__(
        self, caller: Caller, providers: Upstreams, quota: Quota, journal: Journal, models: Collection[str] = ANY_MODEL
    ) -> None:
        self.caller = caller
        self.quota = quota
        self._providers = providers
        self._journal = journal
        self._models = models
        self.open_requests = 0
        """Requests that are being read or answered. The connections keep this count."""
        self.free_body_bytes = math.inf
        """How many more bytes of request bodies this caller may keep in memory."""

    def screen(self, method: str, path: str) -> Refused | None:
        """Makes the checks that do not need the request's body."""
        return check_path(self._providers.rules, method, path)

    async def answer(self, request: IncomingRequest) -> CallResult:
        """Answers a request.

        Only the engine's requests name a provider. If the server rejects a field in one, the request is changed and
        sent again.
        """
        if request.provider is None:
            return await self._answer_once(request, self._providers.rules)
        rules = [one for one in self._providers.rules if one.route.provider.name == request.provider]
        if not rules:
            return await self._answer_once(request, rules)
        adaptive = AdaptiveRequest(self._providers.server(rules[0]), request.body)
        while True:
            sent = replace(request, body=adaptive.body, adapt_to=adaptive.adapt_to)
            changes = adaptive.changes
            result = await self._answer_once(sent, rules)
            if result.failure is None:
                adaptive.was_answered()
            if result.failure is None or adaptive.changes == changes:
                return result

    async def _answer_once(self, request: IncomingRequest, rules: Sequence[Rules]) -> CallResult:
        admitted = self._admit(request.body, partial(admit, rules, self._models, request.path))
        if isinstance(admitted, Refused):
            return await self.refuse(request, admitted)
        outcome = await self._forward(self._priced(request, admitted))
        return await self.refuse(request, outcome) if isinstance(outcome, Refused) else outcome

    def _admit(self, body: bytes, check: Callable[[bytes], Admitted | Refused]) -> Admitted | Refused:
        return check(self._providers.redactor.data(body))

    async def refuse(self, request: IncomingRequest, refused: Refused) -> CallResult:
        message = self._providers.redactor.text(f"the gateway refused the call: {refused.field}: {refused.reason}")
        await self._log_refusal(request, refused, message)
        cause: Cause = "quota" if refused.code == "quota" else "too_long" if refused.status == 413 else "policy"
        response = own_error(refused.status, refused.code, message, refused.field)
        if refused.retry_seconds:
            response.headers.update({b"x-should-retry": b"true", b"retry-after": b"%d" % refused.retry_seconds})
        return CallResult(response, Failed(cause, message))

    async def _log_refusal(self, request: IncomingRequest, refused: Refused, detail: str) -> None:
        """Logs a refusal.

        Refusals cost the caller nothing, so a subclass must limit the disk space that their records use.
        """
        redactor = self._providers.redactor
        # Redact before the final cut, because a key that was cut in two would not be recognised.
        body = blob(redactor.data(request.body[: 2 * MAX_REFUSED_BODY_BYTES])[:MAX_REFUSED_BODY_BYTES])
        serving = (one.route.provider for one in self._providers.rules if request.path in one.route.provider.endpoints)
        provider = request.provider or next((provider.name for provider in serving), "")
        record = start_record(self.caller, provider, redactor.text(request.path)[:256], refused.model, body.sha256)
        ended = CallEnded(id=record.id, outcome="refused", status=refused.status, detail=detail, cost=0.0)
        await self._journal.enqueue(body, record, ended)

    async def _forward(self, call: AdmittedCall) -> CallResult | Refused:
        raise NotImplementedError

    def _priced(self, request: IncomingRequest, admitted: Admitted) -> AdmittedCall:
        if request.path in COUNTING_PATHS:
            return AdmittedCall(self.caller, request, admitted, None, 0.0)
        price = self._providers.prices.price(admitted.rules.route.provider.name, admitted.model)
        # Treat the cost as unknown: hosted tools and faster tiers have charges that token counts do not show.
        if price is None or admitted.risks & {"hosted_tools", "extra_cost"}:
            return AdmittedCall(self.caller, request, admitted, None, None)
        return AdmittedCall(
            self.caller, request, admitted, price, price.worst_cost(admitted, admitted.max_output or MAX_OUTPUT_TOKENS)
        )


def charge(call: AdmittedCall, attempt: CallAttempt) -> tuple[int, int]:
    """Returns the calls and the cost that an attempt used.

    An unknown cost counts as the worst case. Otherwise a caller could disconnect before the usage arrives and pay
    nothing.
    """
    if attempt.outcome in UNCOUNTED:
        return 0, 0
    return 1, units((call.worst_cost or 0) if attempt.cost is None else attempt.cost)


def result_of(attempt: CallAttempt, failure: Failed | None = None) -> CallResult:
    response = attempt.response
    if response is None or (attempt.streamed and not attempt.ended_cleanly):
        response = own_error(504 if attempt.outcome == "timeout" else 502, "upstream", attempt.detail or "")
    elif 200 < response.status < 400:
        message = f"the provider answered HTTP {response.status}, which the gateway does not follow; check base_url"
        response = own_error(502, "upstream", message)
    return CallResult(response, failure)
