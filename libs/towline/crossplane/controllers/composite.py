"""The controller of a composite kind: each composed resource is a slot."""

import copy
import functools
from collections.abc import Callable, Collection

from towline.authoring.signals import Fail, Wait
from towline.crossplane import connection, crds, pipeline
from towline.crossplane.builtin import environment
from towline.crossplane.builtin.patches import NoSource, Side
from towline.crossplane.builtin.steps import Template
from towline.crossplane.catalog import Catalog
from towline.crossplane.composition import Composition
from towline.crossplane.controllers import usages
from towline.crossplane.controllers.children import Children
from towline.crossplane.controllers.parents import (
    SECRET,
    awaits_takeover,
    differences,
    is_paused,
    own_status,
    seen,
)
from towline.crossplane.controllers.status import Reporter, provider_conditions
from towline.crossplane.decode import Json
from towline.crossplane.functions.requirements import CRD
from towline.crossplane.marks import COMPOSITE
from towline.crossplane.observed import SECRET_REFERENCE, Observed
from towline.crossplane.pipeline import Desired, Stopped
from towline.engine.errors import Explained
from towline.engine.fieldpath import get, write
from towline.engine.inherited import label_value
from towline.engine.program import Program
from towline.engine.render import Render
from towline.k8s.keys import group_of
from towline.protocol.controller import ANYWHERE, ControllerSpec, distinct
from towline.protocol.names import digest


