"""The line to one provider account: it holds the key, and makes and records each single call."""

import os
import time
from typing import NamedTuple

import anyio

from ..formats.errors import HemraError
from ..formats.judge import Route
from ..formats.provider_errors import ProviderError, error_body, read_error
from ..formats.secrets import Redactor
from ..formats.usage import read_usage
from ..store.journal import Journal
from ..store.records import Blob, CallEnded, Caller, CallOutcome, CallStarted, Record, blob
from . import prices
from .policy import Admitted
from .throttle import Throttle, retry_after
from .upstream import Broken, Response, Unreachable, Untrusted, Upstream


class ProviderStop(HemraError):
    """No call can succeed until the user acts, so the run stops. Repeating it carries on."""


class Request(NamedTuple):
    caller: Caller
    provider: str
    path: str
    body: Blob

    def started(self, model: str | None) -> CallStarted:
        return CallStarted(
            id=os.urandom(10).hex(),
            at=time.time(),
            caller=self.caller,
            provider=self.provider,
            path=self.path,
            model=model,
            request=self.body.sha256,
        )


class Attempt(NamedTuple):
    outcome: CallOutcome
    detail: str | None = None
    response: Response | None = None
    error: ProviderError | None = None

    @property
    def wait(self) -> float | None:
        return retry_after(self.response.headers) if self.response else None


class Line:
    def __init__(self, route: Route, key: str | None, redactor: Redactor) -> None:
        self.route = route
        self.throttle = Throttle()
        self.has_served = False
        self.troubled_since: float | None = None
        self.given_up = 0
        """Calls abandoned since the provider last answered one."""
        self._headers = route.provider.headers(key)
        self._redactor = redactor
        self._upstream = Upstream(route.base_url)

    async def aclose(self) -> None:
        await self._upstream.aclose()

    async def call(self, request: Request, admitted: Admitted, seconds: float, journal: Journal) -> Attempt:
        """The call is in the log before it leaves, and its end is recorded however it ends."""
        started = request.started(admitted.model)
        attempt = Attempt("cancelled")
        began = anyio.current_time()
        try:
            await journal.write(request.body, started)
            with anyio.move_on_after(seconds) as deadline:
                attempt = await self._post(request)
            if deadline.cancelled_caught:
                attempt = Attempt("timeout", f"the model did not answer in {seconds:g} s")
        except Untrusted as error:
            attempt = Attempt("turned_away", str(error))
            raise ProviderStop(f"{error}; check base_url, or name your CA in SSL_CERT_FILE") from None
        finally:
            await journal.note(*self._ending(started.id, admitted, attempt, anyio.current_time() - began))
        if attempt.outcome == "answered":
            self.has_served, self.troubled_since, self.given_up = True, None, 0
            self.throttle.served()
        elif self.troubled_since is None:
            self.troubled_since = began
        return attempt

    async def _post(self, request: Request) -> Attempt:
        url = self.route.provider.url(self.route.base_url, request.path)
        try:
            response = await self._upstream.post(url, self._headers, request.body.data)
        except Untrusted:
            raise
        except Unreachable as error:
            return Attempt("turned_away", str(error))
        except Broken as error:
            return Attempt("broken", str(error))
        response = response._replace(body=self._redactor.data(response.body))
        if response.status == 200:
            return Attempt("answered", response=response)
        problem = read_error(response.status, response.body)
        if problem.kind == "bad_key":
            # Providers quote the ends of the key here, which no exact match would catch.
            response = response._replace(body=error_body("invalid_api_key", "the provider rejected the key"))
            problem = ProviderError("bad_key", f"HTTP {response.status}")
        turned_away = response.status == 429 or response.status >= 500
        return Attempt("turned_away" if turned_away else "error", problem.message, response, problem)

    def _ending(self, call: str, admitted: Admitted, attempt: Attempt, seconds: float) -> list[Record]:
        if attempt.response is None:
            return [CallEnded(id=call, outcome=attempt.outcome, seconds=seconds, detail=attempt.detail)]
        reply = blob(attempt.response.body)
        usage = read_usage(admitted.api, reply.data)
        ended = CallEnded(
            id=call,
            outcome=attempt.outcome,
            seconds=seconds,
            status=attempt.response.status,
            detail=attempt.detail,
            reply=reply.sha256,
            usage=usage,
            # Providers do not bill a request that they reject.
            cost=0.0 if attempt.error else prices.cost(self.route.provider.name, admitted.model, usage),
        )
        return [reply, ended]
