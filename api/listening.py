"""Opens the socket that `--listen HOST:PORT` names."""

import os
import socket

from ..formats.errors import InputError

_BACKLOG = 4096


def listen_on(address: str, example: str) -> socket.socket:
    host, _, port = address.rpartition(":")
    if not (port.isdecimal() and int(port) < 1 << 16):
        raise InputError(f"--listen: {address!r} is not HOST:PORT; try {example}")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host.strip("[]") or "127.0.0.1", int(port)), family=family, backlog=_BACKLOG)
    except OSError as error:
        problem = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such host"
        raise InputError(f"--listen: cannot listen on {address}: {problem}; choose another, or port 0") from None


def shown_address(listener: socket.socket) -> str:
    """HOST:PORT as it stands in a URL."""
    host, port = listener.getsockname()[:2]
    shown = socket.gethostname() if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
    return f"{shown}:{port}"
