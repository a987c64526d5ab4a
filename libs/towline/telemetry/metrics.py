"""Every Prometheus metric. docs/operations.md says how to read them."""

from prometheus_client import Counter, Gauge, Histogram

_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)

QUEUE_DEPTH = Gauge("towline_queue_depth", "Work waiting, by hop.", ["controller", "shard", "hop"])
QUEUE_AGE = Gauge(
    "towline_queue_age_seconds",
    "How long the oldest parent has waited for its turn, or been in flight.",
    ["controller", "shard", "stage"],
)
RECONCILES = Histogram(
    "towline_reconcile_seconds",
    "Reconciles, from dispatch to done.",
    ["controller", "outcome"],
    buckets=_SECONDS,
)
WORK = Histogram(
    "towline_work_seconds", "Time spent on a message.", ["controller", "hop"], buckets=_SECONDS
)
API_REQUESTS = Counter(
    "towline_api_requests",
    "Requests to the API server. Code 0 is no answer.",
    ["controller", "verb", "code"],
)
WATCH_RESTARTS = Counter(
    "towline_watch_restarts",
    "Watches that ended other than on schedule.",
    ["controller", "kind", "reason"],
)
PROBES = Counter("towline_probes", "Runs of probes: ok or failed.", ["controller", "outcome"])
CHILDREN = Gauge("towline_children", "Children, by state.", ["controller", "shard", "state"])
PARENTS = Gauge("towline_parents", "Parents, by state.", ["controller", "shard", "state"])
HELD = Gauge(
    "towline_held",
    "What waits for approval: deletes, and parents that a write would erase a field of.",
    ["controller", "shard", "what"],
)
ROLLOUT_PARENTS = Gauge(
    "towline_rollout_parents",
    "Parents that a rollout has reached or has yet to, while it lasts.",
    ["controller", "shard", "state"],
)
RELEASE_PHASE = Gauge(
    "towline_release_phase", "1 for the phase of the release.", ["controller", "shard", "phase"]
)
BUILDS = Gauge(
    "towline_builds",
    "Different builds that run under the Controller's revision.",
    ["controller", "shard", "state"],
)
CONTROLLER_READY = Gauge(
    "towline_controller_condition",
    "1 if that condition of the Controller is True.",
    ["controller", "shard", "condition"],
)
DROPPED = Counter(
    "towline_messages_dropped",
    "Messages dropped: malformed, of an unknown version, expired, or their handler crashed.",
    ["controller", "hop", "reason"],
)
WEBHOOKS = Histogram(
    "towline_webhook_seconds",
    "Calls of a hook. For a conversion, `hook` is the kind.",
    ["role", "hook", "outcome"],
    buckets=(0.001, 0.0025, *_SECONDS),
)
WEBHOOK_REFUSALS = Counter(
    "towline_webhook_refusals", "Requests that were refused before any hook ran.", ["reason"]
)
CERTIFICATE_EXPIRY = Gauge(
    "towline_webhook_certificate_expiry_seconds",
    "When the webhook certificate expires, as a Unix time.",
    ["operator"],
)
REDELIVERED = Counter(
    "towline_messages_redelivered",
    "Messages that were taken up after another worker fell silent, or handed them back",
    ["controller", "hop"],
)
