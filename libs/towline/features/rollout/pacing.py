"""Whether a parent waits for its turn in a paced rollout.

It waits if the release would change something or run a step. It goes ahead of its turn if it is
edited, if a related object changes its render, or if a child needs repair.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import msgspec

from towline.features.rendering import Children, Rendering
from towline.features.rollout import copies
from towline.k8s.readiness import condition
from towline.protocol import records
from towline.protocol.holds import HELD
from towline.protocol.messages import Change, Entry, Memo, Patch, Verdict
from towline.protocol.names import digest
from towline.protocol.notes import Note

Json = Mapping[str, Any]


class Seen(msgspec.Struct, frozen=True, array_like=True):
    """What the last reconcile of a waiting parent saw, as digests."""

    stamp: str = ""
    rendered: str = ""
    related: str = ""
    fields: str = ""
    moved: bool = False
    """Something besides the release has changed since, so the parent goes ahead."""


_SEEN = Note("rollout", Seen, Seen())


def waits(
    change: Change,
    live: Children,
    status: Json | None,
    entries: Sequence[Entry],
    finished: Collection[str],
) -> bool:
    """Before the render. `status` is None for a parent whose status is not Towline's."""
    release, seen = change.release, _SEEN.read(change.memo)
    if not release.paced or change.parent.deleting or (seen.moved and seen.stamp == release.stamp):
        return False
    if any(each.release == release.stamp for each in live.values()):
        return False
    if status is None:
        return bool(live) or not release.stamp.endswith(".1")
    lacks_child = any(
        each.name
        and each.state in ("Ready", "Progressing")
        and each.slot not in finished
        and each.child.identity not in live
        for each in entries
    )
    return not (
        lacks_child
        or status.get("observedGeneration") != change.parent.generation
        or condition(dict(status), "Synced").get("reason") == HELD
    )


def changes_children(live: Children, now: Rendering, entries: Sequence[Entry]) -> bool:
    stuck = {each.slot for each in entries if each.state in ("Waiting", "Failed")}
    skipped = {each.child.identity for each in entries if each.state == "Skipped"}
    silent = (s for s in now.slots.values() if s.kind and s.verdict is not Verdict.RENDERED)
    return (
        any(each.name not in stuck for each in silent)
        or any(each.targets for each in now.deletes)
        or any(
            child.hash != desired.hash
            if (child := live.get(identity))
            else desired.is_member and not (desired.has_finished or identity in skipped)
            for identity, desired in now.wanted.items()
        )
        or any(
            not (c.identity in now.wanted or c.keep or c.terminating or now.is_silent_on(c.slot))
            for c in live.values()
        )
    )


def watch(
    change: Change, live: Children, now: Rendering, patches: Sequence[Patch], *, has_steps: bool
) -> tuple[Memo, bool]:
    """Also says whether a related object, a schedule or drift has changed the render.

    With steps, any change of a related object counts, since what they would do can't be seen.
    """
    rendered = [(s.name, s.verdict, [each.hash for each in s.wanted]) for s in now.slots.values()]
    externals = (name for name, slot in now.slots.items() if slot.kind == records.EXTERNAL)
    drift = [found.digest for name in externals if (found := change.probed.get(name))]
    drift = list(filter(None, drift))
    seen = Seen(
        change.release.stamp,
        digest(rendered, [(each.function, each.target.uid, each.fields) for each in patches]),
        digest([found.bodies for found in change.related], dict(now.moments), drift),
        digest(sorted((each.uid, each.applied) for each in live.values())),
    )
    before = _SEEN.read(change.memo)
    if before.stamp == seen.stamp:
        may_differ = has_steps or before.rendered != seen.rendered
        moved = (before.related != seen.related and may_differ) or before.fields != seen.fields
    else:  # there is no earlier render to go by
        due = (c for k, c in live.items() if k not in now.wanted or now.wanted[k].hash != c.hash)
        moved = copies.has_lost_source(due, copies.sources(change.related))
    return _SEEN.write(change.memo, msgspec.structs.replace(seen, moved=moved)), moved


def go_ahead(memo: Memo, stamp: str) -> Memo:
    return _SEEN.write(memo, Seen(stamp, moved=True))


def forget(memo: Memo) -> Memo:
    return _SEEN.write(memo, Seen())