class CompositeProgram(Program):
    def __init__(self, catalog: Catalog) -> None:
        self.name = catalog.name
        self.catalog = catalog
        definition = catalog.definition
        self._sections = crds.composite_schema(definition)["properties"] if definition else {}
        self._reporter = Reporter(has_claims=bool(definition and definition.spec.claim_names))
        compositions = catalog.compositions.values()
        self._templates = [template for each in compositions for template in each.templates]
        self._calls = [call for each in compositions for call in each.calls]
        self.examples: Callable[[], tuple[list[Json], list[Json]]] | None = None
        """Finds the examples, and the objects beside them, until they have been run."""
        self.update_spec()

    def update_spec(self) -> None:
        """Take in the kinds that have been worked out since."""
        self.spec = _controller_spec(self.catalog)

    @property
    def blocks(self) -> bool:
        return any(call.function.blocks for call in self._calls)

    @property
    def has_open_kinds(self) -> bool:
        return bool(self._calls)

    @property
    def problem(self) -> str:
        """A function is down that every Composition needs."""
        problems = [
            next(filter(None, (call.function.problem for call in each.calls)), "")
            for each in self.catalog.compositions.values()
        ]
        return problems[0] if problems and all(problems) else ""

    def start(self) -> None:
        for call in self._calls:
            call.function.start()

    def stop(self) -> None:
        for call in self._calls:
            call.function.stop()

    def presumed_cluster_scoped(self, parent_namespace: str) -> Collection[str]:
        """A cluster-scoped composite can have a namespaced child only by giving it a namespace."""
        definition = self.catalog.definition
        if parent_namespace or (definition is not None and definition.namespaced):
            return [environment.KIND.key]
        return self._unplaced

    @functools.cached_property
    def _unplaced(self) -> set[str]:
        kinds = [(t.kind, _gives_namespace(t)) for t in self._templates if t.kind]
        placed = {kind.key for kind, gives in kinds if gives}
        custom = {kind.key for kind, _ in kinds if "." in group_of(kind.api_version)}
        return custom - placed | {self.catalog.kind.key, environment.KIND.key}

    def render(self, render: Render) -> None:
        stored = seen(render.parent())
        if is_paused(render, stored) or awaits_takeover(render, stored):
            return
        try:
            composition = self.catalog.choose(stored)
        except Fail as failure:
            render.give_up("NoComposition", str(failure))
            return
        machinery = self.catalog.machinery(stored)
        composite = self._configured(stored, composition)
        observed = Observed(render, composite, legacy=machinery == ("spec",))
        desired = Desired(observed)
        try:
            pipeline.run(composition.steps, observed, desired)
        except Stopped as stopped:
            self._reporter.stopped(observed, desired, stopped)
        else:
            self._compose(composition, stored, observed, desired)

    def finalize(self, render: Render) -> None:
        """Only a composite that has had a Usage or a pause has the finalizer that leads here."""
        if not is_paused(render, render.parent()):
            everything = sorted({child.slot for child in render.children.values()})
            render.output.after = usages.stored_order(render) | {"the composite": everything}

    def _compose(
        self, composition: Composition, stored: Json, observed: Observed, desired: Desired
    ) -> None:
        render, composite = observed.render, desired.composite
        if desired.environment_trouble is not None:
            render.suspend("the environment", desired.environment_trouble)
        children = Children(composition, observed, desired)
        placed = children.put()
        if composition.publishes(legacy=observed.legacy) or render.existing(connection.SLOT):
            self._publish(composition, observed, desired)

        if observed.legacy or render.home:
            placed = [{k: v for k, v in each.items() if k != "namespace"} for each in placed]
        write(composite, (*self.catalog.machinery(stored), "resourceRefs"), placed)
        conditions = composite["status"].get("conditions")
        for name in ("spec", "status"):
            composite[name] = crds.pruned(composite[name], self._sections.get(name, {}))
        if composition.calls:
            self._reporter.finished(observed, desired, conditions, children.inputs)
        else:
            status = own_status(composite) | {"conditions": provider_conditions(desired)}
            render.set_status(status, reread=True)
        render.patch_parent(differences(stored, composite))

    def _configured(self, stored: Json, composition: Composition) -> Json:
        """The composite with what is about to be written back, which patches may already read."""
        composite, metadata = copy.deepcopy(stored), stored["metadata"]
        machinery = self.catalog.machinery(stored)
        write(composite, (*machinery, "compositionRef", "name"), composition.name)
        root = get(metadata, ("labels", COMPOSITE)) or label_value(metadata["name"])
        write(composite, ("metadata", "labels", COMPOSITE), root)
        namespace = composition.secrets_namespace
        if namespace and machinery == ("spec",) and not get(stored, SECRET_REFERENCE):
            name = metadata.get("uid") or metadata["name"]
            write(composite, SECRET_REFERENCE, {"name": name, "namespace": namespace})
        return composite

    def _publish(self, composition: Composition, observed: Observed, desired: Desired) -> None:
        render = observed.render
        definition = self.catalog.definition
        allowed = definition.spec.connection_secret_keys if definition else []
        try:
            earlier = render.existing(connection.SLOT)
            where = self._secret_reference(composition, observed.composite)
            data = desired.connection_details(observed) if where else {}
            data = {key: value for key, value in data.items() if not allowed or key in allowed}
            data, wanted = connection.published(earlier, data), []
            where = where or get(earlier, (0, "metadata"))
            if where and (data or earlier):
                namespace = render.home or where.get("namespace") or composition.secrets_namespace
                wanted.append(connection.secret(where["name"], namespace, data))
            render.put(
                connection.SLOT, "v1", "Secret", wanted, inputs=digest(render.inputs(), data)
            )
        except (Wait, Fail, Explained) as error:
            render.suspend(connection.SLOT, error, "v1", "Secret")

    def _secret_reference(self, composition: Composition, composite: Json) -> Json | None:
        if get(composite, (*SECRET_REFERENCE, "name")):
            return dict(get(composite, SECRET_REFERENCE))
        start, patches = composition.secret_reference
        where = dict(start)
        for patch in patches:
            try:
                patch.apply(composite, where)
            except NoSource as absence:
                if patch.required:
                    raise Wait(str(absence)) from None
        if not start and (
            self.catalog.machinery(composite) == ("spec",)
            or not (get(composite, "metadata.namespace") or composition.secrets_namespace)
        ):
            return None
        return where | {"name": where.get("name") or f"{composite['metadata']['name']}-connection"}


def _gives_namespace(template: Template) -> bool:
    written = [patch.writes for patch in template.patches if patch.target is Side.CHILD]
    return bool(get(template.base, "metadata.namespace")) or ("metadata", "namespace") in written


def _controller_spec(catalog: Catalog) -> ControllerSpec:
    compositions, definition = catalog.compositions.values(), catalog.definition
    legacy = definition is None or definition.legacy
    calling = [each for each in compositions if each.calls]
    listed = [kind for each in calling for kind in each.kinds.listed]
    children = [t.kind for each in compositions for t in each.templates if t.kind] + listed
    children += [SECRET] * any(each.publishes(legacy=legacy) for each in compositions)
    related = [SECRET] * any(d.reads_secret for each in compositions for d in each.details)
    related += [environment.KIND] * any(each.reads_environment_configs for each in compositions)
    for each in calling:
        declared = [kind for call in each.calls for kind in call.declared.kinds]
        related += [SECRET, CRD, *each.kinds.listed, *each.kinds.only_read, *declared]
    # Credentials and required resources may be anywhere. Children still stay beside the composite.
    reads_far = bool(calling) and (definition is None or definition.namespaced)
    return ControllerSpec(
        operator=catalog.name,
        parent=catalog.kind,
        children=distinct(children),
        related=distinct(related),
        child_namespaces=[ANYWHERE] * reads_far,
        patches_parent=True,
    )
