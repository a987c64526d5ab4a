"""The watcher process: it locks its share of the controllers, and runs a Shard for each."""

import asyncio
import contextlib
import gc
import logging
import math
import time

from nats.aio.msg import Msg

from towline.bus import codec, subjects
from towline.bus.connection import BUS_ERRORS, TooLarge
from towline.bus.locks import ShardLocks
from towline.features.rollout.record import rendering
from towline.kube.cluster import Cluster
from towline.protocol.beats import Beat, Tick
from towline.protocol.messages import Done, Lookup, Probed
from towline.service.base import Dependencies, Service
from towline.telemetry.logs import ThrottledLog
from towline_services.watcher.placement import Key, Quota
from towline_services.watcher.shard import Shard

_log = logging.getLogger("towline.watcher")

_HANDOVER_SECONDS = 2
"""How long reconciles in flight get to finish. The next holder reconciles everything anyway."""
_SILENT_SECONDS = 2
"""After this long with no beat, a watcher's shards are taken from it."""


class Watcher(Service):
    name = "watcher"
    beat_seconds = 0.5

    def __init__(self, dependencies: Dependencies, cluster: Cluster) -> None:
        super().__init__(dependencies)
        self._cluster = cluster
        self._locks = ShardLocks(self.connection, self.replica, self._is_silent)
        self._connected_at = 0.0
        self._shards: dict[Key, Shard] = {}
        self._closing: set[asyncio.Task[None]] = set()
        self._changed = asyncio.Event()
        self._turn = asyncio.Lock()
        self._error_log = ThrottledLog(_log)
        self._draining = False
        self._installed: set[str] = set()

    def unready(self) -> str:
        return self.connection.problem or self._cluster.registry.problem or self._error_log.text

    def beat(self) -> Beat | None:
        if not self._cluster.registry.synced.is_set():
            return None
        health = [shard.health() for shard in self._shards.values()]
        problems = {"": problem} if (problem := self._cluster.registry.problem) else {}
        return Beat(service=self.name, replica=self.replica, shards=health, problems=problems)

    async def tick(self) -> None:
        patchers = sum(not beat.problems for beat in self.presence.alive("status-patcher"))
        tick = Tick(watcher=self.replica, time=time.time(), status_patchers=patchers)
        strangers = (each for each in self.presence.strangers() if each.service == "status-patcher")
        tick.outdated = next((each.remedy for each in strangers), "")
        for name, controller in self._cluster.registry.running.items():
            running, build = rendering(controller, self.presence.alive("renderer"))
            if len(running) > 1:
                tick.builds[name] = build
        await self.connection.publish(subjects.tick(self.settings.namespace), codec.encode(tick))

    async def run(self) -> None:
        namespace = self.settings.namespace
        for kind in ("done", "lookup"):
            answers = subjects.answers(kind, namespace, self.replica)
            await self.connection.subscribe(answers, self._answered)
        await self.connection.subscribe(subjects.probed(namespace, "", self.replica), self._probed)
        await self.connection.subscribe(subjects.parent(namespace, ""), self._parent_asked)
        await self.presence.listen(self._heard)
        self._cluster.registry.on_change(self._changed.set)
        self.connection.on_connect(self._reconnected)
        self._connected_at = time.monotonic()
        await self._cluster.registry.synced.wait()
        await self.presence.call_roll()
        try:
            while True:
                self._changed.clear()
                async with self._turn:
                    if not self._draining:
                        await self._balance()
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(self._next_check()):
                        await self._changed.wait()
        finally:
            for shard in self._shards.values():
                shard.close()

    async def drain(self) -> None:
        self._draining = True
        async with self._turn:
            await asyncio.gather(*map(self._let_go, list(self._shards)))
        await self.presence.call_roll(0)

    async def nudge(self) -> None:
        self._changed.set()

    def _silent_in(self, replica: str) -> float:
        """Seconds until it counts as gone. Time in which we were cut off does not count."""
        heard = self.presence.last_heard(self.name, replica)
        if heard is None:
            return math.inf
        return max(heard, self._connected_at) + _SILENT_SECONDS - time.monotonic()

    def _is_silent(self, replica: str) -> bool:
        return self._silent_in(replica) <= 0

    def _others(self) -> list[str]:
        replicas = (beat.replica for beat in self.presence.alive(self.name))
        return [each for each in replicas if each != self.replica and not self._is_silent(each)]

    def _next_check(self) -> float:
        return min([1, *(self._silent_in(each) + 0.01 for each in self._others())])

    def _reconnected(self) -> None:
        self._connected_at = time.monotonic()
        for shard in self._shards.values():
            shard.nudge()

    async def _balance(self) -> None:
        await self._follow_registry()
        if not self.connection.connected:
            return  # what is claimed stays claimed: a lock is not what makes it safe
        running = self._cluster.registry.running
        others = len(self._others())
        quota = Quota({name: each.spec.shards for name, each in running.items()}, others + 1)
        claimed = [key for key in self._shards if key in quota.keys]
        try:
            renewed = await asyncio.gather(*(self._locks.acquire(*key) for key in claimed))
            for key, kept in zip(list(claimed), renewed, strict=True):
                if not kept:
                    _log.info("another watcher has taken %s, shard %d", *key)
                    self._close(self._shards.pop(key))
                    claimed.remove(key)
            if surplus := next(
                (k for k in reversed(claimed) if not quota.allows(k, claimed)), None
            ):
                await self._let_go(surplus)
                claimed.remove(surplus)
                await self.presence.call_roll(0)
            for key in quota.keys:
                if (
                    key not in claimed
                    and quota.allows(key, claimed)
                    and await self._locks.acquire(*key)
                ):
                    claimed.append(key)
            self._error_log.clear("claims work again")
        except BUS_ERRORS as error:
            said = str(error) or "no answer; is JetStream enabled?"
            self._error_log.set(f"cannot claim controllers on NATS: {said}")
        # Started together, so that those with a watch in common list it once.
        for key in claimed:
            if key not in self._shards:
                _log.info("scheduling %s, shard %d", *key)
                self._shards[key] = Shard(self, self._cluster, running[key[0]], key[1])

    async def _follow_registry(self) -> None:
        installed, self._installed = self._installed, set(self._cluster.registry.all)
        for shard in self._shards.values() if installed - self._installed else ():
            shard.dispatcher.resync(only_deleting=True)  # it may have inherited a finalizer
        for key, shard in list(self._shards.items()):
            controller = self._cluster.registry.running.get(shard.name)
            if controller is None or key[1] >= controller.spec.shards:
                await self._let_go(key, 0)
                if controller is None:
                    with contextlib.suppress(*BUS_ERRORS):
                        await shard.queue_monitor.discard()
            elif not shard.serves(controller):
                self._close(shard)
                heir = self._shards[key] = Shard(self, self._cluster, controller, key[1])
                heir.dispatcher.inherit(shard.dispatcher)
            else:
                shard.follow_release()

    async def _let_go(self, key: Key, seconds: float = _HANDOVER_SECONDS) -> None:
        await self._shards[key].drain(seconds)
        self._close(self._shards.pop(key))
        _log.info("no longer scheduling %s, shard %d", *key)
        if self.connection.connected:
            with contextlib.suppress(*BUS_ERRORS):
                await self._locks.give_up(*key)

    def _close(self, shard: Shard) -> None:
        """Stop a shard, and free its cache before the next one has filled its own.

        A shard is full of cycles, and a full collection hardly ever comes by itself here.
        """

        def ended(task: asyncio.Task[None]) -> None:
            self._closing.remove(task)
            if not self._closing:
                task.get_loop().call_soon(gc.collect)

        self._closing.add(task := shard.close())
        task.add_done_callback(ended)

    def _heard(self, beat: Beat, new: bool) -> None:
        for shard in self._shards.values():
            if beat.renders.get(shard.name) == shard.controller.spec.revision and new:
                shard.dispatcher.resync()  # its code may differ from the last renderer's
            shard.dispatcher.handover.hear(beat.busy.get(shard.name, ()), time.monotonic())
            if waiting := beat.waiting.get(self.replica):
                shard.dispatcher.mark_waiting(waiting)

    async def _parent_asked(self, message: Msg) -> None:
        """A hook that judges a scale wants the whole parent. Only its holder answers."""
        label, uid = message.subject.split(".")[3], message.data.decode(errors="replace")
        # The asker picks where the answer goes, and must not be able to pick a queue.
        if not message.reply.startswith(subjects.inbox_prefix("")):
            return
        for cache in [shard.dispatcher.sources.cache for shard in self._shards.values()]:
            if cache.label == label and (entry := cache.entries.get(uid)) and entry.observed:
                with contextlib.suppress(TooLarge):
                    await self.connection.publish(message.reply, entry.observed.body)

    async def _probed(self, message: Msg) -> None:
        if answer := codec.decode(message.data, Probed, message.subject.split(".")[3], "probe"):
            for shard in self._shards.values():
                if shard.dispatcher.prober:
                    shard.dispatcher.prober.answered(answer)

    async def _answered(self, message: Msg) -> None:
        _, kind, _, label, _ = message.subject.split(".")
        answer: Done | Lookup | None
        if kind == "done":
            answer = codec.decode(message.data, Done, label, kind)
        else:
            answer = codec.decode(message.data, Lookup, label, kind)
        if answer is not None:
            for shard in self._shards.values():
                shard.dispatcher.answered(answer)
