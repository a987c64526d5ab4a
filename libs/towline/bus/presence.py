"""Who is alive. Each replica beats once a second or more, and at once when the roll is called."""

import asyncio
import time
from collections.abc import Callable, Mapping

import msgspec
from nats.aio.msg import Msg

from towline.bus import codec, subjects
from towline.bus.clocks import Clocks
from towline.bus.connection import Connection
from towline.protocol import logins
from towline.protocol.beats import Beat, Stranger, Tick
from towline.protocol.controller import ControllerResource

BEAT_SECONDS = 1.0
_GONE_SECONDS = 3.5


class Presence:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._beats: dict[tuple[str, str], tuple[Beat, float]] = {}
        self._callbacks: list[Callable[[Beat, bool], None]] = []
        self._listening = False
        self._strangers: dict[tuple[str, str], tuple[Stranger, float]] = {}
        self.controllers: Callable[[], Mapping[str, ControllerResource]] = dict
        """Gives the Controllers, which say whose renderer may speak for each."""
        self.clocks = Clocks()
        self.beat_now = asyncio.Event()
        """Set by whatever in this process has news that should not wait for the next beat."""

    async def follow_clocks(self) -> None:
        await self._connection.subscribe(subjects.tick(self._connection.namespace), self._tick)

    async def listen(self, callback: Callable[[Beat, bool], None] | None = None) -> None:
        """`callback` gets each beat, and whether that replica has only just appeared."""
        if callback is not None:
            self._callbacks.append(callback)
        if not self._listening:
            self._listening = True
            everyone = subjects.beat(self._connection.namespace, "*")
            await self._connection.subscribe(everyone, self._receive)

    async def call_roll(self, seconds: float = 0.05) -> None:
        await self._connection.publish(subjects.roll_call(self._connection.namespace))
        await asyncio.sleep(seconds)

    def alive(self, service: str) -> list[Beat]:
        oldest = time.monotonic() - _GONE_SECONDS
        return [b for b, at in self._beats.values() if b.service == service and at > oldest]

    def last_heard(self, service: str, replica: str) -> float | None:
        """By the monotonic clock. 0 if never, and None if it is leaving in good order."""
        if (found := self._beats.get((service, replica))) is None:
            return 0
        return None if found[0].leaving else found[1]

    def renderers(self, controller: str, revision: str) -> int:
        return sum(beat.renders.get(controller) == revision for beat in self.alive("renderer"))

    def strangers(self) -> list[Stranger]:
        """The replicas of other protocols that are alive."""
        oldest = time.monotonic() - _GONE_SECONDS
        self._strangers = {key: each for key, each in self._strangers.items() if each[1] > oldest}
        return [each for each, _ in self._strangers.values() if not each.leaving]

    def _note(self, stranger: Stranger, sender: str) -> None:
        if sender != stranger.service:  # one operator's renderer
            own = self._controllers_of(sender)
            renders = {name: each for name, each in stranger.renders.items() if name in own}
            stranger = msgspec.structs.replace(stranger, service="renderer", renders=renders)
        self._strangers[sender, stranger.replica] = (stranger, time.monotonic())

    def _controllers_of(self, user: str) -> set[str]:
        return {n for n, each in self.controllers().items() if logins.renderer_of(each) == user}

    def _confine(self, beat: Beat, user: str) -> None:
        """Drop what one operator's renderer says of another's replicas and controllers."""
        own = self._controllers_of(user)
        beat.replica = f"{user}/{beat.replica}"
        beat.renders = {name: each for name, each in beat.renders.items() if name in own}
        beat.builds = {name: each for name, each in beat.builds.items() if name in own}
        beat.busy = {name: each for name, each in beat.busy.items() if name in own}
        beat.problems = {name: why for name, why in beat.problems.items() if name in {"", *own}}

    async def _tick(self, message: Msg) -> None:
        if (tick := codec.decode(message.data, Tick, "", "tick")) is not None:
            self.clocks.hear(tick, time.monotonic())

    async def _receive(self, message: Msg) -> None:
        sender = message.subject.rpartition(".")[2]
        if (stranger := codec.stranger(message.data)) is not None:
            self._note(stranger, sender)
            return
        beat = codec.decode(message.data, Beat, "", "beat")
        if beat is None or beat.service != sender.partition("_")[0]:
            return
        if sender != beat.service:
            self._confine(beat, sender)
        now, key = time.monotonic(), (beat.service, beat.replica)
        new = key not in self._beats
        if new:  # A replica that was only cut off for a while is remembered, so it is not new.
            self._beats = {k: v for k, v in self._beats.items() if now - v[1] < 600}
        self._beats[key] = (beat, now - _GONE_SECONDS if beat.leaving else now)
        for callback in self._callbacks:
            callback(beat, new)
