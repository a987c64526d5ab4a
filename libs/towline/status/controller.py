"""What a Controller's own status will say: whether it is being served and, if not, why."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from msgspec.structs import replace

from towline.authoring.model import to_cluster
from towline.features.rollout import record as release
from towline.features.rollout import start
from towline.protocol import records
from towline.protocol.beats import Beat, ShardHealth, Stranger
from towline.protocol.controller import ANYWHERE, API_VERSION, ControllerResource, ControllerStatus
from towline.protocol.rollout import ReleaseStatus
from towline.status.conditions import Json, condition, stamp

Why = tuple[str, str]
"""A condition's reason and message."""

UPGRADE_NEEDED = "UpgradeNeeded"
_NO_RENDERER = "NoRenderer"


class Replicas(NamedTuple):
    """The latest beat of each replica that is alive."""

    watchers: Sequence[Beat]
    renderers: Sequence[Beat]
    appliers: Sequence[Beat]
    strangers: Sequence[Stranger] = ()


def assess(
    stored: ControllerResource,
    refusal: str,
    replicas: Replicas,
    now: str,
    *,
    has_heard_all: bool = True,
) -> Json:
    """Unless it `has_heard_all`, a build that seems to have gone may only be slow to reconnect."""
    controller = start.to_serve(stored, replicas.renderers)
    meta, spec = controller.metadata, controller.spec
    claimed = [
        (beat, shard)
        for beat in replicas.watchers
        for shard in beat.shards
        if (shard.controller, shard.generation) == (meta.name, meta.generation)
    ]
    shards = [shard for _, shard in claimed]
    unsynced = ("Refused", refusal) if refusal else _why_not_synced(spec.shards, claimed)
    unready = unsynced if refusal else _why_not_ready(controller, replicas, shards, unsynced)
    everyone = len({shard.shard for shard in shards}) == spec.shards
    running, record = release.builds(controller, replicas.renderers), controller.release
    if not refusal:
        build = release.choose(controller, running, wait=not has_heard_all)
        summaries = {shard.shard: shard.release for shard in shards if shard.release is not None}
        complete = list(summaries.values()) if len(summaries) == spec.shards else []
        record = release.next_record(controller, build, complete, _seconds(now))
        if record and not unready and any(s.stamp != record.stamp for s in summaries.values()):
            unready = ("Listing", "the watcher has not taken up this release yet")
    trouble = release.trouble(meta.name, record) if record else None
    conflict = release.conflict(record, spec.revision, running)
    recorded = ControllerStatus(release=record)
    waiting = start.why_not_started(replace(stored, status=recorded)) if record else ""
    if waiting and unready and unready[0] == _NO_RENDERER:
        unready = _NO_RENDERER, _no_renderer(stored.spec.revision)
    warnings = (
        waiting,
        trouble[1] if trouble else "",
        conflict,
        max((s.warning for s in shards), default=""),
    )
    warning = "; ".join(filter(None, warnings))
    found = [
        condition("Synced", unsynced is None, *(unsynced or ("Synced",))),
        condition("Ready", unready is None, *(unready or ("Ready", warning))),
    ]
    if record is not None:
        found.append(_released(record, waiting, trouble))
    if conflict:
        found.append(condition("BuildConflict", True, "SeveralBuilds", conflict))
    kinds = [
        kind
        for kind in controller.child_kinds
        if not (everyone and all(kind.key in shard.drained for shard in shards))
    ]
    patched = [
        kind
        for kind in controller.patch_kinds
        if not (everyone and all(kind.key in shard.unpatched for shard in shards))
    ]
    former = [
        namespace
        for namespace in controller.former_namespaces
        if not (everyone and all(namespace in shard.vacated for shard in shards))
    ]
    has_records = controller.records and not (
        everyone and all(records.TYPE in shard.drained for shard in shards)
    )
    earlier = to_cluster(controller.status.conditions) if controller.status else []
    conditions = stamp(found, earlier, stored.metadata.generation, now)
    for each in conditions:
        if each["type"] in ("Synced", "Ready") and each["status"] == "True":
            each["observedGeneration"] = meta.generation  # it says nothing of a spec that waits
    return {
        "observedGeneration": meta.generation,
        "observedSpec": to_cluster(spec),
        "conditions": conditions,
        "childKinds": to_cluster(kinds),
        "namespaces": sorted([*(spec.namespaces or [ANYWHERE]), *former]),
        **({"patchKinds": to_cluster(patched)} if patched else {}),
        **({"records": True} if has_records else {}),
    } | ({"release": to_cluster(record)} if record else {})


