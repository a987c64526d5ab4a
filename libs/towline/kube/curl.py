"""HTTP requests to one server, made by libcurl on the running event loop.

libcurl is the cheapest client that can trust a kubeconfig's authority alone and honour
`tls-server-name` through a proxy; docs/performance.md has the comparison.
"""

import asyncio
import errno
import re
import ssl
from collections.abc import AsyncGenerator, Sequence
from typing import Any, NamedTuple, cast

import pycurl
from yarl import URL

from towline.kube.transfers import Transfers

_IDLE_SECONDS = 15
"""Less than a load balancer waits before it silently drops a connection."""
_CONNECT_SECONDS = 10
_MAX_REDIRECTS = 10
_ANSWER_PAUSE = 1 / 20
"""With longer pauses the API server runs out of requests."""
_EVENT_PAUSE = 1 / 5
_ELAPSED = re.compile(r" after \d+ ms")
"""Left out of a failure's text, which would otherwise differ at each try and rewrite a status."""


class Route(NamedTuple):
    """How to reach a server and prove who we are. Certificates and keys are PEM, or empty."""

    server: URL
    server_name: str = ""
    proxy: URL | None = None
    authority: bytes = b""
    certificate: bytes = b""
    key: bytes = b""
    insecure: bool = False
    compress: bool = True

    def __repr__(self) -> str:
        return f"Route({self.server.origin()})"


class Response(NamedTuple):
    status: int
    head: bytes
    """The header lines, those of a proxy or a redirect first."""
    body: bytes = b""

    def headers(self, name: bytes) -> list[str]:
        """The last answer's values of a header, whose name is given in lower case."""
        if name not in self.head.lower():
            return []
        lines = self.head.rstrip().rpartition(b"\r\n\r\n")[2].splitlines()
        fields = (line.partition(b":") for line in lines)
        return [v.strip().decode(errors="replace") for k, _, v in fields if k.lower() == name]


class Session:
    """Keeps connections open between requests. Every failure is an OSError."""

    def __init__(self, route: Route) -> None:
        self.requests = Transfers(_ANSWER_PAUSE)
        self.streams = Transfers(_EVENT_PAUSE)
        self.reroute(route)

    def close(self) -> None:
        self.requests.close()
        self.streams.close()

    def reroute(self, route: Route) -> None:
        """Later requests take this route. Those under way finish on the old one."""
        self.route = route
        self._idle: list[pycurl.Curl] = []
        self._options = _options(route)
        named = route.server.with_host(route.server_name) if route.server_name else route.server
        self._base = str(named).rstrip("/")
        self._headers = [b"Expect:"]
        if route.server_name:
            self._headers.append(f"Host: {route.server.host_port_subcomponent}".encode())

    async def request(
        self, method: str, target: str, headers: Sequence[bytes], body: bytes, seconds: float
    ) -> Response:
        """`target` is an encoded path and query. `seconds` is for the whole exchange."""
        idle = self._idle
        curl = idle.pop() if idle else self._handle()
        head: list[bytes] = []
        chunks: list[bytes] = []
        curl.setopt(pycurl.TIMEOUT_MS, int(seconds * 1000))
        curl.setopt(pycurl.HEADERFUNCTION, head.append)
        curl.setopt(pycurl.WRITEFUNCTION, chunks.append)
        self._aim(curl, method, target, headers, body)
        try:
            _check(await self.requests.start(curl), curl)
        finally:
            self.requests.stop(curl)
        response = Response(curl.getinfo(pycurl.RESPONSE_CODE), b"".join(head), b"".join(chunks))
        chunks.clear()  # the handle holds on to them until its next request
        idle.append(curl)
        return response

    async def stream(
        self, target: str, headers: Sequence[bytes], silence: float
    ) -> AsyncGenerator[Response]:
        """A GET whose body is given in pieces as they come, after an empty one when it opens.

        An answer other than success is given once, whole.
        """
        curl, news = self._handle(), asyncio.Event()
        head: list[bytes] = []
        chunks: list[bytes] = []

        def on_header(line: bytes) -> None:
            head.append(line)
            news.set()

        def on_body(chunk: bytes) -> None:
            chunks.append(chunk)
            news.set()

        def status() -> int:
            return int(curl.getinfo(pycurl.RESPONSE_CODE))

        def is_open() -> bool:
            return 200 <= status() < 300 and (bool(chunks) or not head[-1].strip())

        async def wait() -> None:
            news.clear()
            async with asyncio.timeout(silence):
                await news.wait()

        curl.setopt(pycurl.HEADERFUNCTION, on_header)
        curl.setopt(pycurl.WRITEFUNCTION, on_body)
        self._aim(curl, "GET", target, headers, b"")
        transfer = self.streams.start(curl)
        transfer.add_done_callback(lambda _: news.set())
        try:
            while not (is_open() or transfer.done()):
                await wait()
            if not is_open():
                _check(transfer.result(), curl)
                yield Response(status(), b"".join(head), b"".join(chunks))
                return
            yield Response(status(), b"".join(head))
            while chunks or not transfer.done():
                if chunks:
                    piece = b"".join(chunks)
                    chunks.clear()
                    yield Response(status(), b"", piece)
                else:
                    await wait()
            _check(transfer.result(), curl)
        finally:
            self.streams.stop(curl)

    def _handle(self) -> pycurl.Curl:
        curl = pycurl.Curl()
        for option, value in self._options.items():
            curl.setopt(option, value)
        return curl

    def _aim(
        self, curl: pycurl.Curl, method: str, target: str, headers: Sequence[bytes], body: bytes
    ) -> None:
        curl.setopt(pycurl.URL, self._base + target)
        curl.setopt(pycurl.HTTPHEADER, [*self._headers, *headers])
        if body:
            curl.setopt(pycurl.POSTFIELDS, body)
        else:
            curl.setopt(pycurl.HTTPGET, True)
        curl.setopt(pycurl.CUSTOMREQUEST, method)


