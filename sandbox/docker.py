"""The Docker sandbox: a container for each judgment, spoken to over its attached stdin and stdout, which
is the one channel that reaches a container without a network on every engine."""

import os
import socket
import struct
import threading
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

import anyio
import docker
from docker.errors import APIError, DockerException

from .docker_image import COMMAND, ensure_image
from .interface import MAX_PROCESSES, Kind, Note, SandboxError, Stream
from .socket_stream import SocketStream

OWNER_LABEL = "hemra.owner"

_HEADER = struct.Struct(">B3xI")
_STDOUT = 1
_ENGINE_CALLS_AT_ONCE = 8

T = TypeVar("T")


class Engine:
    """The SDK blocks and promises no thread safety, so each worker thread has a client of its own."""

    def __init__(self) -> None:
        self._threads = anyio.CapacityLimiter(_ENGINE_CALLS_AT_ONCE)
        self._local = threading.local()
        self._clients: list[docker.APIClient] = []

    async def call(self, function: Callable[..., T], *arguments: Any, abandon: bool = False) -> T:
        def with_client() -> T:
            if not hasattr(self._local, "client"):
                self._local.client = docker.from_env(use_ssh_client=True).api
                self._clients.append(self._local.client)
            return function(self._local.client, *arguments)

        try:
            return await anyio.to_thread.run_sync(with_client, limiter=self._threads, abandon_on_cancel=abandon)
        except APIError as error:
            raise SandboxError(f"the Docker engine refused: {error.explanation}") from None
        except (DockerException, OSError) as error:
            raise SandboxError(f"the Docker engine does not answer ({_first_cause(error)})") from None

    def close(self) -> None:
        for client in self._clients:
            client.close()


class DockerSandboxes:
    kind: Kind = "docker"

    def __init__(self, engine: Engine, base: str) -> None:
        self.runtime = base
        self._engine = engine
        self._image = ""

    async def open(self, note: Note) -> None:
        await self._engine.call(_reap)
        self._image = await self._engine.call(ensure_image, self.runtime, note, abandon=True)

    @asynccontextmanager
    async def start(self, memory_mb: int, folders: Collection[str]) -> AsyncIterator[Stream]:
        container, attached = await self._engine.call(_launch, self._image, memory_mb, folders)
        try:
            yield _Demultiplexed(SocketStream(getattr(attached, "_sock", attached)))
        finally:
            with anyio.move_on_after(60, shield=True), suppress(SandboxError):
                await self._engine.call(_remove, container, attached)


class _Demultiplexed:
    """Without a terminal, the engine wraps each piece of output in a header."""

    def __init__(self, stream: SocketStream) -> None:
        self.send = stream.send
        self._stream = stream
        self._buffer = bytearray()

    async def receive(self) -> bytes:
        while True:
            if len(self._buffer) >= _HEADER.size:
                source, length = _HEADER.unpack_from(self._buffer)
                if len(self._buffer) >= (end := _HEADER.size + length):
                    payload = bytes(self._buffer[_HEADER.size : end])
                    del self._buffer[:end]
                    if source == _STDOUT and payload:
                        return payload
                    continue
            if not (data := await self._stream.receive()):
                return b""
            self._buffer += data


def _launch(client: docker.APIClient, image: str, memory_mb: int, folders: Collection[str]) -> tuple[str, Any]:
    host_config = client.create_host_config(
        network_mode="none",
        ipc_mode="private",
        read_only=True,
        cap_drop=["ALL"],
        security_opt=["no-new-privileges"],
        mem_limit=memory_mb << 20,
        memswap_limit=memory_mb << 20,
        pids_limit=MAX_PROCESSES,
        tmpfs=dict.fromkeys({"/tmp", "/app", *folders}, f"exec,mode=1777,size={memory_mb}m"),
        log_config=docker.types.LogConfig(type="none"),
        auto_remove=True,
    )
    container = client.create_container(
        image,
        entrypoint=COMMAND,
        command=[],
        user="65534:65534",
        hostname="sandbox",
        working_dir="/",
        stdin_open=True,
        # Network mode "none" alone still has the engine set up a namespace, which halves the rate.
        network_disabled=True,
        healthcheck={"test": ["NONE"]},
        labels={OWNER_LABEL: f"{os.getpid()}@{socket.gethostname()}"},
        use_config_proxy=False,
        host_config=host_config,
    )["Id"]
    attached = None
    try:
        attached = client.attach_socket(container, {"stdin": 1, "stdout": 1, "stream": 1})
        if not isinstance(getattr(attached, "_sock", attached), socket.socket):
            raise SandboxError("an ssh:// engine gives no socket; forward its socket with `ssh -L` instead")
        client.start(container)
    except Exception:
        _remove(client, container, attached)
        raise
    return container, attached


def _remove(client: docker.APIClient, container: str, attached: Any = None) -> None:
    if attached is not None:
        # Closing the response gives its connection up; a bare close would leave it in the client's pool.
        attached._response.close()
    try:
        client.remove_container(container, force=True, v=True)
    except APIError as error:
        if error.status_code == 409:  # It has ended, and the engine is already removing it.
            with suppress(APIError):
                client.wait(container, timeout=60, condition="removed")
        elif error.status_code != 404:
            raise


def _reap(client: docker.APIClient) -> None:
    """A container that runs ends with its host. One that a killed host made but never started is left."""
    for container in client.containers(all=True, filters={"label": OWNER_LABEL}):
        pid, _, host = container["Labels"][OWNER_LABEL].partition("@")
        if host == socket.gethostname() and pid.isdigit():
            try:
                os.kill(int(pid), 0)
            except ProcessLookupError:
                _remove(client, container["Id"])
            except PermissionError:
                pass


def _first_cause(error: BaseException) -> str:
    while inner := error.__cause__ or error.__context__:
        error = inner
    return getattr(error, "strerror", None) or str(error)
