"""The local sandbox, from the host's side: Linux namespaces, made by a fork server."""

import itertools
import os
import socket
import subprocess
import sys
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import anyio
import msgspec
from anyio.abc import Process

from hemra.rubric.system.processors import usable_processors
from hemra.sandbox.interface import Kind, Machine, SandboxError, SocketStream, Stream
from hemra.sandbox.sources import PACKAGE_ROOT

from . import messages

_NOBODY = 65534
# A long trajectory fits in this buffer, so it is sent in one step and does not wait for the sandbox to start.
_SEND_BUFFER_BYTES = 256 << 10

# The server starts without `site`. It can import only from HEMRA's folder and the one that holds msgspec.
_BOOTSTRAP = """\
import sys, types
root, libraries, sys.prefix = sys.argv[1:4]
sys.path.append(libraries)
# msgspec would import this module if it could. It adds a tenth to the memory that every fork copies.
sys.modules["typing_extensions"] = None
import msgspec
del sys.modules["typing_extensions"]
sys.modules["hemra"] = types.ModuleType("hemra")
sys.modules["hemra"].__path__ = [root]
from {module} import main
main()
"""


class LocalSandboxes:
    """Starts sandboxes through a fork server on this machine."""

    kind: Kind = "local"
    runtime = "local"
    server_module = "hemra.sandbox.local.fork_server"

    def __init__(self, *, runs_code: bool) -> None:
        self._runs_code = runs_code
        self.machine = Machine("", usable_processors())
        self._numbers = itertools.count()
        self._orders = anyio.Lock(fast_acquire=True)
        self._server: tuple[Process, socket.socket] | None = None

    def server_arguments(self) -> list[str]:
        return [] if self._runs_code else [messages.NO_CODE]

    async def open(self) -> None:
        if sys.platform != "linux":
            raise SandboxError("it needs Linux")
        ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        paths = (PACKAGE_ROOT, Path(msgspec.__file__).parents[1], sys.prefix)
        # Pass this variable on, because some Pythons need it to find their own library. That is common on computing
        # clusters.
        linker = {name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ}
        program = _BOOTSTRAP.format(module=self.server_module)
        with theirs:
            process = await anyio.open_process(
                [sys.executable, "-I", "-S", "-X", "utf8", "-c", program, *paths, *self.server_arguments()],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=None,
                cwd="/",
                env=linker,
                start_new_session=True,
            )
        self._server = process, ours
        stream = SocketStream(ours)
        try:
            if (reply := await stream.receive()) == messages.UNSHARED:
                _map_ids(process.pid)
                await stream.send(messages.MAPPED)
                reply = await stream.receive()
        except OSError as error:
            reply = f"user ids cannot be mapped: {error.strerror}".encode()
        if reply != messages.READY:
            await self.aclose()
            raise SandboxError(reply.decode() or "its fork server ended at once")

    async def aclose(self) -> None:
        """Stops the server, and waits until every process of every sandbox has ended."""
        if self._server is not None:
            (process, orders), self._server = self._server, None
            orders.close()
            with anyio.move_on_after(30, shield=True):
                await process.wait()

    async def check(self) -> None:
        """Sends a request that does nothing. That starts a new server if the last one has died."""
        await self._order(messages.ORDER.pack(messages.KILL, next(self._numbers), 0), [])

    @asynccontextmanager
    async def start(self, memory_mb: int, folders: Collection[str]) -> AsyncIterator[Stream]:
        number = next(self._numbers)
        ours, theirs = socket.socketpair()
        with ours:
            ours.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SEND_BUFFER_BYTES)
            with theirs:
                await self._order(messages.ORDER.pack(messages.START, number, memory_mb), [theirs.fileno()])
            try:
                yield SocketStream(ours)
            finally:
                with anyio.move_on_after(30, shield=True), suppress(SandboxError):
                    await self._order(messages.ORDER.pack(messages.KILL, number, 0), [])

    async def _order(self, order: bytes, descriptors: list[int]) -> None:
        async with self._orders:
            while True:
                if self._server is None:
                    await self.open()
                assert self._server is not None
                orders = self._server[1]
                try:
                    socket.send_fds(orders, [order], descriptors)
                    return
                except BlockingIOError:
                    await anyio.wait_writable(orders)
                except ConnectionError:  # The server was killed, which also killed its sandboxes.
                    await self.aclose()
                except OSError as error:
                    raise SandboxError(f"the fork server cannot be reached: {error.strerror}") from None


def _map_ids(pid: int) -> None:
    """Maps the server's user and group.

    Root is mapped to nobody, because root ignores the process limit and owns the system's files.
    """
    process = Path("/proc", str(pid))
    user, group = os.geteuid(), os.getegid()
    ranges = (map(int, line.split()) for line in Path("/proc/self/uid_map").read_text().splitlines())
    if user == 0 and any(first <= _NOBODY < first + count for first, _, count in ranges):
        user = group = _NOBODY
    else:
        (process / "setgroups").write_text("deny")
    (process / "uid_map").write_text(f"{messages.SERVER_ID} {user} 1")
    (process / "gid_map").write_text(f"{messages.SERVER_ID} {group} 1")
