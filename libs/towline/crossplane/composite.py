"""The controller of a composite kind: each template is a slot."""

import copy
import functools
from collections.abc import Collection, Mapping
from typing import Any

from towline.authoring.signals import Fail, Wait
from towline.crossplane import checks, connection, crds, environment
from towline.crossplane.catalog import (
    CLAIM_NAME,
    CLAIM_NAMESPACE,
    COMPOSITE,
    RESOURCE_NAME,
    Catalog,
)
from towline.crossplane.compose import Composer, Draft
from towline.crossplane.composition import Composition, Template
from towline.crossplane.decode import Json
from towline.crossplane.parents import SECRET, differences, is_paused, own_status, seen
from towline.crossplane.patches import NoSource, Side
from towline.engine.errors import Explained
from towline.engine.fieldpath import get, write
from towline.engine.inherited import generated_name, label_value
from towline.engine.program import Program
from towline.engine.render import Render
from towline.engine.snapshot import NotLookedUp
from towline.protocol.controller import ControllerSpec, distinct
from towline.protocol.keys import group_of, kind_key
from towline.protocol.messages import Readiness
from towline.protocol.names import digest

_SECRET_REFERENCE = ("spec", "writeConnectionSecretToRef")


class CompositeProgram(Program):
    def __init__(self, catalog: Catalog) -> None:
        self.name = catalog.name
        self._catalog = catalog
        definition = catalog.definition
        self._sections = crds.composite_schema(definition)["properties"] if definition else {}
        compositions = catalog.compositions.values()
        self._templates = [template for each in compositions for template in each.templates]
        details = [detail for each in compositions for detail in each.details]
        related = [SECRET] * any(detail.reads_secret for detail in details)
        related += [environment.KIND] * any(c.reads_environment_configs for c in compositions)
        self._spec = ControllerSpec(
            operator=catalog.name,
            parent=catalog.kind,
            children=distinct([t.kind for t in self._templates] + [SECRET] * bool(details)),
            related=related,
            patches_parent=True,
        )

    @property
    def spec(self) -> ControllerSpec:
        return self._spec

    def presumed_cluster_scoped(self, parent_namespace: str) -> Collection[str]:
        """A cluster-scoped composite can have a namespaced child only by giving it a namespace."""
        definition = self._catalog.definition
        if parent_namespace or (definition is not None and definition.namespaced):
            return [environment.KIND.key]
        return self._unplaced

    @functools.cached_property
    def _unplaced(self) -> set[str]:
        placed = {t.kind.key for t in self._templates if _gives_namespace(t)}
        custom = {t.kind.key for t in self._templates if "." in group_of(t.kind.api_version)}
        return custom - placed | {self._catalog.kind.key, environment.KIND.key}

    def render(self, render: Render) -> None:
        stored = seen(render.parent())
        if is_paused(render, stored):
            return
        try:
            composition = self._catalog.choose(stored)
        except Fail as failure:
            render.give_up("NoComposition", str(failure))
            return
        observed = self._configured(stored, composition)
        composer = Composer(
            composition,
            observed,
            functools.partial(_find_live, render),
            functools.partial(render.lookup, environment.KIND.api_version, environment.KIND.kind),
        ).run()
        if composer.environment_trouble is not None:
            render.hold("the environment", composer.environment_trouble)

        # A child's render follows the composite's status and the other children.
        lives = [draft.live for draft in composer.drafts.values() if draft.live]
        inputs = render.inputs([stored, *lives])
        placed = [_put(render, observed, *each, inputs) for each in composer.drafts.items()]
        if composition.details:
            self._publish(render, composition, observed, composer.drafts.values())

        desired, machinery = composer.composite, self._catalog.machinery(stored)
        if machinery == ("spec",) or render.home:
            placed = [{k: v for k, v in each.items() if k != "namespace"} for each in placed]
        write(desired, (*machinery, "resourceRefs"), placed)
        for name in ("spec", "status"):
            desired[name] = crds.pruned(desired[name], self._sections.get(name, {}))
        render.set_status(own_status(desired), reread=True)
        render.patch_parent(differences(stored, desired))

    def _configured(self, stored: Json, composition: Composition) -> Json:
        """The composite with what is about to be written back, which patches may already read."""
        composite, metadata = copy.deepcopy(stored), stored["metadata"]
        machinery = self._catalog.machinery(stored)
        write(composite, (*machinery, "compositionRef", "name"), composition.name)
        root = get(metadata, ("labels", COMPOSITE)) or label_value(metadata["name"])
        write(composite, ("metadata", "labels", COMPOSITE), root)
        namespace = composition.secrets_namespace
        if namespace and machinery == ("spec",) and not get(stored, _SECRET_REFERENCE):
            name = metadata.get("uid") or metadata["name"]
            write(composite, _SECRET_REFERENCE, {"name": name, "namespace": namespace})
        return composite

    def _publish(
        self, render: Render, composition: Composition, composite: Json, drafts: Collection[Draft]
    ) -> None:
        definition = self._catalog.definition
        allowed = definition.spec.connection_secret_keys if definition else []
        try:
            where = self._secret_reference(composition, composite)
            data = _connection_data(render, drafts) if where else {}
            data = {key: value for key, value in data.items() if not allowed or key in allowed}
            wanted = []
            if where and (data or render.existing(connection.SLOT)):
                namespace = render.home or where.get("namespace") or composition.secrets_namespace
                wanted.append(connection.secret(where["name"], namespace, data))
            render.put(
                connection.SLOT, "v1", "Secret", wanted, inputs=digest(render.inputs(), data)
            )
        except (Wait, Fail, Explained) as error:
            render.hold(connection.SLOT, error, "v1", "Secret")

    def _secret_reference(self, composition: Composition, composite: Json) -> Json | None:
        if get(composite, (*_SECRET_REFERENCE, "name")):
            return dict(get(composite, _SECRET_REFERENCE))
        start, patches = composition.secret_reference
        where = dict(start)
        for patch in patches:
            try:
                patch.apply(composite, where)
            except NoSource as absence:
                if patch.required:
                    raise Wait(str(absence)) from None
        if not start and (
            self._catalog.machinery(composite) == ("spec",)
            or not (get(composite, "metadata.namespace") or composition.secrets_namespace)
        ):
            return None
        return where | {"name": where.get("name") or f"{composite['metadata']['name']}-connection"}


