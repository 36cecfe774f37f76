"""A connected socket as a sandbox's stream. It may be a TLS socket, which a remote engine hands over."""

import socket
import ssl

import anyio
import anyio.lowlevel

_NOT_READY = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


class SocketStream:
    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(False)
        self._socket = connection

    async def send(self, data: bytes | bytearray) -> None:
        unsent = memoryview(data)
        while unsent:
            try:
                unsent = unsent[self._socket.send(unsent) :]
            except _NOT_READY:
                await anyio.wait_writable(self._socket)
            except OSError:
                return

    async def receive(self) -> bytes:
        while True:
            if isinstance(self._socket, ssl.SSLSocket) and self._socket.pending():
                await anyio.lowlevel.checkpoint()
            else:
                await anyio.wait_readable(self._socket)
            try:
                return self._socket.recv(1 << 16)
            except _NOT_READY:
                continue
            except OSError:
                return b""
