"""Leaving a parent alone while any write to it would erase a field that its CRD has dropped."""

import time
from collections.abc import Mapping
from typing import Any

import msgspec

from towline.features.holds import history
from towline.k8s.keys import group_of
from towline.k8s.readiness import condition
from towline.kube.errors import tolerating
from towline.protocol import absent, marks
from towline.protocol.messages import Event, Outcome
from towline_services.applier.executor import Executor
from towline_services.applier.report import ReportBuilder

_SCHEMA_SECONDS = 1.0

_schemas: dict[str, tuple[float, Mapping[str, Any] | None]] = {}
"""By the Controller's uid."""


async def would_erase(executor: Executor, report: ReportBuilder) -> bool:
    """Then nothing is written: its children would be rendered from a spec that lacks the field."""
    plan = executor.plan
    if not plan.parent.absent or plan.parent.deleting or not executor.spec.status:
        return False
    await executor.confirm()  # the CRD may have got them back since the watcher read the parent
    schema = await _schema(executor)
    gone = (path for path in plan.parent.absent if schema and not absent.declares(schema, path))
    report.dropped = sorted(set(map(absent.spell, gone)))
    report.erasable = _not_given_up(executor, report.dropped)
    if report.erasable:
        why = (
            f"it is left alone, since its CRD no longer has {', '.join(report.erasable)} and a "
            "write would erase that; put the CRD back, or run "
            f"`towline approve {plan.ticket.controller} --allow-data-loss`"
        )
        report.standing.append(Event("WouldEraseFields", why, warning=True))
        report.memo = history.NOTE.write(report.memo, "")  # the stored one still has the fields
        report.silent = True
        report.worsen(Outcome.BLOCKED)
    return bool(report.erasable)


def _not_given_up(executor: Executor, dropped: list[str]) -> list[str]:
    controller = executor.controller
    allowed = controller.metadata.annotations.get(marks.ALLOW_DATA_LOSS, "")
    if controller.release is not None and controller.release.is_named_by(allowed):
        return []
    status = msgspec.json.decode(executor.plan.status.current)
    known = condition(status, absent.DROPPED).get("message", "").split(", ")
    return [each for each in dropped if each not in known]


async def _schema(executor: Executor) -> Mapping[str, Any] | None:
    """From the OpenAPI document, which everyone may read. The applier may not read a CRD."""
    kind, uid = executor.spec.parent, executor.controller.metadata.uid
    at, schema = _schemas.get(uid, (0, None))
    if time.monotonic() - at > _SCHEMA_SECONDS:
        at, schema = time.monotonic(), None
        group, version = group_of(kind.api_version), kind.api_version.rpartition("/")[2]
        wanted = [{"group": group, "version": version, "kind": kind.kind}]
        with tolerating(403, 404):
            text = await executor.document(f"/openapi/v3/apis/{kind.api_version}")
            for each in msgspec.json.decode(text)["components"]["schemas"].values():
                if each.get("x-kubernetes-group-version-kind") == wanted:
                    schema = each
        _schemas[uid] = (at, schema)
    return schema
