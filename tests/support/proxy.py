"""Loopback proxies that inject network faults between a service and NATS or the API server.

Each runs an event loop in its own thread, and serves from construction until `close()` or the end
of its `with` block. A method has taken effect when it returns.

    with ApiProxy(cluster) as proxy:
        kubeconfig = proxy.kubeconfig(tmp_path / "kubeconfig")
        with proxy.answer(429, lambda request: request.method == "PATCH", retry_after=2) as rule:
            rule.wait(3)
"""

import asyncio
import json
import random
import ssl
import threading
import time
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from http import HTTPStatus

import aiohttp
from aiohttp import web
from yarl import URL

from towline.sandbox import free_port

HOST = "127.0.0.1"


async def _stop_listening(server):
    """asyncio leaks a connection that it is halfway through accepting when its server closes."""
    for listening in server.sockets:
        asyncio.get_running_loop().remove_reader(listening.fileno())
    for _ in range(5):
        await asyncio.sleep(0)
    server.close()


class _Threaded:
    """Holds the subclass's `_serving()` context open in a thread."""

    def __init__(self):
        started = Future()

        async def main():
            self._loop = asyncio.get_running_loop()
            self._closing = asyncio.Event()
            try:
                async with self._serving():
                    started.set_result(None)
                    await self._closing.wait()
                # Such as those still in their TLS handshake, which no server knows of yet.
                for transport in list(self._loop._transports.values()):
                    transport.abort()
            except Exception as error:
                if started.done():
                    raise
                started.set_exception(error)

        def run():
            with asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as runner:
                runner.run(main())

        self._thread = threading.Thread(target=run, name=type(self).__name__, daemon=True)
        self._thread.start()
        started.result()

    def close(self):
        if self._thread.is_alive():
            self._loop.call_soon_threadsafe(self._closing.set)
            self._thread.join()

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self.close()

    def _await(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    def _call(self, function):
        async def call():
            function()

        if self._thread.is_alive():
            self._await(call())


class TcpProxy(_Threaded):
    """Forwards `.port` to a port on loopback. A full outage is `refuse()` and then `cut()`."""

    def __init__(self, target_port):
        self.port = free_port()
        self._target_port = target_port
        self._server = None
        self._connections = {}
        self._flowing = asyncio.Event()
        super().__init__()

    def cut(self):
        """Drop the open connections."""
        self._await(self._cut())

    def refuse(self):
        """Refuse new connections until `resume()`. Open ones stay."""
        self._await(self._refuse())

    def freeze(self):
        """Move no bytes, on open connections or new ones, until `resume()`. None are lost."""
        self._call(self._flowing.clear)

    def resume(self):
        """Undo `refuse()` and `freeze()`."""
        self._await(self._resume())

    @asynccontextmanager
    async def _serving(self):
        await self._resume()
        yield
        await self._refuse()
        await self._cut()

    async def _resume(self):
        self._flowing.set()
        if self._server is None:
            self._server = await asyncio.start_server(self._accept, HOST, self.port)

    async def _refuse(self):
        if self._server is not None:
            await _stop_listening(self._server)
            self._server = None

    async def _cut(self):
        connections = dict(self._connections)
        for task, client in connections.items():
            client.transport.abort()
            task.cancel()
        await asyncio.gather(*connections, return_exceptions=True)

    def _accept(self, from_client, to_client):
        task = asyncio.create_task(self._relay(from_client, to_client))
        self._connections[task] = to_client
        task.add_done_callback(self._connections.pop)

    async def _relay(self, from_client, to_client):
        writers = [to_client]
        try:
            from_target, to_target = await asyncio.open_connection(HOST, self._target_port)
            writers.append(to_target)
            async with asyncio.TaskGroup() as pumps:
                pumps.create_task(self._pump(from_client, to_target))
                pumps.create_task(self._pump(from_target, to_client))
            for writer in writers:
                writer.close()
                await writer.wait_closed()
        except* OSError:
            pass
        finally:
            for writer in writers:
                writer.transport.abort()

    async def _pump(self, reader, writer):
        try:
            while data := await reader.read(65536):
                await self._flowing.wait()
                writer.write(data)
                await writer.drain()
        except OSError:
            await self._flowing.wait()  # a frozen link hides a reset too
            raise
        await self._flowing.wait()
        writer.write_eof()


@dataclass
class Request:
    time: float  # of arrival, on the clock of time.time()
    method: str
    path: str
    query: dict[str, str]
    user_agent: str
    body: bytes = field(repr=False)
    status: int | None = None  # None until it is answered

    @property
    def is_watch(self):
        return self.query.get("watch", "").lower() in ("1", "true")


def everything(request):
    return True


class Rule:
    """A fault in force until `remove()`, or the end of its `with` block."""

    def __init__(self, proxy, action, when, times=None, answer=None):
        self.matched = []  # the Requests that it caught
        self._proxy = proxy
        self._action = action
        self._when = when
        self._times = times
        self._answer = answer
        self._removed = asyncio.Event()
        self._caught = threading.Condition()

    def wait(self, count=1, timeout=60):
        """Wait until it has caught that many requests, and return them."""
        with self._caught:
            if not self._caught.wait_for(lambda: len(self.matched) >= count, timeout):
                raise TimeoutError(f"{self._action} caught {len(self.matched)} of {count} requests")
            return list(self.matched)

    def remove(self):
        self._proxy._call(self._removed.set)

    release = remove

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self.remove()

    def _catches(self, request):
        if self._removed.is_set() or len(self.matched) == self._times or not self._when(request):
            return False
        with self._caught:
            self.matched.append(request)
            self._caught.notify_all()
        return True


@dataclass(eq=False)
class _Watch:
    request: Request
    incoming: web.BaseRequest
    silenced_by: list[Rule] = field(default_factory=list)
    expired: asyncio.Event = field(default_factory=asyncio.Event)

    def suffer(self, rule):
        if rule._action == "expire":
            self.expired.set()
        elif rule._action == "cut":
            _drop(self.incoming)
        else:
            self.silenced_by.append(rule)


class ApiProxy(_Threaded):
    """An HTTPS reverse proxy in front of a ControlPlane, with the same certificate.

    `when` is a predicate over a Request, and `times` limits how many a rule catches. Of `answer`,
    `lose_routes`, `hang` and `hold`, the oldest rule that matches wins. Watches must be in JSON.
    While the API server is down, connections are dropped unanswered.
    """

    def __init__(self, control_plane):
        self.port = free_port()
        self.url = f"https://{HOST}:{self.port}"
        self.requests = []
        self._cluster = control_plane
        self._rules = []
        self._watch_rules = []
        self._watches = []
        self._tasks = set()
        super().__init__()

    def kubeconfig(self, path, token=None):
        return self._cluster.write_kubeconfig(path, token=token, server=self.url)

    @property
    def watches(self):
        """The Requests of the watches that are open now."""
        return [watch.request for watch in list(self._watches)]

    def answer(self, status, when=everything, *, retry_after=None, message=None, times=None):
        """Answer with a Status, as the API server would, and don't forward."""
        answer = _status(status, message, retry_after)
        return self._add(Rule(self, "answer", when, times, answer))

    def lose_routes(self, share=1.0, when=everything, *, seed=0):
        """Give that share of requests the proxy's own 404, in plain text, and don't forward."""
        rng = random.Random(seed)
        return self._add(Rule(self, "lose", lambda each: when(each) and rng.random() < share))

    def cut_watches(self, when=everything):
        """Drop the connections of the open watches, as a load balancer does."""
        return self._afflict_watches(Rule(self, "cut", when), False)

    def hang(self, when=everything, *, times=None):
        """Neither answer nor forward. Removing the rule drops the connections that it caught."""
        return self._add(Rule(self, "hang", when, times))

    def hold(self, when=everything, *, times=None):
        """Forward only after `release()`, even if the client has given up or died by then."""
        return self._add(Rule(self, "hold", when, times))

    def expire_watches(self, when=everything, *, new=False):
        """End the open watches with a 410 ERROR event; with `new`, later ones too.

        A silenced watch loses the events that it was holding back.
        """
        return self._afflict_watches(Rule(self, "expire", when), new)

    def silence_watches(self, when=everything, *, new=False):
        """Send nothing more on the open watches, not even their end; with `new`, later ones too.

        Removing the rule delivers what was held back.
        """
        return self._afflict_watches(Rule(self, "silence", when), new)

    def clear(self):
        """Remove every rule."""
        for rule in [*self._rules, *(rule for rule, _ in self._watch_rules)]:
            rule.remove()

    def _add(self, rule):
        self._call(lambda: self._rules.append(rule))
        return rule

    def _afflict_watches(self, rule, new):
        def afflict():
            self._watch_rules.append((rule, new))
            for watch in self._watches:
                if rule._catches(watch.request):
                    watch.suffer(rule)

        self._call(afflict)
        return rule

    @asynccontextmanager
    async def _serving(self):
        certificates = self._cluster.certificates
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        tls.load_cert_chain(certificates.server_cert, certificates.server_key)
        server = web.Server(self._handle, handler_cancellation=True, access_log=None)
        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=self._cluster.ssl_context(), limit=0),
            timeout=aiohttp.ClientTimeout(total=None),
            skip_auto_headers=["Accept", "Accept-Encoding", "Content-Type", "User-Agent"],
        ) as self._session:
            listener = await self._loop.create_server(server, HOST, self.port, ssl=tls)
            yield
            await _stop_listening(listener)
            for connection in server.connections:
                if connection.transport:
                    connection.transport.abort()
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)
            await server.shutdown(1)

    async def _handle(self, incoming):
        request = Request(
            time.time(),
            incoming.method,
            incoming.path,
            dict(incoming.query),
            incoming.headers.get("User-Agent", ""),
            await incoming.content.read(),
        )
        self.requests.append(request)
        rule = next((rule for rule in self._rules if rule._catches(request)), None)
        if rule and rule._action == "answer":
            request.status = rule._answer["code"]
            wait = rule._answer["details"].get("retryAfterSeconds")
            headers = {} if wait is None else {"Retry-After": str(wait)}
            return web.json_response(rule._answer, status=request.status, headers=headers)
        if rule and rule._action == "lose":
            request.status = 404
            return web.Response(status=404, text="404 page not found\n")
        if rule and rule._action == "hang":
            await rule._removed.wait()
            return _drop(incoming)

        task = asyncio.create_task(self._forward(incoming, request, held_by=rule))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        # A watch ends with its client. Anything else is already on its way, and arrives.
        return await (task if request.is_watch else asyncio.shield(task))

    async def _forward(self, incoming, request, held_by):
        if held_by:
            await held_by._removed.wait()
        try:
            async with self._session.request(
                request.method,
                URL(self._cluster.url + incoming.raw_path, encoded=True),
                headers=_end_to_end(incoming.headers),
                data=request.body or None,
                allow_redirects=False,
            ) as upstream:
                if request.is_watch and upstream.ok:
                    return await self._stream(incoming, request, upstream)
                body = await upstream.read()
                request.status = upstream.status
                headers = _end_to_end(upstream.headers)
                return web.Response(status=upstream.status, headers=headers, body=body)
        except (aiohttp.ClientError, OSError):
            return _drop(incoming)

    async def _stream(self, incoming, request, upstream):
        watch = _Watch(request, incoming)
        for rule, new in self._watch_rules:
            if new and rule._catches(request):
                watch.suffer(rule)
        response = web.StreamResponse(headers=_end_to_end(upstream.headers))
        self._watches.append(watch)
        request.status = upstream.status
        tasks = []
        try:
            await response.prepare(incoming)
            relay = asyncio.create_task(_relay_events(upstream, response, watch))
            tasks = [relay, asyncio.create_task(watch.expired.wait())]
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            if watch.expired.is_set():
                relay.cancel()
                gone = _status(410, "too old resource version") | {"reason": "Expired"}
                await response.write(json.dumps({"type": "ERROR", "object": gone}).encode() + b"\n")
            else:
                relay.result()
            return response
        finally:
            self._watches.remove(watch)
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)


