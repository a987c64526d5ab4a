"""`towline approve`: listing what is held, and letting just that go."""

import asyncio
import secrets
import time
from collections.abc import Iterator

import msgspec

from towline.features.rollout import approvals
from towline.features.rollout.record import pacing
from towline.kube.catalog import Catalog
from towline.kube.client import Client
from towline.kube.cluster import connect
from towline.protocol import marks
from towline.protocol.controller import API_VERSION, ControllerResource
from towline.protocol.errors import TowlineError
from towline.protocol.objects import as_parent
from towline.protocol.rollout import HeldLoss, ReleaseStatus
from towline.protocol.settings import Settings
from towline_services.admin import parents, rollouts
from towline_services.admin.installation import Installation
from towline_services.admin.terminal import count

_POLL_SECONDS = 0.25
_LAG_SECONDS = 1.5
"""How long a parent's status may show a hold before its Controller's does."""
_PATIENCE_SECONDS = 15


async def approve(
    settings: Settings, target: str, namespace: str | None, *, allow_data_loss: bool
) -> list[str]:
    """`target` is a Controller, or KIND/NAME. Returns the lines to print."""
    async with connect(settings, "towline-approve") as client:
        parent, names = "", [target]
        if "/" in target:
            if allow_data_loss:
                raise TowlineError("--allow-data-loss goes with a Controller, not with one parent")
            parent, names = await _find_parent(client, settings, target, namespace)
        said = []
        for name in names:
            controller = await _at_rest(client, settings, name)
            said += await _approve(client, controller, parent, allow_data_loss=allow_data_loss)
    return said


async def _find_parent(
    client: Client, settings: Settings, target: str, namespace: str | None
) -> tuple[str, list[str]]:
    """As a Controller's status names it, with the Controllers that may hold something for it."""
    kind_name, _, name = target.partition("/")
    installed = await Installation(client, settings, print).controllers()
    kind = await Catalog(client).find(kind_name, {each.spec.parent.key for each in installed})
    namespace = (namespace or client.transport.default_namespace) if kind.namespaced else ""
    if (found := await client.get(kind, namespace, name)) is None:
        where = namespace and f" in the namespace {namespace}"
        raise TowlineError(f'there is no {kind.kind} "{name}"{where}')
    names = [
        each.metadata.name
        for each in installed
        if parents.serves(each, found)
        or marks.finalizer(each.metadata.name) in found.meta.finalizers
    ]
    if not names:
        raise TowlineError(f"no Controller in {settings.namespace} serves {found.identity}")
    return str(as_parent(found.meta)), names


async def _at_rest(client: Client, settings: Settings, name: str) -> ControllerResource:
    """The Controller, once its list of holds has stopped growing."""
    began = changed = time.monotonic()
    controller = await rollouts.find(client, settings, name)
    while True:
        record, now = controller.release, time.monotonic()
        is_whole = record is not None and record.examined and now - changed > _LAG_SECONDS
        if record is None or is_whole or now - began > _PATIENCE_SECONDS:
            return controller
        await asyncio.sleep(_POLL_SECONDS)
        controller = await rollouts.find(client, settings, controller.metadata.name)
        if controller.release is None or controller.release.holds != record.holds:
            changed = now


async def _approve(
    client: Client, controller: ControllerResource, parent: str, *, allow_data_loss: bool
) -> list[str]:
    meta, record = controller.metadata, controller.release
    if record is None or record.revision != controller.spec.revision:
        why = rollouts.progress(controller).message
        raise TowlineError(f"there is no release to approve yet: {why}")
    if approvals.approves_everything(controller) and not allow_data_loss:
        return [f"Nothing waits: {meta.name} approves every release."]
    holds = [each for each in record.holds if parent in ("", each.parent)]
    goes_on = not parent and pacing(controller) is not None and record.phase != "Complete"
    slots = sorted({each.slot for each in holds}) if goes_on else []
    resume = not parent and record.phase == "Halted"
    earlier = approvals.by_list(controller, record) or approvals.Listed("", "")
    listed = approvals.Listed(
        record.stamp,
        secrets.token_hex(4),
        sorted({*earlier.holds, *(each.id for each in holds)}),
        sorted({*earlier.slots, *slots}),
        resume or earlier.resume,
    )
    notes = {marks.APPROVED: msgspec.json.encode(listed).decode()} if holds or resume else {}
    if allow_data_loss:
        notes[marks.ALLOW_DATA_LOSS] = record.name
    if notes:
        kind = await client.resolve(API_VERSION, "Controller")
        await client.patch(kind, meta.namespace, meta.name, {"metadata": {"annotations": notes}})
    effects = list(_effects(record, holds, slots, resume=resume))
    if record.erasable and not parent:
        fate = "will lose" if allow_data_loss else "will wait for --allow-data-loss, to keep"
        fields = ", ".join(record.erasable_fields)
        effects.append(f"{count(record.erasable, 'parent')} {fate} {fields}.")
    if not effects:
        effects = [f"Nothing is held for {parent}." if parent else "Nothing is waiting now."]
    return [f"Approved {record.name} of {meta.name}.", *effects] if notes else effects


def _effects(
    record: ReleaseStatus, holds: list[HeldLoss], slots: list[str], *, resume: bool
) -> Iterator[str]:
    if holds:
        yield f"{count(len(holds), 'held delete')} will go ahead:"
        yield from (f'  {each.loss}  (slot "{each.slot}" of {each.parent})' for each in holds)
    if slots:
        names = ", ".join(f'"{each}"' for each in slots)
        yield f"So will the losses of slot {names} in parents that the rollout has yet to reach."
    if unlisted := record.held - len(record.holds):
        yield f"{unlisted:,} more are held, and not listed yet; approve again once these have gone."
    if resume:
        yield "The rollout will resume."
