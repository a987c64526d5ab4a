"""Three replicas of each stream where NATS is a cluster, as soon as it has the servers for them."""

import contextlib
import dataclasses
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable

import nats.js.errors
from nats.js import JetStreamContext

WANTED = 3

_NOT_CLUSTERED = 10074
_PATIENCE = 3


async def create(make: Callable[[int], Awaitable[object]]) -> None:
    """Make something with all its replicas or, with too few servers for that, with one.

    Never with two, which stop when either server does.
    """
    try:
        await make(WANTED)
    except nats.js.errors.APIError as error:
        if error.err_code != _NOT_CLUSTERED and not any(
            words in (error.description or "") for words in ("insufficient", "no suitable peers")
        ):
            raise
        await make(1)


async def top_up(js: JetStreamContext, streams: Iterable[str], alone: Counter[str]) -> str:
    """Give each stream the replicas that it lacks; its consumers follow. Says if some are short.

    `alone` counts, from call to call, how often in a row each has had none though it asks for them.
    """
    short = []
    for name in streams:
        with contextlib.suppress(nats.js.errors.NotFoundError):
            info = await js.stream_info(name)
            if not (info.cluster and info.cluster.name):
                return ""
            if (info.config.num_replicas or 1) < WANTED:
                try:
                    await js.update_stream(dataclasses.replace(info.config, num_replicas=WANTED))
                except nats.js.errors.APIError as error:
                    short.append(f"NATS says: {error.description}")
            elif not info.cluster.replicas:
                short.append(f"{name} is still on one server")
                alone[name] += 1
                if alone[name] % _PATIENCE == 0:  # NATS 2.9 can drop the request; so ask anew
                    await js.update_stream(dataclasses.replace(info.config, num_replicas=1))
            else:
                del alone[name]
            short += [
                f"{peer.name} is down" for peer in info.cluster.replicas or () if peer.offline
            ]
    if not short:
        return ""
    return (
        f"the queues on NATS have fewer than {WANTED} replicas ({short[0]}), so losing one more "
        f"server can stop all work; this mends itself once {WANTED} servers are up"
    )
