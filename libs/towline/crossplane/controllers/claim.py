"""The controller of a claim kind. A claim's children are its composite and a copy of its Secret."""

import copy
from collections.abc import Collection

from towline.authoring.signals import Fail, Wait
from towline.crossplane import connection
from towline.crossplane.catalog import Catalog, controller_name
from towline.crossplane.controllers.parents import (
    SECRET,
    awaits_takeover,
    differences,
    is_paused,
    seen,
)
from towline.crossplane.controllers.status import report_to_claim
from towline.crossplane.decode import Json
from towline.crossplane.marks import CLAIM_NAME, CLAIM_NAMESPACE, COMPOSITE, EXTERNAL_NAME
from towline.engine.errors import Explained
from towline.engine.fieldpath import get, write
from towline.engine.inherited import generated_name, label_value
from towline.engine.program import Program
from towline.engine.render import Render
from towline.k8s.readiness import Readiness, condition, readiness
from towline.protocol import marks
from towline.protocol.controller import ANYWHERE, ControllerSpec, KindRef

SLOT = "composite"
_SECRET_REFERENCE = "writeConnectionSecretToRef"
_EXTERNAL_NAME = ("metadata", "annotations", EXTERNAL_NAME)
_NOT_PASSED_DOWN = ("resourceRef", "resourceRefs", "compositeDeletePolicy", _SECRET_REFERENCE)


class ClaimProgram(Program):
    def __init__(self, catalog: Catalog, kind: KindRef) -> None:
        self.name = controller_name(kind)
        self._catalog = catalog
        self._publishes = any(each.publishes(legacy=True) for each in catalog.compositions.values())
        secrets = [SECRET] * self._publishes
        self.spec = ControllerSpec(
            operator=catalog.name,
            parent=kind,
            children=[catalog.kind, *secrets],
            related=secrets,
            child_namespaces=[ANYWHERE] * self._publishes,
            patches_parent=True,
        )

    def presumed_cluster_scoped(self, parent_namespace: str) -> Collection[str]:
        return [self._catalog.kind.key]

    def render(self, render: Render) -> None:
        claim, kind = seen(render.parent()), self._catalog.kind
        if is_paused(render, claim) or awaits_takeover(render, claim):
            return
        live = next(iter(render.existing(SLOT)), None)
        composite = self._composite(render, claim, live)
        try:
            inputs, failure = render.inputs([live or {}]), _failure(live)
            ready = None if failure is None else lambda _: failure
            render.put(SLOT, kind.api_version, kind.kind, [composite], ready=ready, inputs=inputs)
        except Explained as error:
            render.suspend(SLOT, error, kind.api_version, kind.kind)
        if self._publishes:
            self._copy_secret(render, claim, live)
        if live is not None:
            report_to_claim(render, live)

        bound, name = copy.deepcopy(claim), composite["metadata"]["name"]
        reference = {"apiVersion": kind.api_version, "kind": kind.kind, "name": name}
        write(bound, ("spec", "resourceRef"), reference)
        if not get(claim, "spec.compositionRef"):
            write(bound, ("spec", "compositionRef"), get(live, "spec.compositionRef"))
        if external_name := get(live, _EXTERNAL_NAME):
            write(bound, _EXTERNAL_NAME, external_name)
        render.patch_parent(differences(claim, bound))

    def finalize(self, render: Render) -> None:
        claim = render.parent()
        if is_paused(render, claim) or get(claim, "spec.compositeDeletePolicy") != "Foreground":
            return
        # With its finalizer, a composite outlasts its children anyway, and deletes them in order.
        held = (get(each, "metadata.finalizers", []) for each in render.existing(SLOT))
        if not any(marks.finalizer(self._catalog.name) in each for each in held):
            render.output.after = {SLOT: []}  # a slot that is ordered is deleted in the foreground

    def _composite(self, render: Render, claim: Json, live: Json | None) -> Json:
        parent, own = render.change.parent, self.spec.parent
        # A bound claim stays bound: following an edit of resourceRef would delete its composite.
        name = get(live, "metadata.name") or get(claim, "spec.resourceRef.name")
        labels, annotations = (_passed_down(claim, key) for key in ("labels", "annotations"))
        labels.pop(COMPOSITE, None)
        if external_name := get(live, _EXTERNAL_NAME):  # another would be another cloud resource
            annotations[EXTERNAL_NAME] = external_name
        labels |= {CLAIM_NAME: label_value(parent.name), CLAIM_NAMESPACE: parent.namespace}
        spec = {k: v for k, v in get(claim, "spec", {}).items() if k not in _NOT_PASSED_DOWN}
        spec["claimRef"] = {
            "apiVersion": own.api_version,
            "kind": own.kind,
            "namespace": parent.namespace,
            "name": parent.name,
        }
        definition = self._catalog.definition
        if definition is not None and definition.spec.enforced_composition_ref is not None:
            spec["compositionRef"] = {"name": definition.spec.enforced_composition_ref.name}
        chosen = self._catalog.compositions.get(get(live, "spec.compositionRef.name"))
        asks, has = (get(each, ("spec", _SECRET_REFERENCE)) for each in (claim, live))
        beside_claim = {"name": get(live, "metadata.uid"), "namespace": parent.namespace}
        homeless = chosen and chosen.publishes(legacy=True) and not chosen.secrets_namespace
        # Where the Composition names this namespace, the composite gives itself the same reference.
        is_its_own = chosen and chosen.secrets_namespace == parent.namespace
        if (has == beside_claim and not is_its_own) or (asks and homeless and not has):
            spec[_SECRET_REFERENCE] = beside_claim
        metadata = {
            "name": name or generated_name(parent.name, parent.uid, SLOT),
            "labels": labels,
            "annotations": annotations or None,
        }
        return {"metadata": metadata, "spec": spec}

    def _copy_secret(self, render: Render, claim: Json, live: Json | None) -> None:
        name = get(claim, ("spec", _SECRET_REFERENCE, "name"))
        try:
            original = _composites_secret(render, live) if name else None
            found = [] if original is None else [original]
            earlier, wanted = render.existing(connection.SLOT), []
            if found or earlier:
                data = connection.published(earlier, get(original, "data", {}))
                wanted.append(connection.secret(name or earlier[0]["metadata"]["name"], None, data))
            put = render.put(connection.SLOT, "v1", "Secret", wanted, inputs=render.inputs(found))
            put.derived = True  # the composite's Secret has all of it
        except (Wait, Fail, Explained) as error:
            render.suspend(connection.SLOT, error, "v1", "Secret")


