"""Kept-alive HTTP/1.1 connections to one provider. Redirects are not followed, so the key goes nowhere else."""

import select
import ssl
from functools import cache
from typing import NamedTuple
from urllib.parse import urlsplit

import anyio
import h11
from anyio.abc import ByteStream, SocketAttribute
from anyio.streams.tls import TLSStream

MAX_REPLY_BYTES = 16 << 20
_CONNECT_SECONDS = 15
_IDLE_SECONDS = 50


class Unreachable(Exception):
    """No connection was made, so nothing was sent."""


class Untrusted(Unreachable):
    """The server's certificate does not prove that it is the provider."""


class Broken(Exception):
    """The connection failed after the request may have arrived."""


class Response(NamedTuple):
    status: int
    headers: dict[bytes, bytes]
    body: bytes


class _Connection:
    def __init__(self, stream: ByteStream) -> None:
        self.stream = stream
        self.http = h11.Connection(h11.CLIENT)
        self.idle_since = 0.0
        self._poll = select.poll()
        self._poll.register(stream.extra(SocketAttribute.raw_socket).fileno(), select.POLLIN)

    def is_fresh(self) -> bool:
        """An idle connection is readable only when the server has closed it."""
        return anyio.current_time() - self.idle_since < _IDLE_SECONDS and not self._poll.poll(0)

    async def exchange(self, request: h11.Request, body: bytes) -> Response:
        events = (request, h11.Data(body), h11.EndOfMessage())
        await self.stream.send(b"".join([self.http.send(event) or b"" for event in events]))
        head = None
        content = bytearray()
        while not isinstance(event := self.http.next_event(), h11.EndOfMessage):
            if event is h11.NEED_DATA:
                try:
                    self.http.receive_data(await self.stream.receive())
                except anyio.EndOfStream:
                    self.http.receive_data(b"")
            elif isinstance(event, h11.Response):
                head = event
            elif isinstance(event, h11.Data):
                content += event.data
                if len(content) > MAX_REPLY_BYTES:
                    raise Broken(f"the reply is over the limit of {MAX_REPLY_BYTES >> 20} MB")
            elif not isinstance(event, h11.InformationalResponse):
                raise Broken("the provider closed the connection")
        assert head is not None
        return Response(head.status_code, dict(head.headers), bytes(content))


class Upstream:
    def __init__(self, base_url: str) -> None:
        parts = urlsplit(base_url)
        self._origin = f"{parts.scheme}://{parts.netloc}"
        self._authority = parts.netloc
        self._host = parts.hostname or ""
        self._secure = parts.scheme == "https"
        self._port = parts.port or (443 if self._secure else 80)
        self._idle: list[_Connection] = []

    async def post(self, url: str, headers: list[tuple[str, str]], body: bytes) -> Response:
        """If cancelled, the connection is closed, which tells the provider to stop."""
        standard = [
            ("host", self._authority),
            ("user-agent", "hemra"),
            ("content-type", "application/json"),
            ("accept-encoding", "identity"),
            ("content-length", str(len(body))),
        ]
        request = h11.Request(method="POST", target=url[len(self._origin) :], headers=standard + headers)
        connection = await self._connection()
        try:
            return await connection.exchange(request, body)
        except (OSError, anyio.BrokenResourceError, h11.RemoteProtocolError) as error:
            # h11's messages quote what the server sent, which could be the key.
            raise Broken(f"the connection broke ({type(error).__name__})") from None
        finally:
            if connection.http.our_state is h11.DONE and connection.http.their_state is h11.DONE:
                connection.http.start_next_cycle()
                connection.idle_since = anyio.current_time()
                self._idle.append(connection)
            else:
                await anyio.aclose_forcefully(connection.stream)

    async def aclose(self) -> None:
        while self._idle:
            await anyio.aclose_forcefully(self._idle.pop().stream)

    async def _connection(self) -> _Connection:
        while self._idle:
            if (connection := self._idle.pop()).is_fresh():
                return connection
            await anyio.aclose_forcefully(connection.stream)
        try:
            with anyio.fail_after(_CONNECT_SECONDS):
                return _Connection(await self._connect())
        except ssl.SSLCertVerificationError as error:
            raise Untrusted(f"the certificate of {self._origin} is not trusted: {error.verify_message}") from None
        except (OSError, anyio.BrokenResourceError, anyio.EndOfStream) as error:
            reason = str(error.__cause__ or error) or "no answer"
            raise Unreachable(f"cannot connect to {self._origin}: {reason}") from None

    async def _connect(self) -> ByteStream:
        stream = await anyio.connect_tcp(self._host, self._port)
        if not self._secure:
            return stream
        try:
            return await TLSStream.wrap(stream, hostname=self._host, ssl_context=_tls(), standard_compatible=False)
        except BaseException:
            await anyio.aclose_forcefully(stream)
            raise


@cache
def _tls() -> ssl.SSLContext:
    return ssl.create_default_context()
