"""Running one or more services in this process until it is told to stop."""

import asyncio
import contextlib
import contextvars
import importlib.metadata
import logging
import signal
from collections.abc import Sequence
from typing import Any

from nats.aio.msg import Msg

from towline.bus import codec, subjects
from towline.protocol import logins
from towline.protocol.beats import Beat
from towline.protocol.errors import TowlineError
from towline.service.base import Dependencies, Service
from towline.telemetry import scope
from towline.telemetry.tasks import FATAL

_log = logging.getLogger("towline.service")


class Host:
    """`services` are in the order of the data flow, which is the order in which they drain."""

    def __init__(self, dependencies: Dependencies, services: Sequence[Service]) -> None:
        self._settings, self._connection, self._presence = dependencies
        self._services = services
        self._version = importlib.metadata.version("towline")
        self._leaving: set[Service] = set()
        self._called = False
        self._dead_task = ""
        self.stop = asyncio.Event()

    def unready(self) -> str:
        if self.stop.is_set():
            return "draining"
        return next(filter(None, (service.unready() for service in self._services)), "")

    def unhealthy(self) -> str:
        return next(filter(None, (service.unhealthy() for service in self._services)), "")

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, self.stop.set)
        loop.set_exception_handler(self._report)
        self._connection.on_connect(self._nudge)
        await self._presence.follow_clocks()
        await self._connection.subscribe(subjects.roll_call(self._settings.namespace), self._call)
        async with contextlib.AsyncExitStack() as stack:
            if self._settings.http_port is not None:
                from towline.service.probes import serve_probes  # aiohttp's server is 10 MB

                probes = serve_probes(self._settings, self.unhealthy, self.unready)
                await stack.enter_async_context(probes)
            running: list[asyncio.Task[object]] = []
            running += [asyncio.create_task(s.run(), context=_named(s)) for s in self._services]
            running += [asyncio.create_task(self._beat()), asyncio.create_task(self.stop.wait())]
            _log.info("started: %s", ", ".join(service.name for service in self._services))
            try:
                ended, _ = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
                for task in ended:
                    task.result()  # a service that has died takes the process with it
                if self._dead_task:
                    raise TowlineError(self._dead_task)
                await self._drain()
            finally:
                for task in running:
                    task.cancel()
                await asyncio.wait(running)
                closing = (asyncio.to_thread(service.tracing.close) for service in self._services)
                await asyncio.gather(*closing)

    async def _drain(self) -> None:
        _log.info("draining")
        for service in self._services:
            self._leaving.add(service)
            await self._say(_goodbye(service))
            await asyncio.create_task(service.drain(), context=_named(service))

    async def _call(self, _: Msg) -> None:
        self._nudge()

    def _nudge(self) -> None:
        self._called = True
        self._presence.beat_now.set()

    def _report(self, loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        fatal = context.pop(FATAL, False)
        loop.default_exception_handler(context)
        if fatal:
            self._dead_task = context["message"]
            self.stop.set()

    async def _beat(self) -> None:
        while True:
            called, self._called = self._called, False
            self._presence.beat_now.clear()
            for service in self._services:
                beat = _goodbye(service) if service in self._leaving else service.beat()
                if beat and (beat.busy or not beat.leaving):
                    await self._say(beat)
                await service.tick()
                if called:
                    await service.nudge()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(min(each.beat_seconds for each in self._services)):
                    await self._presence.beat_now.wait()

    async def _say(self, beat: Beat) -> None:
        beat.version = self._version
        user = self._settings.nats_user if beat.service == "renderer" else None
        subject = subjects.beat(self._settings.namespace, logins.acting_as(beat.service, user))
        await self._connection.publish(subject, codec.encode(beat))


def _named(service: Service) -> contextvars.Context:
    context = contextvars.copy_context()
    context.run(scope.narrow, service=service.name)
    return context


def _goodbye(service: Service) -> Beat:
    last = service.beat()
    busy = last.busy if last else {}
    return Beat(service=service.name, replica=service.replica, leaving=True, busy=busy)
