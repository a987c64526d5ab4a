"""What to do about a child that can't be updated in place.

It can't if validation refuses the update, or a webhook says that a field is immutable, while a dry
run of creating it is accepted. A refusal by RBAC, a quota or any other webhook, or a passing error,
says nothing of the kind.
"""

import msgspec

from towline.features.holds.updates import takes_claims_along
from towline.kube.errors import ApiError
from towline.protocol.holds import Evidence
from towline.protocol.messages import SlotResult
from towline.protocol.objects import ObservedChild
from towline_services.applier.gates import prune, refusals

AWAITED = (
    "it is being deleted, and gets its new render once it is gone; if it stays, see to its "
    "finalizers"
)


def may_help(refusal: ApiError) -> bool:
    """Whether to try the dry run."""
    if any("already allocated" in cause.message for cause in refusal.causes):
        return False  # a dry run does not ask whether an address is free
    return refusals.is_validation(refusal) or refusals.is_immutable(refusal)


def would_be_created(dry_run: ApiError) -> bool:
    """The name is checked last, after validation and admission."""
    return dry_run.reason == "AlreadyExists"


def gate(
    parent_uid: str, slot: SlotResult, observed: ObservedChild, evidence: Evidence
) -> prune.Gate:
    """A StatefulSet that owns its claims is orphaned, so that they stay for the new one."""
    # The slot may have been kept when the child was last written, but it is not now.
    child = msgspec.structs.replace(observed, keep=slot.options.keep)
    eligible = [child] if slot.options.strategy == "recreate" else []
    found = prune.gate(parent_uid, eligible, evidence, cause=prune.Cause.RECREATE)
    if found.deletions and (slot.options.orphan or takes_claims_along(child)):
        found.deletions[0] = found.deletions[0]._replace(propagation="Orphan")
    return found


def remedy(slot: SlotResult, observed: ObservedChild, cause: str) -> str:
    """The cause comes last, since it can be long enough to be cut short."""
    strategy = "" if slot.options.keep else ', or give the slot strategy="recreate"'
    if strategy and observed.identity.kind_key == "StatefulSet.apps":
        strategy += " and orphan=True, which keeps its Pods"
    return (
        f"{observed.identity} can't be changed in place; undo the change, or delete it to have it "
        f"made again{strategy}: {cause}"
    )


def dead_end(observed: ObservedChild, cause: str) -> str:
    return (
        f"{observed.identity} can't be changed in place, and a new one would be refused; undo the "
        f"change, or mend this: {cause}"
    )
