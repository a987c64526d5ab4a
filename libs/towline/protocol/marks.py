"""The labels, annotations, finalizers and field managers that Towline stores in a cluster.

They outlive every process and every release: none may change its name or its meaning.
"""

from towline.k8s.keys import ObjectKey
from towline.protocol.names import digest, token

# Labels find children. They prove nothing.
CONTROLLER = "towline.dev/controller"
"""An annotation too, to say which of a parent's controllers made a child that lost the label."""
PARENT_UID = "towline.dev/parent-uid"

OWNER = "towline.dev/owner"
SLOT = "towline.dev/slot"
HASH = "towline.dev/hash"
WRITTEN = "towline.dev/written"
KEEP = "towline.dev/keep"
UNREFERENCED = "towline.dev/unreferenced"
"""On a child: it has no owner reference because Towline deletes it, and is no orphan."""
STRATEGY = "towline.dev/strategy"
RELEASE = "towline.dev/release"
"""On a child: the release that last wrote it."""
PRECIOUS = "towline.dev/precious"
"""On a child: "true" or "false", in place of what its kind would say."""
DERIVED = "towline.dev/derived"
"""On a Secret: it was rendered from the parent and related objects alone."""
COPIED = "towline.dev/copied"
"""On a Secret: for each lookup that gave some of its values, how many."""
UNASKED = "towline.dev/unasked"
"""On a custom resource: it changes with each write of Towline's that no edit asked for."""
STANDS_IN_FOR = "towline.dev/stands-in-for"
"""On a copy of a child's data, which lasts while that child is made again: the child's name."""
FINISHED = "towline.dev/finished"
"""On a parent: which renders of its `once` children have finished."""
ONCE_PER = "towline.dev/once-per"
"""On a child with `once_per`: a digest of the key that it was made for."""
PARENT = "towline.dev/parent"
"""On a record: its parent's kind and name, for people."""
PREPARED = "towline.dev/before-delete-done"
"""On a parent: its uid, once its deletion need no longer wait for its `before_delete` slots."""
UNCONVERTED = "towline.dev/unconverted"
"""On an object of a converted kind: for each other version, what its converters would lose."""
RECORD = "towline.dev/record"
"""On an Event: how the reconcile of a parent with no status of Towline's went."""

PATCHED_BY = "patched-by.towline.dev/"
"""Begins a label, by which a parent finds what it has patched, and each record's annotation."""

# Set by users.
ADOPT = "towline.dev/adopt"
ADOPT_EXTERNAL = "towline.dev/adopt-external"
"""On a parent: the slots whose externals it takes over if they exist already."""
PAUSED = "towline.dev/paused"
INSTALLED = "towline.dev/installed"
"""On a Controller: the build that `install` had, and the release that it replaces."""
APPROVE = "towline.dev/approve"
ALLOW_DATA_LOSS = "towline.dev/allow-data-loss"
"""On a Controller, each of these two names a release."""
APPROVED = "towline.dev/approved"
"""On a Controller: the losses that `towline approve` has listed."""
TRACEPARENT = "tracing.k8s.io/traceparent"

RESERVED = frozenset(
    {
        CONTROLLER,
        PARENT_UID,
        OWNER,
        SLOT,
        HASH,
        WRITTEN,
        KEEP,
        UNREFERENCED,
        STRATEGY,
        RELEASE,
        DERIVED,
        COPIED,
        UNASKED,
        STANDS_IN_FOR,
        FINISHED,
        ONCE_PER,
        PREPARED,
        UNCONVERTED,
        ADOPT,
        TRACEPARENT,
    }
)
"""Dropped from a rendered manifest, which may have copied them from a parent."""

HISTORY = "towlineHistory"
STATUS_FIELDS = ("observedGeneration", "conditions", "resources", HISTORY)
"""Towline's own fields in every parent's status."""

MANAGER = "towline"
"""Applies children and status."""
EDIT_MANAGER = "towline-edit"
"""Makes the few writes that are not applies: finalizers, adoption, patches to a parent."""
HANDOVER_MANAGER = "towline-handover"
"""Holds `spec.replicas` from when a render drops it until an autoscaler takes it."""

PATCH_MANAGER = "towline-patch-"
"""Begins the manager of one patch function of one parent."""

FINALIZER_PREFIX = "towline.dev/"


def finalizer(controller: str) -> str:
    return FINALIZER_PREFIX + token(controller)


def binding(parent_uid: str, child: ObjectKey) -> str:
    """The value of OWNER. It names the child too, so a copy on another object binds nothing."""
    return f"{parent_uid}/{digest(parent_uid, *child)}"