async def _relay_events(upstream, response, watch):
    """Pass on whole lines only, so that an injected event never lands inside a real one."""

    async def audible():
        for rule in watch.silenced_by:
            await rule._removed.wait()

    pending = b""
    try:
        async for chunk in upstream.content.iter_any():
            lines, newline, pending = (pending + chunk).rpartition(b"\n")
            await audible()
            if newline and not watch.expired.is_set():
                await response.write(lines + newline)
    except (aiohttp.ClientError, OSError):
        await audible()
        raise
    await audible()


_PER_HOP = {
    "accept-encoding",
    "connection",
    "content-encoding",
    "content-length",
    "host",
    "keep-alive",
    "transfer-encoding",
}
_REASONS = {422: "Invalid", 500: "InternalError", 504: "Timeout"}


def _end_to_end(headers):
    return [(name, value) for name, value in headers.items() if name.lower() not in _PER_HOP]


def _status(code, message=None, retry_after=None):
    phrase = HTTPStatus(code).phrase
    return {
        "apiVersion": "v1",
        "kind": "Status",
        "metadata": {},
        "status": "Failure",
        "code": code,
        "reason": _REASONS.get(code, phrase.replace(" ", "")),
        "message": message or f"{phrase} (injected by the proxy)",
        "details": {} if retry_after is None else {"retryAfterSeconds": retry_after},
    }


def _drop(incoming):
    with suppress(AttributeError):  # the client has gone already
        incoming.transport.abort()
    return web.Response(status=502)  # aiohttp wants one, though it can't be sent