def _gives_namespace(template: Template) -> bool:
    written = [patch.writes for patch in template.patches if patch.target is Side.CHILD]
    return bool(get(template.base, "metadata.namespace")) or ("metadata", "namespace") in written


def _find_live(render: Render, template: Template) -> Json | None:
    found = render.existing(template.name)
    # One that Crossplane made, given to `towline render`, has only Crossplane's mark.
    found += [
        each
        for each in render.existing("")
        if get(each, ("metadata", "annotations", RESOURCE_NAME)) == template.name
    ]
    found = [e for e in found if kind_key(e["apiVersion"], e["kind"]) == template.kind.key]
    # While a renamed child takes over from the old one, there are two.
    newest = max(found, key=lambda each: get(each, "metadata.creationTimestamp", ""), default=None)
    return newest and seen(newest)


def _put(render: Render, composite: Json, slot: str, draft: Draft, inputs: str) -> Json:
    """Give the slot its result, and return its entry in `resourceRefs`."""
    api_version, kind = draft.kind.api_version, draft.kind.kind

    def ready(live: Json) -> Readiness:
        return (
            Readiness("Waiting", draft.owes) if draft.owes else checks.readiness(draft.checks, live)
        )

    name, namespace = (get(draft.live, ("metadata", key)) for key in ("name", "namespace"))
    try:
        if draft.held is not None:
            raise draft.held
        _identify(render, composite, slot, draft)
        result = render.put(slot, api_version, kind, [draft.manifest], ready=ready, inputs=inputs)
        _, _, namespace, name = result.wanted[0].identity
    except (Wait, Fail, Explained) as error:
        render.hold(slot, error, api_version, kind)
    reference = {"apiVersion": api_version, "kind": kind, "name": name, "namespace": namespace}
    return {key: value for key, value in reference.items() if value}


def _identify(render: Render, composite: Json, slot: str, draft: Draft) -> None:
    manifest, parent = draft.manifest, render.change.parent
    write(manifest, ("metadata", "annotations", RESOURCE_NAME), slot)
    for label in (COMPOSITE, CLAIM_NAME, CLAIM_NAMESPACE):
        if value := get(composite, ("metadata", "labels", label)):
            write(manifest, ("metadata", "labels", label), value)
    metadata = manifest["metadata"]
    prefix = str(metadata.pop("generateName", None) or parent.name)
    metadata["name"] = (
        metadata.get("name")
        or get(draft.live, "metadata.name")
        or generated_name(prefix, parent.uid, slot)
    )
    metadata["namespace"] = (
        parent.namespace or metadata.get("namespace") or get(draft.live, "metadata.namespace")
    )


def _connection_data(render: Render, drafts: Collection[Draft]) -> dict[str, str]:
    unknown: list[NotLookedUp] = []

    def secret_data(live: Json) -> Mapping[str, Any]:
        name = get(live, (*_SECRET_REFERENCE, "name"))
        namespace = get(live, "metadata.namespace") or get(live, (*_SECRET_REFERENCE, "namespace"))
        if not (isinstance(name, str) and isinstance(namespace, str) and name and namespace):
            return {}
        try:
            return dict(get(render.lookup("v1", "Secret", name, namespace), (0, "data"), {}))
        except NotLookedUp as error:
            unknown.append(error)  # go on, so that one round trip brings them all
            return {}

    data = {}
    for draft in drafts:
        if draft.details and (why := render.change.unavailable.get(draft.kind.key)):
            raise Wait(why)
        for detail in draft.details if draft.live else ():
            if (value := detail.encoded(draft.live or {}, secret_data)) is not None:
                data[detail.key] = value
    if unknown:
        raise unknown[0]
    return data
