"""The users of a NATS server, and what each may publish and hear.

Each service can take work from its own queue and pass it to the next. Each operator's renderer is
a user of its own, confined to the queues of that operator's controllers.

NATS vouches only for a message's subject. So `codec.decode` drops work that names a controller
other than its subject's, and `Presence` ignores what a renderer says of another's controllers.
"""

from collections.abc import Iterable, Mapping

from towline.bus import locks, subjects
from towline.bus.subjects import Hop

Permissions = dict[str, object]

_CALLS = "towline.call.*"


def _take(hop: Hop, consumer: str = "*") -> list[str]:
    """What it takes to pull from a consumer, and to acknowledge.

    An ack has two forms. The newer (js_ack_fc_v2) puts a domain and an account before the stream.
    The length of each is spelt out, so that neither matches the other form for another consumer.
    """
    return [
        f"$JS.API.CONSUMER.MSG.NEXT.{hop.stream}.{consumer}",
        f"$JS.ACK.{hop.stream}.{consumer}.*.*.*.*.*",
        f"$JS.ACK.*.*.{hop.stream}.{consumer}.*.*.*.*.>",
    ]


def _permissions(user: str, publish: Iterable[str], subscribe: Iterable[str] = ()) -> Permissions:
    return {
        "publish": sorted({*publish, subjects.beat("*", user)}),
        "subscribe": sorted({*subscribe, f"{subjects.inbox_prefix(user)}.>", _CALLS}),
    }


SERVICES = {
    # It also makes the streams, the consumers and the bucket of claims, and answers requests.
    "watcher": _permissions(
        "watcher",
        ["$JS.API.>", f"$KV.{locks.BUCKET}.>", Hop.RENDER.subjects, Hop.STATUS.subjects, _CALLS],
        ["towline.done.>", "towline.lookup.>", "towline.beat.>"],
    )
    | {"allow_responses": True},
    "applier": _permissions("applier", [*_take(Hop.APPLY), Hop.STATUS.subjects]),
    "status-patcher": _permissions(
        "status-patcher", [*_take(Hop.STATUS), "towline.done.>", _CALLS], ["towline.beat.>"]
    ),
}

ANY_RENDERER = _permissions(
    "renderer", [*_take(Hop.RENDER), Hop.APPLY.subjects, "towline.lookup.>"]
)
"""For a server whose renderers all trust each other."""


def renderer(user: str, namespace: str, revisions: Iterable[tuple[str, str]]) -> Permissions:
    """For a renderer that may serve only these revisions, each given after its controller."""
    publish = []
    for controller, revision in revisions:
        publish += [
            *_take(
                Hop.RENDER, subjects.queue(Hop.RENDER, namespace, controller, revision).consumer
            ),
            *_take(Hop.RENDER, subjects.probes(namespace, controller, revision).consumer),
            subjects.queue(Hop.APPLY, namespace, controller, revision).subject,
            subjects.lookups(namespace, controller),
        ]
    return _permissions(user, publish)


def authorization(users: Mapping[str, Permissions], passwords: Mapping[str, str]) -> object:
    """The `authorization` block of a server's configuration. It omits a user with no password."""
    return {
        "users": [
            {"user": user, "password": passwords[user], "permissions": users[user]}
            for user in sorted(users.keys() & passwords.keys())
        ]
    }
