"""Taking the owner reference from the children that the garbage collector must not take.

A release may add `keep=True` or `before_delete=True` for a child that it does not write: its slot
waits, its loss is held, it has finished, or a rollout has yet to reach it. It is safe all the same.
"""

from collections.abc import Iterable

import msgspec

from towline.protocol import marks
from towline.protocol.objects import ObservedChild
from towline_services.applier.executor import Executor, each
from towline_services.applier.gates.ownership import Json
from towline_services.applier.gates.preconditions import Preconditions
from towline_services.applier.report import ReportBuilder
from towline_services.applier.results import Subject


async def detach(executor: Executor, report: ReportBuilder, live: Iterable[ObservedChild]) -> None:
    handled = {act.identity for act in executor.acts}
    due = [
        child
        for child in live
        if child.referenced
        and (child.keep or executor.spec.before_delete)
        and child.owner == executor.parent.uid
        and not (child.terminating or child.identity in handled)
    ]
    if not all(child.keep for child in due):
        await executor.add_finalizer()

    async def one(child: ObservedChild) -> None:
        subject = Subject("slot", child.slot, child.identity)
        with (
            report.attempting(subject, f"remove the owner reference of {child.identity}"),
            executor.working_on("patch", child.slot, child.identity),
        ):
            await executor.establish(Preconditions(reread_parent=True, anchor=not child.keep))
            await executor.retrying(child, lambda seen: _patch(executor, seen, child.keep))

    await each(due, one)


async def _patch(executor: Executor, seen: ObservedChild, is_kept: bool) -> None:
    now, whole = await executor.reread(seen)
    references = msgspec.json.decode(whole)["metadata"].get("ownerReferences", [])
    metadata: Json = executor.owner.minimal_metadata(now.identity) | {
        "resourceVersion": now.resource_version,
        "ownerReferences": [each for each in references if each["uid"] != executor.parent.uid],
    }
    if not is_kept:
        metadata["annotations"][marks.UNREFERENCED] = "true"
    executor.expect(await executor.patch(now, {"metadata": metadata}), now.resource_version)
