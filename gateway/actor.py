"""The gateway actor: the only part of a run that is given the keys."""

from collections.abc import Mapping

import anyio

from ..formats.judge import Route
from ..formats.secrets import Redactor
from ..store.journal import Inbox
from .line import Line
from .session import Session, SessionServer


async def gateway(inbox: Inbox[Session], keys: Mapping[str, str], redactor: Redactor) -> None:
    """Serves sessions until the inbox closes. Raises `ProviderStop` when no call can succeed."""
    # Providers limit each account and model, so judges that share those share a pace.
    lines: dict[tuple[str, str, str | None, frozenset[str]], Line] = {}

    def line(route: Route) -> Line:
        account = (route.provider.name, route.base_url, route.key_name, route.models)
        if account not in lines:
            lines[account] = Line(route, keys[route.key_name] if route.key_name else None, redactor)
        return lines[account]

    try:
        with inbox:
            async with anyio.create_task_group() as sessions:
                async for session in inbox:
                    theirs = {route.provider.name: line(route) for route in session.routes}
                    sessions.start_soon(SessionServer(session, theirs, redactor).serve)
    finally:
        for open_line in lines.values():
            await open_line.aclose()
