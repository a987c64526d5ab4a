"""A whole diff: the operator's CRDs and Controllers, then every parent of every controller."""

import os
from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from towline import targets
from towline.authoring.model import to_cluster
from towline.authoring.resource import ObjectMeta
from towline.documents import Document
from towline.engine.program import Program
from towline.generate.install import controller_spec, operator_crds
from towline.k8s.keys import key_defined_by
from towline.kube.client import Client
from towline.kube.cluster import connect
from towline.kube.errors import ApiError
from towline.operators.operator import Operator
from towline.protocol.controller import ControllerResource, ControllerStatus
from towline.protocol.objects import RawObject
from towline.protocol.settings import Settings
from towline.telemetry.tracing import Tracing
from towline_services.admin import data_loss
from towline_services.admin.diff.dry_run import DryRun
from towline_services.admin.diff.edits import Edits
from towline_services.admin.diff.result import LOSS, Diff, ObjectDiff, Remark, changed_fields
from towline_services.admin.diff.snapshots import Snapshots
from towline_services.admin.installation import Installation
from towline_services.admin.takeover.matching import Takeover
from towline_services.admin.takeover.preview import Preview
from towline_services.admin.takeover.survey import survey
from towline_services.applier.executor import Act, each

Advance = Callable[[int, int], None]
"""Told how many parents are done, and of how many."""

_CRD = "CustomResourceDefinition"


async def diff(
    settings: Settings,
    operators: list[Operator],
    only: str | None,
    advance: Advance,
    edited: Sequence[Document] = (),
) -> Diff:
    """With `edited`, only those parents are compared, as they are written there."""
    async with connect(settings, "towline-diff") as real:
        takeover = await survey(real, operators)
        return await compare(real, settings, operators, takeover, only, advance, edited)


async def compare(
    real: Client,
    settings: Settings,
    operators: list[Operator],
    takeover: Takeover,
    only: str | None,
    advance: Advance,
    edited: Sequence[Document] = (),
) -> Diff:
    os.environ["OTEL_SDK_DISABLED"] = "true"  # a dry run must not look like a reconcile
    found, tracing = Diff(), Tracing("diff")
    programs = targets.programs(operators)
    crds = {key_defined_by(crd): crd for crd in operator_crds(operators)}
    client = Preview(real, takeover)
    listed = await Installation(client, settings, print).controllers()
    installed = {controller.metadata.name: controller for controller in listed}
    altered = {key for key, crd in crds.items() if await _compare_crd(client, crd, found)}
    _note_dropped(listed, operators, programs, found)
    served = {each.spec.parent.key for each in listed} | {p.spec.parent.key for p in programs}
    upcoming = {
        p.name: _next_controller(p, installed.get(p.name), settings, found) for p in programs
    }
    followed = {program.spec.parent.key for program in programs if edited}
    work: list[tuple[Program, Snapshots, RawObject]] = []

    def snapshots_of(program: Program) -> Snapshots:
        return Snapshots(client, upcoming[program.name], crds, served, program.build)

    async def dry_run(program: Program, snapshots: Snapshots, parent: RawObject) -> list[Act]:
        running = installed.get(program.name)
        secrets = running is None or any(k.key == "Secret" for k in running.spec.related)
        run = DryRun(program, snapshots, parent, tracing, altered, followed)
        await run.run(found, read_secrets=secrets)
        found.parents += 1
        advance(found.parents, max(len(work), found.parents))
        return run.acts

    if edited:
        new_crds = {key: crds[key] for key in altered}
        await Edits(client, programs, snapshots_of, dry_run, new_crds, found).compare(edited, only)
    else:
        for program in programs:
            await (snapshots := snapshots_of(program)).load(only)
            work += [(program, snapshots, parent) for parent in snapshots.parents]
        await each(work, lambda item: dry_run(*item))
    client.add_to(found, only)
    found.changes.sort(key=lambda c: (c.parent, c.slot, c.kind, c.namespace, c.name))
    for remarks in (found.failures, found.unknown, found.notes):
        remarks[:] = [Remark(*pair) for pair in sorted({(r.parent, r.message) for r in remarks})]
    return found


async def _compare_crd(client: Client, crd: dict[str, Any], found: Diff) -> bool:
    kind, name = await client.resolve(crd["apiVersion"], _CRD), crd["metadata"]["name"]
    try:
        losses = await data_loss.find(client, crd)
        found.failures += [Remark("", LOSS + each) for each in losses.messages]
        crd = data_loss.with_versions(crd, losses.versions)
        before = await client.read(kind, "", name)
        after = await client.apply(kind, "", name, crd, manager="towline-install")
    except ApiError as error:
        if error.passing:
            raise
        remarks = found.unknown if error.status == 403 else found.failures
        remarks.append(Remark("", f"the CRD {name}: {error}"))
        return False
    if before is None:
        found.changes.append(ObjectDiff("create", _CRD, "", name, []))
        return True
    old, new = ({"spec": msgspec.json.decode(body)["spec"]} for body in (before, after))
    fields = [
        msgspec.structs.replace(field, path=_brief(field.path))
        for field in changed_fields(old, new)
    ]
    if fields:
        found.changes.append(ObjectDiff("update", _CRD, "", name, fields))
    return bool(fields)


def _brief(path: str) -> str:
    return path.replace(".schema.openAPIV3Schema", "").replace(".properties.", ".")


def _next_controller(
    program: Program, running: ControllerResource | None, settings: Settings, found: Diff
) -> ControllerResource:
    """The Controller as it will be. It inherits the kinds that may still have children."""
    where = ("Controller", settings.namespace, program.name)
    if running is None:
        found.changes.append(ObjectDiff("create", *where, []))
    else:
        old = msgspec.structs.replace(running.spec, revision=program.spec.revision)
        if fields := changed_fields(_spec(old), _spec(controller_spec(program, old.revision))):
            found.changes.append(ObjectDiff("update", *where, fields))
    return ControllerResource(
        metadata=ObjectMeta(
            name=program.name,
            namespace=settings.namespace,
            annotations=running.metadata.annotations if running else {},
        ),
        spec=controller_spec(program, running.spec.revision if running else program.spec.revision),
        status=ControllerStatus(
            child_kinds=running.child_kinds if running else [],
            patch_kinds=running.patch_kinds if running else None,
            records=bool(running and running.records),
            release=running.release if running else None,
        ),
    )


def _spec(spec: object) -> dict[str, Any]:
    plain = to_cluster(spec)
    for key in ("children", "related"):
        plain[key] = {kind["kind"]: kind["apiVersion"] for kind in plain[key]}
    return {"spec": plain}


def _note_dropped(
    installed: Sequence[ControllerResource],
    operators: Sequence[Operator],
    programs: Sequence[Program],
    found: Diff,
) -> None:
    for controller in installed:
        name, ours = controller.metadata.name, {operator.name for operator in operators}
        if controller.spec.operator in ours and all(each.name != name for each in programs):
            gone = f'the Controller "{name}" is not in this revision, so nothing would serve it'
            found.failures.append(Remark("", gone))
