"""A controller for a kind that others define: each Namespace labelled `tenant` is furnished.

It shows a label limit, a resync period, `related` with a Selector, a list slot,
`strategy="replace"` and `keep`. The parent is an Observed, and its status is left alone.
"""

from towline import Manifest, Observed, Operator, Selector

operator = Operator("tenants")
tenants = operator.controller(("v1", "Namespace"), selector="tenant", resync=300)

PODS = {"small": "10", "large": "100"}


@tenants.child("v1", "ResourceQuota", strategy="replace")
def quota(namespace: Observed) -> Manifest:
    """With "replace", a limit that someone adds by hand is taken away again."""
    size = namespace["metadata"]["labels"]["tenant"]
    return {"metadata": {"name": "tenant"}, "spec": {"hard": {"pods": PODS.get(size, "10")}}}


@tenants.related("v1", "ConfigMap")
def shared(namespace: Observed) -> Selector:
    return Selector({"share-with": "tenants"}, namespace="platform")


@tenants.child("v1", "ConfigMap")
def copies(namespace: Observed, shared: list[Observed]) -> list[Manifest]:
    """A copy follows its source, and goes when the source does."""
    return [
        {"metadata": {"name": each["metadata"]["name"]}, "data": each.get("data")}
        for each in shared
    ]


@tenants.child("v1", "ConfigMap", keep=True)
def receipt(namespace: Observed) -> Manifest:
    """With `keep`, this record outlives the Namespace."""
    metadata = namespace["metadata"]
    return {
        "metadata": {"name": f"tenant-{metadata['uid']}", "namespace": "platform"},
        "data": {"name": metadata["name"], "since": metadata.get("creationTimestamp")},
    }
