"""What a render wants done to objects that are not its children: patches, and deletes."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any, Literal

import msgspec

from towline.authoring.selector import Selector
from towline.engine import manifest as manifests
from towline.engine.errors import Explained
from towline.engine.render import Render
from towline.engine.snapshot import NotLookedUp
from towline.features import patches
from towline.k8s.keys import ObjectKey, identity_of, kind_key
from towline.k8s.secrets import secret_values
from towline.protocol import limits, marks
from towline.protocol.controller import ANYWHERE
from towline.protocol.messages import Deletes, Patch
from towline.protocol.names import canonical, digest
from towline.protocol.objects import TRIMMED, ObservedChild, as_child, read_object

Json = dict[str, Any]

_SECTIONS = ("labels", "annotations")


def may_have_patched(render: Render) -> bool:
    """Whether an earlier release may have left a patch of this parent's, on itself or another."""
    return bool(render.change.once_patched) or marks.PATCHED_BY.encode() in render.change.body


class Patches:
    """Gathers one render's patches, and then gives up the earlier ones that it did not repeat."""

    def __init__(self, render: Render) -> None:
        self._render = render
        self._label = patches.label(render.spec.operator, render.change.parent.uid)
        self._marked = [render.parent()]
        self._finished: set[str] = set()
        self._standing: set[tuple[str, ObjectKey]] = set()

    def look_up_earlier(self) -> None:
        """No lookup of the author's need give these any more, so they are found by a label."""
        render, selector = self._render, Selector(self._label)
        patched = [(kind.api_version, kind.kind) for kind in render.spec.patches or ()]
        for api_version, kind in (*patched, *render.change.once_patched):
            for namespace in render.spec.reach(render.change.parent.namespace):
                query = render.query(api_version, kind, selector, namespace or ANYWHERE, True)
                try:
                    self._marked += render.answer(query)
                except NotLookedUp:
                    pass  # the render is run again
                except Explained as error:
                    if (api_version, kind) in patched:
                        raise
                    raise Explained(
                        f"an earlier release's patches can't be undone: {error}; keep the rights "
                        f"with `towline manifests --retired-patch {kind_key(api_version, kind)}`"
                    ) from None

    def put(self, function: str, live: Json, returned: Any, inputs: str) -> None:
        render, target = self._render, _target(live, function)
        if returned is None or not (fields := self._fields(target, returned)):
            return
        if self._is_parent(target):
            # Its own write changes the parent, and must not pass for a new input.
            inputs = digest(render.change.ticket.revision, _besides(live, fields))
        else:
            _permit(render, "patch", target.identity)
        if target.owner == render.change.parent.uid and target.identity in render.children:
            raise Explained(f"{target.identity} is a child; set those fields in its slot")
        encoded = canonical(fields)
        if len(encoded) > limits.MAX_MANIFEST_BYTES:
            raise Explained(f"its patch is {len(encoded):,} bytes; the limit is 3 MiB")
        names = {"apiVersion": target.api_version, "kind": target.identity.kind}
        metadata = {"name": target.identity.name, **fields.get("metadata", {})}
        render.admit(target.identity, fields | names | {"metadata": metadata})
        self.keep(function, live)
        render.output.patches.append(Patch(function, target, encoded, inputs))
        key = patches.annotation(self._label, function)
        record = patches.records(target.uid, live["metadata"].get("annotations", {}), key).get(key)
        if record is None or record.hash != patches.hash_of(render.change.parent.uid, encoded):
            render.output.changes_patches = True

    def keep(self, function: str, live: Json) -> None:
        """What the function set on that object earlier stays."""
        self._standing.add((function, identity_of(live)))

    def finish(self, function: str) -> None:
        """The function has been asked about every object of its lookup."""
        self._finished.add(function)

    def undo_the_rest(self, functions: Collection[str]) -> None:
        """One that could not run keeps what it set, and may be the heir of one that is no more."""
        suspended = set(functions) - self._finished
        for live in self._marked:
            metadata = live["metadata"]
            notes = metadata.get("annotations", {})
            for record in patches.records(metadata.get("uid", ""), notes, self._label).values():
                name = record.function
                waits = name in suspended if name in functions else bool(suspended)
                if not waits and (name, identity_of(live)) not in self._standing:
                    self.keep(name, live)
                    self._render.output.patches.append(Patch(name, _target(live, name), b""))
                    self._render.output.changes_patches = True

    def _is_parent(self, target: ObservedChild) -> bool:
        parent = self._render.change.parent
        same_kind = target.identity.kind_key == self._render.spec.parent.key
        return same_kind and target.identity[2:] == (parent.namespace, parent.name)

    def _fields(self, target: ObservedChild, returned: Any) -> Json:
        _, kind, namespace, name = target.identity
        given = manifests.plain(returned)
        if kind == "Secret" and isinstance(given, dict):
            self._render.scrub.values.update(secret_values(given))
        fields = manifests.complete(given, target.api_version, kind, name, namespace or None)
        del fields["apiVersion"], fields["kind"]
        metadata = fields.pop("metadata")
        if (metadata.pop("namespace", ""), metadata.pop("name")) != (namespace, name):
            raise Explained(f"it names another object than {target.identity}; leave the name out")
        for key in metadata.keys() - set(_SECTIONS):
            raise Explained(
                f"it sets metadata.{key}; a patch sets only labels and annotations there"
            )
        if "status" in fields:
            raise Explained("it sets the status, which is that object's own controller's to write")
        if fields and self._is_parent(target) and self._render.spec.status:
            raise Explained(
                f"it sets the parent's {min(fields)}, which is its user's; "
                "set labels and annotations, or report the value in the status"
            )
        metadata = {section: entries for section, entries in metadata.items() if entries}
        return fields | ({"metadata": metadata} if metadata else {})


