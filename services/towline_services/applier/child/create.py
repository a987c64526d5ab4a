"""Making one child that the snapshot lacks, or finding out whose its name is."""

from typing import NoReturn

from towline.kube.errors import ApiError, tolerating
from towline.protocol.holds import Evidence
from towline.protocol.messages import DesiredChild, SlotResult
from towline.protocol.objects import RawObject
from towline_services.applier.child import adoption
from towline_services.applier.executor import Act, Executor, StaleSnapshot, observe
from towline_services.applier.gates import preconditions, prune
from towline_services.applier.gates.ownership import Blocked, Json


async def create(
    executor: Executor,
    slot: SlotResult,
    desired: DesiredChild,
    manifest: Json,
    *,
    may_have_existed: bool,
    was_blocked: bool,
) -> Act:
    """Raises Blocked."""
    identity, owner = desired.identity, executor.owner
    needs = preconditions.of_create(owner, slot, identity, may_have_existed=may_have_existed)
    if was_blocked and (found := await executor.get(desired)):
        await _adopt_or_refuse(executor, slot, found)
    await executor.establish(needs)
    with executor.working_on("create", slot.name, identity, manifest):
        try:
            body = await executor.apply_child(desired, manifest, None)
        except ApiError as error:
            if error.status != 409 or (found := await executor.get(desired)) is None:
                raise
            await _adopt_or_refuse(executor, slot, found)
    if needs.anchor and await executor.came_too_late():
        made, cause = [observe(desired, body)], prune.Cause.LATE_CREATE
        for deletion in prune.gate(owner.uid, made, Evidence(), cause=cause).deletions:
            await executor.delete(deletion)
        raise StaleSnapshot
    return Act("create", slot.name, identity, None, body)


async def _adopt_or_refuse(executor: Executor, slot: SlotResult, found: RawObject) -> NoReturn:
    match adoption.adopt_or_refuse(executor.owner, slot.name, found):
        case adoption.Refuse(why):
            raise Blocked(why)
        case adoption.Mark(verb, patch):
            await executor.confirm()
            with tolerating(404, 409):
                body = await executor.patch(found, patch)
                executor.acts.append(Act(verb, slot.name, found.identity, found.body, body))
                executor.expect(body, "", counts=True)
    raise StaleSnapshot
