"""A story against Towline's decisions, with no server, process or thread.

The watcher's shards, the engine, the applier and the status-patcher are the real ones. Only what
joins them is from `simulation`.
"""

import asyncio
import contextlib
import functools
import itertools
import logging
import os
import random
import shutil
import tempfile
import time
import traceback
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

from msgspec.structs import replace

from tests.generated import accounts
from tests.generated.runner import Runner
from tests.generated.simulation import Loop, Transport, Watches, delay
from tests.generated.source import source
from tests.generated.stage import KINDS, Stage
from tests.generated.store import Hands, Store
from towline.bus import codec, queues
from towline.bus.subjects import Hop
from towline.bus.worker import REDELIVERED
from towline.engine.program import evaluate
from towline.engine.render import Render
from towline.features.rollout.start import installed_note
from towline.generate.install import controllers
from towline.kube.client import Client
from towline.kube.registry import Registry
from towline.operators.calls.effects import Effects
from towline.operators.operator import contents
from towline.protocol import marks
from towline.protocol.beats import Beat
from towline.protocol.errors import TowlineError
from towline.protocol.messages import Lookup, Memo, Probed
from towline.protocol.settings import Settings
from towline.telemetry.tracing import Tracing
from towline_services.admin import approval, rollouts
from towline_services.applier.service import Applier
from towline_services.renderer.service import hands_back
from towline_services.status_patcher.controllers import ControllerStatuses
from towline_services.status_patcher.service import StatusPatcher
from towline_services.watcher import shard

HOME = "home"
_PATIENCE_SECONDS = 30
_QUIET_SECONDS = 1.2
"""Longer than a probe's period and a beat's."""
_REDELIVERY_SECONDS = 2.5
_SETTINGS = Settings(namespace="towline")
_KINDS = {each.rpartition("/")[2]: each for each in KINDS}


def play(story, directory):
    """The story's faults, as (step, check, text)."""
    outside, loop = Path(tempfile.mkdtemp(dir=directory)), Loop()
    with contextlib.ExitStack() as stack:
        stack.callback(shutil.rmtree, outside)
        runner = _Simulated(loop, random.Random(0), outside)
        for target, name, stand_in in (
            (queues, "send", runner.send),
            (queues, "answer", runner.answer),
            (shard, "QueueMonitor", _SoundQueues),
            (rollouts, "connect", lambda *_: contextlib.nullcontext(runner.client)),
            (approval, "connect", lambda *_: contextlib.nullcontext(runner.client)),
            (rollouts, "console", lambda **_: SimpleNamespace(is_terminal=False, print=str)),
            (rollouts, "Live", lambda **_: None),
            (Effects, "run_in_thread", lambda _, effect, *__: effect({})),
            (accounts, "wait_to_be_killed", mock.Mock(side_effect=_Killed)),
            (logging.Logger, "isEnabledFor", lambda _, level: level >= logging.ERROR),
        ):
            stack.enter_context(mock.patch.object(target, name, stand_in))
        stack.enter_context(loop.as_the_clock())
        stage = Stage(story, Hands(runner.store, HOME), outside)
        try:
            runner.play([stage])
        except Exception:
            stage.faults.append((stage.model.tick, "crash", traceback.format_exc(-3)))
    return stage.faults


class _Killed(BaseException):
    """The render gets no further. Its message goes to the next renderer."""


class _SoundQueues:
    sound, problem, warning, untaken, depths = True, "", "", 0, {}

    def __init__(self, *_, **__):
        pass

    async def check(self, sent):
        return ()


@functools.lru_cache(8)
def _compiled(code):
    return compile(source(code, HOME), "generated.py", "exec")


