"""Running one or more services in this process until it is told to stop."""

import asyncio
import contextlib
import contextvars
import logging
import signal
from collections.abc import Sequence

from nats.aio.msg import Msg

from towline.bus import codec, subjects
from towline.bus.presence import BEAT_SECONDS
from towline.protocol.messages import SCHEMA, Beat
from towline.service.base import Dependencies, Service
from towline.telemetry import scope

_log = logging.getLogger("towline.service")


class Host:
    """`services` are in the order of the data flow, which is the order in which they drain."""

    def __init__(self, dependencies: Dependencies, services: Sequence[Service]) -> None:
        self._settings, self._connection, _ = dependencies
        self._services = services
        self._leaving: set[Service] = set()
        self._called = asyncio.Event()
        self.stop = asyncio.Event()

    def unready(self) -> str:
        if self.stop.is_set():
            return "draining"
        return next(filter(None, (service.unready() for service in self._services)), "")

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, self.stop.set)
        self._connection.on_connect(self._called.set)
        await self._connection.subscribe(subjects.roll_call(self._settings.namespace), self._call)
        async with contextlib.AsyncExitStack() as stack:
            if self._settings.http_port is not None:
                from towline.service.probes import serve_probes  # aiohttp's server is 10 MB

                await stack.enter_async_context(serve_probes(self._settings, self.unready))
            running: list[asyncio.Task[object]] = []
            running += [asyncio.create_task(s.run(), context=_named(s)) for s in self._services]
            running += [asyncio.create_task(self._beat()), asyncio.create_task(self.stop.wait())]
            _log.info("started: %s", ", ".join(service.name for service in self._services))
            try:
                ended, _ = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
                for task in ended:
                    task.result()  # a service that has died takes the process with it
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
            goodbye = Beat(
                schema=SCHEMA, service=service.name, replica=service.replica, leaving=True
            )
            await self._say(goodbye)
            await asyncio.create_task(service.drain(), context=_named(service))

    async def _call(self, _: Msg) -> None:
        self._called.set()

    async def _beat(self) -> None:
        while True:
            called = self._called.is_set()
            self._called.clear()
            for service in self._services:
                if service not in self._leaving and (beat := service.beat()):
                    await self._say(beat)
                if called:
                    await service.nudge()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(BEAT_SECONDS):
                    await self._called.wait()

    async def _say(self, beat: Beat) -> None:
        subject = subjects.beat(self._settings.namespace, beat.service)
        await self._connection.publish(subject, codec.encode(beat))


def _named(service: Service) -> contextvars.Context:
    context = contextvars.copy_context()
    context.run(scope.narrow, service=service.name)
    return context
