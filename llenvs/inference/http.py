"""Sending HTTP requests over the process's one pool of connections.

aiohttp's connector supplies the pool, DNS, TLS and proxy tunnels, and its protocol parses and decompresses replies.
Its `ClientSession` is left out: it prepares the same URL and headers anew for every call, which triples the cost.
"""

import asyncio
import errno
import os
import ssl
import urllib.request
from collections.abc import Mapping
from functools import cache, cached_property
from typing import TypeAlias

import aiohttp
from aiohttp.client_proto import ResponseHandler
from aiohttp.client_reqrep import ConnectionKey
from aiohttp.http import HttpProcessingError
from multidict import CIMultiDict
from yarl import URL

from llenvs.errors import InputError
from llenvs.inference.errors import BackendError, FatalError, OverloadedError, TransientError, UnreachableError
from llenvs.runtime.bridge import PerProcess, at_exit, process_local

CONNECT_TIMEOUT = 10.0
MOST_REDIRECTS = 10
PUBLIC_HEADERS = {"accept", "content-type", "user-agent", "anthropic-version"}
"""The headers that any server may see. Every other may hold a secret."""

Reply: TypeAlias = tuple[int, Mapping[str, str], bytes]
"""A status, headers and content."""


class Body:
    """A request's body that knows whether it reached a connection."""

    sent = False

    def __init__(self, content: bytes) -> None:
        self.content = content

    def send(self, transport: asyncio.Transport, head: bytes) -> None:
        if not transport.is_closing():
            transport.write(b"%b%d\r\n\r\n%b" % (head, len(self.content), self.content))
            self.sent = True


