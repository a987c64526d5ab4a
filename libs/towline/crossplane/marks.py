"""The labels and annotations on Crossplane's objects: its own, and those that Towline adds."""

COMPOSITE = "crossplane.io/composite"
CLAIM_NAME = "crossplane.io/claim-name"
CLAIM_NAMESPACE = "crossplane.io/claim-namespace"
RESOURCE_NAME = "crossplane.io/composition-resource-name"
EXTERNAL_NAME = "crossplane.io/external-name"
PAUSED = "crossplane.io/paused"
FINALIZERS = frozenset(
    {"composite.apiextensions.crossplane.io", "finalizer.apiextensions.crossplane.io"}
)
"""On a composite, and on a claim."""
USAGES = frozenset(
    {
        "Usage.apiextensions.crossplane.io",
        "Usage.protection.crossplane.io",
        "ClusterUsage.protection.crossplane.io",
    }
)
"""The keys of the kinds that say that one object uses another."""

KINDS = "towline.dev/kinds"
"""On a Composition: the kinds that its functions make or require."""
READ_KINDS = "towline.dev/read-kinds"
"""On a Composition: kinds that its functions only require."""
DEPTH = "towline.dev/depth"
"""On a composite that a function made: how many composites are above it."""
USES = "towline.dev/uses"
"""On a composed resource: as JSON, the slots that may be deleted only once it has gone."""
TAKEN_OVER = "towline.dev/taken-over"
"""On a composite: as JSON, the group, kind, namespace and name of each child of Crossplane's."""
