"""The dashboard, as an ASGI application over a store. It only reads."""

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import partial

import anyio
import msgspec
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles

from ..formats.errors import HemraError, InputError
from ..store.folder import Store
from .access import Access
from .pages import PAGES, Page
from .rendering import STATIC, render
from .tables import Tables

Query = Mapping[str, str]
Handler = Callable[[Tables, Query], Response]


def dashboard_app(store: Store, token: str | None = None, routes: Sequence[BaseRoute] = ()) -> Starlette:
    """Without a token, it answers only requests that are addressed to loopback. That guards `routes` too."""
    tables = Tables(store)
    # One worker at a time has the tables, and the event loop never waits for a page.
    turn = anyio.CapacityLimiter(1)

    def route(path: str, handler: Handler) -> Route:
        async def endpoint(request: Request) -> Response:
            query = {name: value for name, value in request.query_params.items() if value}
            return await anyio.to_thread.run_sync(_answer, handler, tables, query, limiter=turn)

        return Route(path, endpoint)

    @asynccontextmanager
    async def lifespan(_: Starlette) -> AsyncIterator[None]:
        with tables:
            yield

    handlers: dict[str, Handler] = {path: partial(_page, page) for path, page in PAGES.items()}
    handlers |= {"/body": _body, "/version": lambda tables, _: PlainTextResponse(tables.refresh())}
    own = [*map(route, handlers, handlers.values()), Mount("/static", StaticFiles(directory=STATIC))]
    return Starlette(routes=[*routes, *own], middleware=[Middleware(Access, token)], lifespan=lifespan)


def _answer(handler: Handler, tables: Tables, query: Query) -> Response:
    try:
        return handler(tables, query)
    except (HemraError, msgspec.ValidationError) as error:
        status = 400 if isinstance(error, InputError | msgspec.ValidationError) else 500
        return HTMLResponse(render("error.html", live=True, version=tables.refresh(), problem=str(error)), status)


def _page(page: Page, tables: Tables, query: Query) -> Response:
    version = tables.refresh()
    context = page.context(tables, msgspec.convert(query, page.query, strict=False))
    return HTMLResponse(render(page.template, live=True, version=version, **context))


def _body(tables: Tables, query: Query) -> Response:
    """A request, reply or document, byte for byte."""
    tables.refresh()
    run, pieces = tables[query.get("run", "")].run, query.get("sha256", "").split("-")
    if not all(map(run.has_blob, pieces)):
        raise InputError("the run holds no body with that hash")
    return PlainTextResponse(run.blob(*pieces))
