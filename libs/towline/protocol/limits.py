"""The stated limits. Each is listed in docs/operations.md."""

MAX_CHILDREN = 10_000
"""Children of one parent."""

MAX_LISTED = 2500
"""Entries in `status.resources`, which must fit in one etcd value."""

MAX_RELATED = 1000
"""Lookups that one render may make, and objects that one selector may pick."""

MAX_RELATED_METADATA = 20_000
"""Objects that one selector may pick, if only their metadata is asked for."""

MANY = 1000
"""A message with more objects than this is compressed if it would not fit: they are much alike."""

MAX_UNPACKED_BYTES = 128 * 1024 * 1024
"""Such a message, before it is compressed."""

MAX_STEP_RESULT_BYTES = 4096
MAX_STEP_KEYS = 16
"""The latest keys that are remembered of a step that runs once for each."""

MAX_PROBE_RESULT_BYTES = 64 * 1024
MAX_EXTERNAL_BYTES = 256 * 1024
"""One external as JSON. Its record holds it twice during an update."""
MAX_SAVED_BYTES = 900 * 1024
"""The copy of what a parent's finalizers take, compressed."""

MAX_MANIFEST_BYTES = 3 * 1024 * 1024
"""One child as JSON: the most that an API server takes in a request."""

MAX_DEPTH = 100
"""Nesting in a manifest or a status."""

MAX_STORED_DEPTH = 250
"""Nesting in an object that is read from the cluster. Python can't decode much more."""

MAX_MESSAGE = 1024
"""Characters in one message of a status or an Event."""

MAX_EVENTS = 20
"""Events that one reconcile posts."""

RENDER_SECONDS = 10.0
"""How long one of an operator's plain functions may run, unless set otherwise."""


def shorten(message: str, limit: int = MAX_MESSAGE) -> str:
    return message if len(message) <= limit else message[: limit - 1] + "…"
