"""Leaving a parent alone while any write to it would erase a field that its CRD has dropped."""

import time
import weakref
from collections.abc import Mapping
from typing import Any

import msgspec

from towline.kube.client import Client
from towline.kube.errors import tolerating
from towline.protocol import absent, marks
from towline.protocol.controller import KindRef
from towline.protocol.keys import group_of
from towline.protocol.messages import Mode, Plan
from towline.protocol.readiness import condition
from towline_services.applier.attempt import Attempt

_SCHEMA_SECONDS = 1.0

_schemas: weakref.WeakKeyDictionary[Client, tuple[float, Mapping[str, Any] | None]]
_schemas = weakref.WeakKeyDictionary()


def may_be_unseen(plan: Plan) -> bool:
    """A release may bring a CRD that hides a field, and only reading the parent again shows it.

    One whose children the release leaves alone is not worth the read.
    """
    if plan.memo.release is None or plan.parent.deleting or plan.status.current == b"{}":
        return False
    rendered = {each.hash for slot in plan.slots for each in slot.wanted}
    return plan.mode is Mode.BROKEN or rendered != {each.hash for each in plan.live}


async def dropped_fields(attempt: Attempt) -> list[str]:
    """Those that were set on the parent, and that the CRD no longer declares."""
    await attempt.confirm()  # the CRD may have got them back since the watcher read the parent
    schema = await _schema(attempt.client, attempt.spec.parent)
    paths = attempt.plan.parent.absent if schema else ()
    return [".".join(path) for path in paths if schema and not absent.declares(schema, path)]


def erasable(attempt: Attempt, dropped: list[str]) -> list[str]:
    """Those of them that may still be stored, and that nobody has given up."""
    plan, release = attempt.plan, attempt.controller.release
    status = msgspec.json.decode(plan.status.current)
    if status.get("observedGeneration") != plan.parent.generation:
        return []  # its edit was a write
    allowed = attempt.controller.metadata.annotations.get(marks.ALLOW_DATA_LOSS, "")
    if release is not None and release.is_named_by(allowed):
        return []
    known = condition(status, absent.DROPPED).get("message", "").split(", ")
    return [each for each in dropped if each not in known]


async def _schema(client: Client, kind: KindRef) -> Mapping[str, Any] | None:
    """From the OpenAPI document, which everyone may read. The applier may not read a CRD."""
    at, schema = _schemas.get(client, (0, None))
    if time.monotonic() - at > _SCHEMA_SECONDS:
        at, schema = time.monotonic(), None
        group, version = group_of(kind.api_version), kind.api_version.rpartition("/")[2]
        wanted = [{"group": group, "version": version, "kind": kind.kind}]
        with tolerating(403, 404):
            document = msgspec.json.decode(await client.raw(f"/openapi/v3/apis/{kind.api_version}"))
            for each in document["components"]["schemas"].values():
                if each.get("x-kubernetes-group-version-kind") == wanted:
                    schema = each
        _schemas[client] = (at, schema)
    return schema