def _passed_down(claim: Json, section: str) -> dict[str, str]:
    """Not Kubernetes' own keys: Argo CD prunes what has its instance label and is not in Git."""
    entries = get(claim, ("metadata", section), {}).items()
    reserved = ("kubernetes.io", "k8s.io")
    return {key: value for key, value in entries if not key.partition("/")[0].endswith(reserved)}


def _failure(composite: Json | None) -> Readiness | None:
    """A composite whose child has failed is not merely on its way to Ready."""
    ready = condition(get(composite, "status", {}), "Ready")
    is_current = ready.get("observedGeneration") == get(composite, "metadata.generation")
    if is_current and ready.get("reason") == "Failed":
        return Readiness("Failed", ready.get("message", ""))
    return None


def _composites_secret(render: Render, composite: Json | None) -> Json | None:
    """None if the composite is ready, and has nothing to publish."""
    waiting = Wait("the composite has published no connection details yet")
    if composite is None:
        raise waiting
    where = get(composite, ("spec", _SECRET_REFERENCE), {})
    if where.get("name") and where.get("namespace"):
        for found in render.lookup("v1", "Secret", where["name"], where["namespace"]):
            # A patch can set the reference, so it could name any Secret in the cluster.
            owners = get(found, "metadata.ownerReferences", [])
            uid = get(composite, "metadata.uid")
            if not any(each.get("controller") and each.get("uid") == uid for each in owners):
                raise Fail(f"Secret {where['namespace']}/{where['name']} is not the composite's")
            return found
    slots = [each.get("slot") for each in get(composite, "status.resources", [])]
    if connection.SLOT in slots or readiness(composite, is_parent=True).state != "Ready":
        raise waiting
    return None
