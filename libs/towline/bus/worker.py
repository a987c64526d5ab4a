"""Taking work from one queue, as much at a time as there is room for.

nats-py's `fetch` can sit on a partial batch, and strands messages when it is cancelled. So this
makes the pull requests itself, and handles each message the moment that it arrives.
"""

import asyncio
import contextvars
import logging
import secrets
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import Generic, TypeVar

from nats.aio.msg import Msg

from towline.bus import codec
from towline.bus.clocks import Clocks
from towline.bus.connection import BUS_ERRORS, Connection
from towline.bus.subjects import Queue
from towline.protocol.messages import Work
from towline.telemetry import metrics, scope
from towline.telemetry.tasks import supervised

W = TypeVar("W", bound=Work)

REDELIVERED = "Towline-Redelivered"
"""A header that the worker adds to work which an earlier holder did not finish."""

_PULL_SECONDS = 2
_PROGRESS_SECONDS = 0.4
"""How often the work that is in hand is reported to be in progress."""
_FRESH_SECONDS = 0.6
"""Work that is younger needs no report. Under a backlog, that is most of it."""

_log = logging.getLogger("towline.bus")


class Worker(Generic[W]):
    def __init__(
        self,
        connection: Connection,
        clocks: Clocks,
        queue: Queue,
        controller: str,
        cls: type[W],
        handle: Callable[[W, Mapping[str, str]], Awaitable[None]],
        capacity: int,
    ) -> None:
        self._connection = connection
        self._clocks = clocks
        self._hop = queue.hop
        self._controller = controller
        self._cls = cls
        self._handle = handle
        self._capacity = capacity
        self._next = f"$JS.API.CONSUMER.MSG.NEXT.{queue.hop.stream}.{queue.consumer}"
        self._inbox = f"{connection.inbox_prefix}.{secrets.token_hex(12)}"
        self._timer = metrics.WORK.labels(controller, queue.hop)
        self._in_hand: dict[asyncio.Task[None], tuple[str, float]] = {}
        self._asked_for = 0
        self._asked_at = 0.0
        self._pulls = 0
        self._open = True
        self._paused = False
        self._context = contextvars.copy_context()
        self._context.run(scope.narrow, controller=controller)
        self._ticker = supervised(self._tick(), f"the {queue.hop} worker of {controller}")

    @property
    def in_hand(self) -> int:
        return len(self._in_hand)

    async def resize(self, capacity: int) -> None:
        self._capacity = capacity
        await self._pull()

    async def pause(self, paused: bool) -> None:
        """Ask for no more work, or go on again."""
        self._paused = paused
        await self._pull()

    async def nudge(self) -> None:
        """The last pull may have gone to a consumer or a server that is no more."""
        self._asked_for = 0
        await self._pull()

    async def stop(self, seconds: float = 0) -> None:
        """Take no more, give what is in hand `seconds` to finish, and hand back the rest."""
        self._open = False
        if self._in_hand and seconds:
            await asyncio.wait(self._in_hand, timeout=seconds)
        self._ticker.cancel()
        await asyncio.wait([self._ticker])
        for task, (reply, _) in list(self._in_hand.items()):
            task.cancel()
            await self._connection.publish(reply, b"-NAK")

    async def _tick(self) -> None:
        await self._connection.subscribe(f"{self._inbox}.*", self._receive)
        try:
            while True:
                now = time.monotonic()
                if now - self._asked_at > _PULL_SECONDS + 0.5:
                    await self.nudge()
                for reply, since in list(self._in_hand.values()):
                    if now - since > _FRESH_SECONDS:
                        await self._connection.publish(reply, b"+WPI")
                await asyncio.sleep(_PROGRESS_SECONDS)
        finally:
            await self._connection.unsubscribe(f"{self._inbox}.*")

    async def _pull(self) -> None:
        room = self._capacity - len(self._in_hand)
        if self._open and not self._paused and room > 0 and self._asked_for <= 0:
            self._asked_for, self._asked_at = room, time.monotonic()
            self._pulls += 1
            request = b'{"batch":%d,"expires":%d}' % (room, _PULL_SECONDS * 10**9)
            await self._connection.publish(self._next, request, f"{self._inbox}.{self._pulls}")

    async def _receive(self, message: Msg) -> None:
        if not message.reply:
            # A status. Only the latest pull's expiry asks for another at once; the rest can wait.
            status = (message.headers or {}).get("Status")
            if status == "408" and message.subject.endswith(f".{self._pulls}"):
                await self.nudge()
        elif not self._open:
            await self._connection.publish(message.reply, b'-NAK {"delay":200000000}')
        else:
            self._asked_for -= 1
            task = asyncio.create_task(self._work(message), context=self._context.copy())
            self._in_hand[task] = (message.reply, time.monotonic())
            await self._pull()

    async def _work(self, message: Msg) -> None:
        task = asyncio.current_task()
        assert task is not None
        try:
            if await self._attempt(message):
                # At once: a snapshot that came again later would run its steps out of turn.
                await self._connection.publish(message.reply)
        finally:
            self._timer.observe(time.monotonic() - self._in_hand.pop(task)[1])
        await asyncio.sleep(0)  # so that work which ends together makes room in one pull
        await self._pull()

    async def _attempt(self, message: Msg) -> bool:
        """Whether the message is finished with. If not, JetStream delivers it again."""
        work = codec.decode(message.data, self._cls, self._controller, self._hop)
        if work is None:
            return True
        if self._clocks.expired(work.ticket):
            metrics.DROPPED.labels(self._controller, self._hop, "expired").inc()
            _log.warning("dropped work on %s that was past its deadline", work.parent)
            return True
        headers = message.headers or {}
        if _deliveries(message.reply) > 1:
            headers = {**headers, REDELIVERED: "true"}
            metrics.REDELIVERED.labels(self._controller, self._hop).inc()
        scope.narrow(parent=str(work.parent))
        try:
            await self._handle(work, headers)
        except BUS_ERRORS as error:
            _log.warning("could not pass the work on: %s", str(error) or type(error).__name__)
            return False
        except Exception:
            metrics.DROPPED.labels(self._controller, self._hop, "crashed").inc()
            _log.exception("dropped work whose handler crashed; this is a fault in Towline")
        return True


def _deliveries(ack_subject: str) -> int:
    """`Msg.metadata` has it too, and costs more than decoding the message."""
    tokens = ack_subject.split(".")
    return int(tokens[4 if len(tokens) == 9 else 6])  # the newer form adds a domain and an account
