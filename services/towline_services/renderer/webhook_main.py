"""The process that serves a renderer's hooks. `webhook_process` starts it, and says why."""

import asyncio
import contextlib
import gc
import os
import signal
import sys
import threading
from multiprocessing.connection import Connection

import uvloop

from towline import targets
from towline.engine.threads import MAX_THREADS
from towline.operators.webhooks import Webhooks
from towline.protocol.errors import TowlineError
from towline.telemetry import logs, scope
from towline.telemetry.tracing import Tracing
from towline_services.renderer.webhook_process import ITS_METRICS, Health, Orders, Question
from towline_services.renderer.webhook_server import WebhookServer


def main() -> None:
    # A signal to the whole group must not end it before the renderer has drained.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    connection = Connection(int(sys.argv[1]))
    orders: Orders = connection.recv()
    logs.configure(orders.log_level, orders.log_format)
    logs.capture_uncaught()
    scope.narrow(service="renderer")
    try:
        webhooks = Webhooks(targets.load(orders.target))
        traces = Tracing("renderer", authors=True)
        server = WebhookServer(orders.settings, webhooks, traces)
    except TowlineError as error:
        sys.exit(f"towline: {logs.printable(str(error))}")
    gc.set_threshold(50_000, 10, 50)
    gc.freeze()
    uvloop.run(_serve(connection, server, traces))


async def _serve(connection: Connection, server: WebhookServer, traces: Tracing) -> None:
    questions: asyncio.Queue[tuple[int, Question]] = asyncio.Queue()
    loop = asyncio.get_running_loop()

    def listen() -> None:
        with contextlib.suppress(EOFError, OSError):
            while True:
                loop.call_soon_threadsafe(questions.put_nowait, connection.recv())
        os._exit(0)  # the renderer has gone, and a thread of the operator's must not keep this

    threading.Thread(target=listen, name="renderer", daemon=True).start()
    async with asyncio.TaskGroup() as group:
        following = group.create_task(server.run())
        while True:
            number, question = await questions.get()
            answer: object = True
            if question == "health":
                answer = await _health(server)
            elif question == "metrics":
                answer = [family for each in ITS_METRICS for family in each.collect()]
            elif question == "leave":
                server.leave()
            else:
                await server.close()
                following.cancel()
                await asyncio.to_thread(traces.close)
            with contextlib.suppress(OSError):
                connection.send((number, answer))


async def _health(server: WebhookServer) -> Health:
    if server.problem:
        await server.try_to_start()
    threads = threading.active_count()
    stuck = f"the hooks hold {threads:,} threads; the renderer needs a restart"
    return Health(server.problem, server.expired, stuck if threads > MAX_THREADS else "")


if __name__ == "__main__":
    main()
