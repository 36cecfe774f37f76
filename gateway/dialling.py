"""Opens a connection to a provider, with the proxy and the certificates that the environment names."""

import base64
import os
import socket
import ssl
from functools import cache
from urllib.parse import SplitResult, unquote, urlsplit

import h11
import trio

from ..formats.errors import InputError
from .sockets import SocketStream

_CONNECT_SECONDS = 15
# OpenSSL reads SSL_CERT_FILE and SSL_CERT_DIR by itself.
_CA_VARIABLES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")


class Unreachable(Exception):
    """No connection was made, so nothing was sent."""


class Untrusted(Unreachable):
    """The server's certificate does not prove that it is the provider."""


class Dialler:
    def __init__(self, base_url: str) -> None:
        """Raises `InputError` for a proxy or certificate setting that cannot work."""
        self._url = url = urlsplit(base_url)
        self.origin = f"{url.scheme}://{url.netloc}"
        self._proxy = _proxy_for(url)
        self._tls = _tls_context() if url.scheme == "https" else None
        self._relayed = self._proxy is not None and self._tls is None
        self.headers = [("host", url.netloc), *(self._proxy_login() if self._relayed else [])]

    def target(self, url: str) -> bytes:
        """A proxy that reads the request wants the whole address in it."""
        return (url if self._relayed else url[len(self.origin) :]).encode()

    async def dial(self) -> SocketStream:
        through = f" through the proxy {self._proxy.hostname}" if self._proxy else ""
        try:
            with trio.fail_after(_CONNECT_SECONDS):
                return await self._connect()
        except ssl.SSLCertVerificationError as error:
            raise Untrusted(f"the certificate of {self.origin} is not trusted: {error.verify_message}") from None
        except (OSError, trio.TooSlowError, h11.RemoteProtocolError) as error:
            reason = str(error.__cause__ if isinstance(error.__cause__, OSError) else error) or "no answer"
            raise Unreachable(f"cannot connect to {self.origin}{through}: {reason}") from None

    async def _connect(self) -> SocketStream:
        first = self._proxy or self._url
        connected = await trio.open_tcp_stream(first.hostname or "", _port(first))
        stream = SocketStream(socket.socket(fileno=connected.socket.detach()))
        try:
            if self._tls:
                if self._proxy:
                    await self._open_tunnel(stream)
                await stream.start_tls(self._tls, self._url.hostname)
        except BaseException:
            stream.close()
            raise
        return stream

    async def _open_tunnel(self, stream: SocketStream) -> None:
        target = self._url.netloc if self._url.port else f"{self._url.netloc}:443"
        http = h11.Connection(h11.CLIENT)
        request = h11.Request(method="CONNECT", target=target, headers=[("host", target), *self._proxy_login()])
        await stream.send(http.send(request) + http.send(h11.EndOfMessage()))
        while not isinstance(reply := http.next_event(), h11.Response):
            if reply is h11.NEED_DATA:
                http.receive_data(await stream.receive())
        if not 200 <= reply.status_code < 300:
            raise OSError(f"it answered HTTP {reply.status_code}")

    def _proxy_login(self) -> list[tuple[str, str]]:
        if self._proxy is None or self._proxy.username is None:
            return []
        login = unquote(f"{self._proxy.username}:{self._proxy.password or ''}")
        return [("proxy-authorization", f"Basic {base64.b64encode(login.encode()).decode()}")]


def _port(url: SplitResult) -> int:
    return url.port or (443 if url.scheme == "https" else 80)


def _proxy_for(url: SplitResult) -> SplitResult | None:
    # A proxy's loopback is not ours, and it would read the key.
    if url.scheme == "http" and url.hostname in ("localhost", "127.0.0.1", "::1"):
        return None
    from urllib.request import getproxies, proxy_bypass

    proxies = getproxies()
    scheme = url.scheme if url.scheme in proxies else "all"
    if scheme not in proxies or proxy_bypass(url.netloc):
        return None
    try:
        proxy = urlsplit(proxies[scheme] if "://" in proxies[scheme] else f"http://{proxies[scheme]}")
        if proxy.scheme == "http" and proxy.hostname and _port(proxy):
            return proxy
    except ValueError:
        pass
    # The value may hold a password.
    raise InputError(f"{scheme.upper()}_PROXY: not an HTTP proxy's address; write one like http://proxy.example:3128")


@cache
def _tls_context() -> ssl.SSLContext:
    context = ssl.create_default_context()
    for name in filter(os.environ.get, _CA_VARIABLES):
        try:
            context.load_verify_locations(os.environ[name])
        except OSError as error:
            raise InputError(f"{name}: {os.environ[name]}: {error.strerror}; name a file of PEM certificates") from None
    return context
