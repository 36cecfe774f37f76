"""Serves the dashboard until it is interrupted."""

import os
import re
import secrets
import signal
import socket
from collections.abc import Callable
from functools import partial

import anyio
from hypercorn.config import Config
from hypercorn.trio import serve

from ..formats.errors import InputError
from ..report.access import is_loopback
from ..report.dashboard import dashboard_app
from ..store.folder import Store

DEFAULT_ADDRESS = "127.0.0.1:8390"
TOKEN_VARIABLE = "HEMRA_DASHBOARD_TOKEN"


def serve_dashboard(store: Store, listen: str, announce: Callable[[str], None]) -> None:
    """`announce` is given the address to open. Anywhere but on loopback, that holds a token."""
    token = os.environ.get(TOKEN_VARIABLE) or None
    if token and not re.fullmatch(r"[\w.~-]{16,}", token, re.ASCII):
        raise InputError(f"{TOKEN_VARIABLE}: too short or not plain; use 16 or more letters, digits, '-' or '_'")
    listener = _listen(listen)
    host, port = listener.getsockname()[:2]
    # A token that the user chose is theirs already, and stays out of logs.
    made_up = None if token or is_loopback(host) else secrets.token_urlsafe(24)
    shown = socket.gethostname() if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
    config = Config()
    config.bind = [f"fd://{listener.detach()}"]
    config.loglevel, config.graceful_timeout = "WARNING", 1
    address = f"http://{shown}:{port}/" + (f"?token={made_up}" if made_up else "")
    anyio.run(_serve, store, token or made_up, config, partial(announce, address), backend="trio")


async def _serve(store: Store, token: str | None, config: Config, announce: Callable[[], None]) -> None:
    with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:

        async def stopped() -> None:
            await anext(signals)

        announce()
        await serve(dashboard_app(store, token), config, shutdown_trigger=stopped)  # type: ignore[arg-type]


def _listen(address: str) -> socket.socket:
    host, _, port = address.rpartition(":")
    if not (port.isdecimal() and int(port) < 1 << 16):
        raise InputError(f"--listen: {address!r} is not HOST:PORT; try {DEFAULT_ADDRESS}")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host.strip("[]") or "127.0.0.1", int(port)), family=family)
    except OSError as error:
        problem = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such host"
        raise InputError(f"--listen: cannot listen on {address}: {problem}; choose another, or port 0") from None