def delete(
    render: Render,
    function: str,
    returned: Iterable[Any],
    lookup: str,
    found: Iterable[Json],
    slots: list[str],
) -> None:
    """`found` is what the lookup gave. Nothing else may be deleted."""
    by_name = {identity_of(each)[2:]: each for each in found}
    targets: dict[ObjectKey, ObservedChild] = {}
    for each in map(manifests.plain, returned):
        metadata = each.get("metadata") if isinstance(each, dict) else None
        if not isinstance(metadata, dict):
            raise Explained(f'it returned a {type(each).__name__}; return objects of "{lookup}"')
        live = by_name.get((metadata.get("namespace", ""), metadata.get("name", "")))
        if live is None or live["metadata"].get("uid") != metadata.get("uid"):
            raise Explained(f'it returned {metadata.get("name")!r}, which "{lookup}" did not give')
        target = _target(live, function)
        _permit(render, "delete", target.identity)
        targets[target.identity] = target
    render.output.deletes.append(Deletes(function, list(targets.values()), slots))


def _permit(render: Render, verb: Literal["patch", "delete"], target: ObjectKey) -> None:
    if refusal := render.spec.related_refusal(verb, target, render.change.parent.namespace):
        raise Explained(refusal)


def _target(live: Json, function: str) -> ObservedChild:
    head = msgspec.json.encode({"metadata": live["metadata"]})
    target = as_child(read_object(head, live["apiVersion"], live["kind"]))
    return msgspec.structs.replace(target, slot=function, body=TRIMMED)


def _besides(parent: Json, fields: Json) -> Any:
    def without(value: Any, patch: Any) -> Any:
        if not (isinstance(value, Mapping) and isinstance(patch, Mapping)):
            return None
        kept = ((k, v) for k, v in value.items() if not k.startswith(marks.PATCHED_BY))
        return {k: without(v, patch[k]) if k in patch else v for k, v in kept}

    metadata = {section: parent["metadata"].get(section, {}) for section in _SECTIONS}
    given = {"annotations": {}} | fields.get("metadata", {})
    return without(parent | {"metadata": metadata, "status": None}, fields | {"metadata": given})