def _options(route: Route) -> dict[int, Any]:
    server, system = route.server, ssl.get_default_verify_paths()
    options: dict[int, Any] = {
        pycurl.NOSIGNAL: True,
        # HTTP/2 would put every request on one connection, which can die without a sign.
        pycurl.HTTP_VERSION: pycurl.CURL_HTTP_VERSION_1_1,
        pycurl.CONNECTTIMEOUT: _CONNECT_SECONDS,
        pycurl.MAXAGE_CONN: _IDLE_SECONDS,
        pycurl.TCP_KEEPALIVE: True,
        pycurl.PATH_AS_IS: True,
        pycurl.FOLLOWLOCATION: True,
        pycurl.MAXREDIRS: _MAX_REDIRECTS,
        pycurl.POSTREDIR: pycurl.REDIR_POST_ALL,  # a write must not turn into a read that succeeds
        pycurl.REDIR_PROTOCOLS: pycurl.PROTO_HTTPS
        | (pycurl.PROTO_HTTP * (server.scheme == "http")),
        pycurl.ACCEPT_ENCODING: "gzip" if route.compress else None,
        # The route has already been chosen by kubectl's rules, so the environment is not read.
        pycurl.PROXY: _proxy_address(route.proxy),
        pycurl.NOPROXY: "",
        pycurl.PROXY_CAINFO: system.cafile,
        pycurl.PROXY_CAPATH: system.capath,
        pycurl.CAINFO: None if route.authority else system.cafile,
        pycurl.CAPATH: None if route.authority else system.capath,
        pycurl.SSL_VERIFYPEER: not route.insecure,
        pycurl.SSL_VERIFYHOST: 0 if route.insecure else 2,
    }
    if route.authority:
        options[pycurl.CAINFO_BLOB] = route.authority
    if route.certificate:
        options |= {pycurl.SSLCERT_BLOB: route.certificate, pycurl.SSLKEY_BLOB: route.key}
    if route.server_name:
        named = server.with_host(route.server_name).host_subcomponent
        options[pycurl.CONNECT_TO] = [f"{named}:{server.port}:{server.host_subcomponent}:"]
    return options


def _proxy_address(proxy: URL | None) -> str:
    if proxy is None:
        return ""
    # kubectl leaves names to a SOCKS proxy to resolve. libcurl's default ports are not the usual.
    scheme = "socks5h" if proxy.scheme == "socks5" else proxy.scheme
    login = f"{proxy.raw_user}:{proxy.raw_password or ''}@" if proxy.raw_user else ""
    return f"{scheme}://{login}{proxy.host_subcomponent}:{proxy.port or 1080}"


def _check(error: pycurl.error | None, curl: pycurl.Curl) -> None:
    if error is None:
        return
    code, said = cast(tuple[int, str], error.args)
    if code == pycurl.E_COULDNT_CONNECT and curl.getinfo(pycurl.OS_ERRNO) == errno.ECONNREFUSED:
        raise OSError("connection refused")
    said = _ELAPSED.sub("", said)
    raise TimeoutError(said) if code == pycurl.E_OPERATION_TIMEDOUT else OSError(said)
