"""Rendering the parent as if an edit had not been made.

The code and the outside inputs are today's. The children and the status are too, except where the
edit has changed them: there a stand-in takes their place, made of what the earlier parent renders
and of the status that the child had. So whatever differs from the real render is the edit's doing.
"""

import functools
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec.structs import replace

from towline.features.holds.history import Edit, Json, as_it_was
from towline.features.rendering import Children, Rendering, Rerender
from towline.k8s.keys import ObjectKey
from towline.protocol.messages import DesiredChild, StatusInput
from towline.protocol.objects import TRIMMED, ObservedChild, as_child, read_object

_MAX_ROUNDS = 8
"""Each round follows the edit through one more child."""

_encode, _decode = msgspec.json.encode, msgspec.json.Decoder(Json).decode


class Replay:
    def __init__(
        self, edit: Edit, parent: Json, live: Children, now: Rendering, rerender: Rerender
    ) -> None:
        self.edit = edit
        self._parent = parent
        self._live = live
        self._now = now
        self._rerender = rerender

    @property
    def without_edit(self) -> Rendering | None:
        return self._earlier[0]

    @functools.cached_property
    def without_its_effects(self) -> Rendering | None:
        """The parent as it is, with the children and the status that it had before the edit."""
        rendering, children, status = self._earlier
        if rendering is None:
            return None
        if children == self._live and status == self._parent.get("status"):
            return self._now
        return self._rerender(_encode(self._with_status(self._parent, status)), children, {})

    @functools.cached_property
    def _earlier(self) -> tuple[Rendering | None, Children, Json | None]:
        children, status = self._live, self._parent.get("status")
        if self.edit.before is None:
            return None, children, status
        parent = as_it_was(self._parent, self.edit.before)
        for _ in range(_MAX_ROUNDS):
            then = self._rerender(
                _encode(self._with_status(parent, status)), children, self.edit.moments
            )
            if then is None:
                break
            used, (children, status) = (children, status), self._stand_ins(then)
            if used == (children, status):
                return then, children, status
        return None, children, status

    @staticmethod
    def _with_status(parent: Json, status: Json | None) -> Json:
        return parent if status is None else parent | {"status": status}

    def _stand_ins(self, then: Rendering) -> tuple[Children, Json | None]:
        children = dict(self._live)
        for slot, identity in self._changed(then):
            if (old := then.wanted.get(identity)) is None:
                del children[identity]
            else:
                children[identity] = self._stand_in(slot, old)
        status = self._parent.get("status")
        if status and (then.reads_status or self._now.reads_status):
            status = _earlier_status(status, then.status, self._now.status)
        return children, status

    def _changed(self, then: Rendering) -> Iterator[tuple[str, ObjectKey]]:
        """The children that functions read, and that are in the cluster as the edit made them.

        One that is not may still show some other cause, which a stand-in would hide.
        """
        now = self._now
        for slot in {*now.read, *then.read} & now.slots.keys() & then.slots.keys():
            if now.is_silent_on(slot) or then.is_silent_on(slot):
                continue
            for identity in {c.identity for r in (now, then) for c in r.slots[slot].wanted}:
                live = self._live.get(identity)
                stored = None if live is None or live.terminating else live.hash
                old, new = (_hash(each.wanted.get(identity)) for each in (then, now))
                if old != new == stored and (live is None or live.body != TRIMMED):
                    yield slot, identity

    def _stand_in(self, slot: str, old: DesiredChild) -> ObservedChild:
        live, new = self._live.get(old.identity), self._now.wanted.get(old.identity)
        body = _decode(old.manifest)
        if live is not None:
            body = _reverted(_decode(live.body), _decode(new.manifest) if new else {}, body)
            body["metadata"].pop("deletionTimestamp", None)
        hash_, status = self.edit.children.get(str(old.identity), ("", None))
        if hash_ == old.hash:  # else something besides the edit has changed it too
            body = {key: value for key, value in body.items() if key != "status"}
            body |= {} if status is None else {"status": status}
        made = as_child(read_object(_encode(body), old.api_version, old.identity.kind))
        return replace(made, slot=slot, hash=old.hash)


def _hash(desired: DesiredChild | None) -> str | None:
    return None if desired is None else desired.hash


def _reverted(stored: Any, new: Any, old: Any) -> Any:
    """`stored`, with the fields of `new` turned back into those of `old`."""
    if not all(isinstance(each, dict) for each in (stored, new, old)):
        return stored if new == old else old
    kept = {key: value for key, value in stored.items() if key in old or key not in new}
    return kept | {key: _reverted(stored.get(key, v), new.get(key), v) for key, v in old.items()}


def _earlier_status(stored: Json, then: StatusInput, now: StatusInput) -> Json:
    """Each field and condition that is stored as the edit made it, turned back."""
    if then.fields is None or now.fields is None:
        return stored
    old, new, status = _decode(then.fields), _decode(now.fields), dict(stored)
    for key in old.keys() | new.keys():
        if old.get(key) != new.get(key) == stored.get(key):
            status.pop(key, None)
            status |= {key: old[key]} if key in old else {}
    was, is_ = ({c["type"]: c for c in each.conditions or ()} for each in (then, now))
    conditions = {each["type"]: each for each in stored.get("conditions", ())}
    for type_ in was.keys() | is_.keys():
        before, after, live = (c.get(type_, {}).get("status") for c in (was, is_, conditions))
        if before != after == live:
            conditions.pop(type_, None)
            conditions |= {type_: was[type_]} if type_ in was else {}
            status["conditions"] = list(conditions.values())
    return status
