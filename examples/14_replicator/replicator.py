"""Copies a Secret into each namespace that its annotation selects, and takes the copies back.

Whoever may annotate a Secret may then put one in any namespace, so give `namespaces=` those whose
users you trust with that.
"""

from towline import Fail, Manifest, Observed, Operator, Selector

TO = "replicator.example.com/to"

operator = Operator("replicator")
secrets = operator.controller(
    ("v1", "Secret"),
    namespaces=["platform"],
    annotations={TO: None},
    on_leave="delete",
    child_namespaces=["*"],
)


@secrets.related("v1", "Namespace", metadata_only=True)
def targets(secret: Observed) -> Selector:
    try:
        return Selector(secret["metadata"]["annotations"][TO])
    except ValueError as error:
        raise Fail(f"{TO}: {error}") from None


@secrets.child("v1", "Secret", on_conflict="skip", strategy="recreate")
def copies(secret: Observed, targets: list[Observed]) -> list[Manifest]:
    """A namespace that has a Secret of this name keeps its own."""
    live = (each["metadata"] for each in targets if "deletionTimestamp" not in each["metadata"])
    content = {"type": secret.get("type"), "data": secret.get("data")}
    return [
        {"metadata": {"namespace": each["name"]}, **content}
        for each in live
        if each["name"] != secret["metadata"]["namespace"]
    ]