class _Simulated(Runner):
    """It is also the `Service`, the `Cluster` and the `Presence` that Towline's parts are given."""

    replica, connected = "replica", True

    def __init__(self, loop, random, outside):
        self._loop, self._random, self._outside = loop, random, outside
        self.informers = Watches(loop, random)
        self.store = Store(self.informers.changed)
        self.client = Client(Transport(self.store, random))
        self.cluster = self.connection = self.presence = self.clocks = self
        self.registry = Registry(self.informers, _SETTINGS.namespace)
        self.tracing, self.beat_now = Tracing("generated"), asyncio.Event()
        self.clients = {f"{HOME}-{name}": self.client for name in ("outer", "inner")}
        self._revisions = (f"r{number}" for number in itertools.count())
        self._programs, self._shards, self._beats, self._statuses = {}, {}, {}, None
        self._running = set()
        self.registry.on_change(self._follow_registry)
        self._tasks = {loop.create_task(self._beat())}

    def _load(self):
        world, names = self.stages[0].model.world, {}
        variables = {"OUTSIDE": str(self._outside), f"LIMIT_{HOME}": str(world.limit)}
        os.environ.update(variables)
        try:
            exec(_compiled(world.code), names)
        finally:
            for key in variables:
                del os.environ[key]
        for program in contents(names["operator"]).programs:
            program.build = world.code.mark
        return names["operator"]

    def install(self, new_revision):
        self._revision = next(self._revisions) if new_revision else self._revision
        for document in controllers([self._load()], _SETTINGS.namespace, self._revision):
            metadata, build = document["metadata"], self.stages[0].model.world.code.mark
            note = installed_note(self.registry.all.get(metadata["name"]), build)
            metadata["annotations"] = {marks.INSTALLED: note}
            self.stages[0].kube.apply(document, "towline-install")
        self._loop.pass_time(self._random.choice((0.01, 0.5)))

    def start(self, services):
        self._running.update(services)
        if "renderer" in services:
            self._programs = {each.name: each for each in contents(self._load()).programs}
            for each in self._shards.values():
                self._loop.call_later(0.1, each.dispatcher.resync)
            self._beats["renderer"] = Beat(
                service="renderer",
                replica=self.replica,
                renders=dict.fromkeys(self._programs, self._revision),
                builds={name: each.build for name, each in self._programs.items()},
            )
        if "applier" in services:
            self._beats["applier"] = Beat(service="applier", replica=self.replica)
        if "status-patcher" in services:
            self._statuses = ControllerStatuses(self, self, self)
        self._loop.call_soon(self._follow_registry)

    def stop(self, services, kill):
        self._running.difference_update(services)
        for service in services:
            self._beats.pop(service, None)
        if "watcher" in services:
            while self._shards:
                self._shards.popitem()[1].close()

    @contextlib.contextmanager
    def fog(self):
        self.client.transport.lost = 0.3
        yield
        self._loop.pass_time(1.5)
        self.client.transport.lost = 0

    def pause(self):
        self._loop.pass_time(self._random.choice((0.2, 1.3, 1.3)))

    def approve(self, stage, whom):
        with contextlib.suppress(TowlineError):
            self._loop.run_until_complete(
                approval.approve(_SETTINGS, whom, HOME, allow_data_loss=False)
            )

    def follow_rollout(self, stage, patient=False):
        async def follow():
            seconds = _PATIENCE_SECONDS if patient else 5
            try:
                found = await rollouts.look(_SETTINGS, f"{HOME}-outer", wait=True, patience=seconds)
            except TowlineError as error:
                return 2, str(error)
            return int(found.state != "Complete"), found.message

        return functools.partial(self._loop.run_until_complete, self._loop.create_task(follow()))

    def wait(self, stages, for_probes):
        loop, began = self._loop, self._loop.time()
        for stage in stages:
            while True:
                loop.pass_time(0.4)
                self.store.collect()
                is_late = loop.time() - began > _PATIENCE_SECONDS + stage.back_off
                still = loop.time() - max(began, self.informers.written_at)
                quiet = still > (_QUIET_SECONDS if for_probes else 0.2)
                if quiet or is_late:
                    awaited = stage.look(
                        (_KINDS[kind], each)
                        for (kind, _), each in self.store.objects.items()
                        if kind in _KINDS
                    )
                    if is_late or not (awaited or self.informers.written_at == loop.time()):
                        return stages if awaited else []
        return []

    def alive(self, service):
        return [self._beats[service]] if service in self._beats else []

    def strangers(self):
        return ()

    def age(self, ticket):
        return time.time() - ticket.issued

    async def join_batch(self, ticket):
        """There is no backlog."""

    def _follow_registry(self):
        for name, controller in self.registry.running.items() if "watcher" in self._running else ():
            if (old := self._shards.get(name)) and old.serves(controller):
                old.follow_release()
                continue
            self._shards[name] = shard.Shard(self, self, controller, 0)
            if old:
                old.close()
                self._shards[name].dispatcher.inherit(old.dispatcher)

    async def _beat(self):
        while True:
            await asyncio.sleep(0.5)
            if "watcher" in self._running:
                health = [each.health() for each in self._shards.values()]
                self._beats["watcher"] = Beat(service="watcher", replica="", shards=health)
            for each in (
                list(self.registry.all.values()) if "status-patcher" in self._running else ()
            ):
                with contextlib.suppress(TowlineError):
                    await self._statuses._update(each)

    async def send(self, connection, hop, work, headers, many=False):
        service, handle = {
            Hop.RENDER: ("renderer", self._render),
            Hop.APPLY: ("applier", functools.partial(Applier.handle, self)),
            Hop.STATUS: ("status-patcher", functools.partial(StatusPatcher.handle, self)),
        }[hop]

        async def deliver(message):
            await asyncio.sleep(delay(self._random))
            while service not in self._running:  # noqa: ASYNC110
                await asyncio.sleep(0.1)
            await handle(message, headers)

        task = self._loop.create_task(deliver(_copy(work)))
        self._tasks.add(task)
        task.add_done_callback(
            lambda done: self._tasks.discard(done) or done.cancelled() or done.result()
        )

    async def answer(self, connection, work):
        def deliver():
            if found := self._shards.get(work.ticket.controller):
                taker = found.dispatcher.prober if isinstance(work, Probed) else found.dispatcher
                if taker:
                    taker.answered(work)

        self._loop.call_later(delay(self._random), deliver)

    async def _render(self, change, headers):
        program = self._programs[change.ticket.controller]
        if not change.probe and hands_back(change, program, headers):
            again = Lookup(ticket=change.ticket, parent=change.parent, memo=change.memo)
            return await self.answer(self, again)
        try:
            result = evaluate(program, render := Render(change, program.spec))
        except _Killed:
            while self._programs[change.ticket.controller] is program:  # noqa: ASYNC110
                await asyncio.sleep(0.1)
            await asyncio.sleep(_REDELIVERY_SECONDS)
            return await self.send(self, Hop.RENDER, change, {REDELIVERED: "true"})
        if change.probe:
            # A renderer that has no such probe answers too.
            none = Probed(ticket=change.ticket, parent=change.parent, memo=Memo(), result=None)
            return await self.answer(self, render.output.probed or replace(none, lacks_input=True))
        if isinstance(result, Lookup):
            return await self.answer(self, result)
        return await self.send(self, Hop.APPLY, result, headers)


def _copy(work):
    return codec.decode(codec.encode(work), type(work), work.ticket.controller, "")