def _released(record: ReleaseStatus, waiting: str, trouble: Why | None) -> Json:
    if waiting:
        return condition("Released", False, "NotStarted", waiting)
    if trouble is not None:
        return condition("Released", False, *trouble)
    if record.phase == "Complete":
        return condition("Released", True, "Released")
    why = (
        f"batch {record.batch}; {record.pending:,} of {record.parents:,} parents are still to come"
    )
    return condition("Released", False, "Progressing", why if record.batch else "")


def _no_renderer(revision: str) -> str:
    return f'no renderer of revision "{revision}" is running'


def _seconds(timestamp: str) -> float:
    return datetime.fromisoformat(timestamp).timestamp()


def current(controller: ControllerResource) -> Json:
    status: Json = to_cluster(controller.status) or {}
    return {key: value for key, value in status.items() if value or key != "namespaces"}


def is_ready(status: Json) -> bool:
    return any(c["type"] == "Ready" and c["status"] == "True" for c in status.get("conditions", ()))


def not_ready(controller: ControllerResource, why: Why, now: str) -> Json:
    """The status as it is, but for Ready: from a service that knows no more than that."""
    status = current(controller)
    ready = stamp([condition("Ready", False, *why)], [], controller.metadata.generation, now)
    others = [each for each in status.get("conditions", ()) if each["type"] != "Ready"]
    return status | {"conditions": [*others, *ready]}


def manifest(controller: ControllerResource, status: Json) -> Json:
    metadata = {"resourceVersion": controller.metadata.resource_version}
    return {"apiVersion": API_VERSION, "kind": "Controller", "metadata": metadata, "status": status}


def _why_not_synced(count: int, claimed: Sequence[tuple[Beat, ShardHealth]]) -> Why | None:
    if len({shard.shard for _, shard in claimed}) < count:
        return "NoWatcher", "no watcher has claimed it; is `towline watcher` running?"
    problems = {problem for _, shard in claimed for problem in shard.problems}
    outages = {beat.problem(shard.controller) for beat, shard in claimed} - {""}
    if outages or problems:
        return "CannotWatch", "; ".join(sorted(outages or problems))
    if not all(shard.synced for _, shard in claimed):
        return "Listing", "the watcher is still listing its objects"
    return None


def _why_not_ready(
    controller: ControllerResource,
    replicas: Replicas,
    shards: Sequence[ShardHealth],
    unsynced: Why | None,
) -> Why | None:
    name, revision = controller.metadata.name, controller.spec.revision
    strangers = (s for s in replicas.strangers if s.service != "renderer" or name in s.renders)
    if remedies := sorted({each.remedy for each in strangers}):
        return UPGRADE_NEEDED, "; ".join(remedies)
    renderers = [beat for beat in replicas.renderers if beat.renders.get(name) == revision]
    if not renderers:
        return _NO_RENDERER, _no_renderer(revision)
    if unsynced is not None:
        return unsynced
    if not replicas.appliers:
        return "NoApplier", "no applier is running"
    for reason, beats in (("CannotRender", renderers), ("CannotApply", replicas.appliers)):
        if all(problems := sorted(beat.problem(name) for beat in beats)):
            return reason, problems[0]
    stalled = sorted(filter(None, (shard.stalled for shard in shards)))
    return ("Stalled", stalled[0]) if stalled else None