class Route:
    """One URL with its headers, proxy and certificates, all worked out once."""

    def __init__(self, url: URL, headers: Mapping[str, str], max_reply_mb: int = 256) -> None:
        for name, value in headers.items():
            if {*name, *value} & {"\r", "\n", "\0"}:
                raise InputError(f"The header {name!r} holds a line break or a NUL. Remove it.")
        self._url, self._max_reply_mb = url, max_reply_mb
        self._name = str(url.origin())
        self.headers = CIMultiDict(headers)
        self._ssl = _tls_context() if url.scheme == "https" else True
        proxies = {} if urllib.request.proxy_bypass(url.host_port_subcomponent or "") else urllib.request.getproxies()
        proxy = proxies.get(url.scheme) or proxies.get("all")
        self._proxy = URL(proxy if "://" in proxy else f"http://{proxy}") if proxy else None
        self._timeout = aiohttp.ClientTimeout(total=None, sock_connect=CONNECT_TIMEOUT)
        self._prepared: PerProcess[dict[str, _PreparedRequest]] = PerProcess(dict)

    async def request(self, method: str, body: bytes | Body | None = None, redirects: int = MOST_REDIRECTS) -> Reply:
        """Send a request, following at most so many `redirects`. Call it on the background loop."""
        body = body if isinstance(body, Body) else Body(body or b"")
        prepared = self._prepared.get().get(method) or self._prepare(method)
        try:
            connection = await process_local(_connector).connect(prepared, [], self._timeout)
            protocol = connection.protocol
            assert protocol is not None and protocol.transport is not None
            try:
                protocol.set_response_params(read_until_eof=True, skip_payload=method == "HEAD")
                # Requests are written together, for the reason that `next_turn` gives.
                prepared.loop.call_soon(body.send, protocol.transport, prepared.head)
                status, headers, content = await self._read(protocol)
            except BaseException:
                protocol.abort()  # The server then stops working on the request.
                connection.close()
                raise
            connection.release()
        except (aiohttp.ClientError, HttpProcessingError, OSError) as error:
            raise self._classify(error) from None
        if status not in (301, 302, 303, 307, 308) or "Location" not in headers:
            return status, headers, content
        if status < 307:  # Only the newer statuses repeat the request as it was.
            method, body = "GET", None
        return await self._redirected(headers["Location"], redirects).request(method, body, redirects - 1)

    def _prepare(self, method: str) -> "_PreparedRequest":
        loop = asyncio.get_running_loop()
        request = _PreparedRequest(method, self._url, headers=self.headers, proxy=self._proxy, ssl=self._ssl, loop=loop)
        return self._prepared.get().setdefault(method, request)

    async def _read(self, protocol: ResponseHandler) -> Reply:
        message, stream = await protocol.read()
        while 100 <= message.code < 200:  # An interim reply, such as 102 Processing.
            message, stream = await protocol.read()
        chunks, size, declared = [], 0, int(message.headers.get("Content-Length", 0))
        while chunk := await stream.readany():
            chunks.append(chunk)
            size += len(chunk)
            if max(size, declared) > self._max_reply_mb << 20:
                raise too_large(self._name, self._max_reply_mb)
        return message.code, message.headers, b"".join(chunks)

    def _redirected(self, location: str, redirects_left: int) -> "Route":
        """The route that a redirect names. Another server gets only the public headers."""
        try:
            url = self._url.join(URL(location)).with_user(None)
        except ValueError:
            url = URL()
        if url.scheme not in ("http", "https") or not url.host:
            raise UnreachableError(f"{self._name} redirects to an address that is not HTTP.")
        if not redirects_left:
            raise TransientError(f"{self._name} redirects more than {MOST_REDIRECTS} times.")
        same_server = url.origin() == self._url.origin()
        headers = {name: value for name, value in self.headers.items() if same_server or name.lower() in PUBLIC_HEADERS}
        return Route(url, headers, self._max_reply_mb)

    def _classify(self, error: Exception) -> BackendError:
        match error:
            case aiohttp.ClientConnectorCertificateError():
                return FatalError(f"{error}. Point SSL_CERT_FILE at the certificate's authority.")
            case TimeoutError():
                return UnreachableError(f"{self._name} took no connection within {CONNECT_TIMEOUT:g} s.")
            case aiohttp.ClientPayloadError():
                return UnreachableError(f"The reply from {self._name} was cut short.")
            case aiohttp.ClientResponseError(status=status) | HttpProcessingError(code=status):
                # Not the error's own text, which holds the proxy's password.
                return TransientError(f"{self._name} gave a bad response: {status} {error.message}")
        kind = OverloadedError if getattr(error, "errno", None) == errno.EMFILE else UnreachableError
        return kind(f"No connection to {self._name}: {str(error) or type(error).__name__}")


class _PreparedRequest(aiohttp.ClientRequest):
    """What all the requests of one route and method share."""

    @cached_property
    def connection_key(self) -> ConnectionKey:
        return super().connection_key

    @cached_property
    def head(self) -> bytes:
        """The request up to the value of Content-Length. Read it after connecting, which adds a proxy's password."""
        target = self.url if self.proxy and not self.is_ssl() else self.url.raw_path_qs
        headers = "".join(f"{name}: {value}\r\n" for name, value in self.headers.items() if name != "Content-Length")
        return f"{self.method} {target} HTTP/1.1\r\n{headers}Content-Length: ".encode()


def too_large(server: str, limit_mb: int) -> BackendError:
    return BackendError(
        f"The reply from {server} is over the limit of {limit_mb} MB. Ask for less, or check the address."
    )


def _tls_context() -> ssl.SSLContext:
    """The context that trusts the certificates of the system, or of SSL_CERT_FILE and SSL_CERT_DIR."""
    paths = ssl.get_default_verify_paths()
    return _load_certificates(paths.cafile, paths.capath, paths.cafile and os.stat(paths.cafile).st_mtime_ns)


@cache
def _load_certificates(*cache_key: object) -> ssl.SSLContext:
    return ssl.create_default_context()  # Takes 25 ms.


def _connector() -> aiohttp.TCPConnector:
    connector = aiohttp.TCPConnector(limit=0)
    at_exit(connector.close)
    return connector
