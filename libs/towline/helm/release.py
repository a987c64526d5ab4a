"""A chart's manifests as one install or upgrade would apply them.

No Helm release is stored. Annotations on the children say which release each is part of, and from
which inputs the chart was installed: it is an install for as long as those stay the same.
"""

import base64
from collections.abc import Collection

from towline.authoring.observed import Manifest
from towline.authoring.signals import Fail
from towline.engine import charts
from towline.engine.charts import ChartScope
from towline.helm import command, randoms
from towline.helm.command import Inputs, Output
from towline.k8s.builtin import BUILT_IN_APIS, Apis
from towline.k8s.keys import ObjectKey, identity_of
from towline.protocol import marks
from towline.protocol.names import digest


def manifests(inputs: Inputs, scope: ChartScope | None) -> list[Manifest]:
    """With no `scope`, it is an install into an empty cluster."""
    if scope is None:
        found = _output(inputs, BUILT_IN_APIS, None, is_upgrade=False)
        return [*found.crds, *(each for each in found.templates if _runs(each, "install"))]
    return _Release(inputs, scope).manifests()


class _Release:
    def __init__(self, inputs: Inputs, scope: ChartScope) -> None:
        self._inputs = inputs
        self._scope = scope
        self._apis = scope.apis()
        self._prefix = f"{inputs.namespace}/{inputs.name} "
        self._digest = digest(inputs[1:])
        self._members = {
            note: each
            for each in scope.children()
            if (note := charts.note(each, charts.OBJECT)).startswith(self._prefix)
        }

    def manifests(self) -> list[Manifest]:
        is_upgrade = any(map(self._is_past_install, self._members.values()))
        found = _output(self._inputs, self._apis, self._scope, is_upgrade=is_upgrade)
        live = (self._scope.child(identity_of(each)) for each in found.templates)
        if not is_upgrade and any(self._is_past_install(each) for each in live if each):
            is_upgrade = True  # it has adopted what helm installed
            found = _output(self._inputs, self._apis, self._scope, is_upgrade=True)
        action = "upgrade" if is_upgrade else "install"
        run = f"{action} {self._digest}"

        objects = []
        for first, second in zip(found.templates, found.again, strict=True):
            if not _runs(first, action):
                continue
            name = randoms.stable_name(first["metadata"]["name"], second["metadata"]["name"])
            key = identity_of(first)
            label = f"{self._prefix}{key.kind_key} {key.namespace}/{name}"
            notes = {charts.OBJECT: label}
            if not is_upgrade or first != second or charts.hook_events(first):
                notes[charts.RUN] = run
            if charts.hook_events(first) and charts.goes_on_success(first):
                notes[marks.PRECIOUS] = "false"  # the chart asks for its delete
            for each in (first, second):
                each["metadata"]["annotations"] = (
                    each["metadata"].get("annotations") or {}
                ) | notes
            child = self._members.get(label) or self._scope.child(key)
            is_current = child is not None and charts.note(child, charts.RUN) == run
            objects.append(randoms.Rendered(first, second, child, is_current))
        randoms.keep_live(objects)

        wanted = [each.first for each in objects]
        self._scope.shared.update((each["kind"], each["metadata"]["name"]) for each in found.crds)
        self._leave_untouched(found, wanted, is_upgrade=is_upgrade)
        return [*found.crds, *wanted]

    def _is_past_install(self, child: Manifest) -> bool:
        """Hooks don't count, so that an install whose hook has failed can be mended."""
        is_installed = charts.note(child, charts.RUN) == f"install {self._digest}"
        return not (is_installed or charts.hook_events(child))

    def _leave_untouched(self, found: Output, wanted: list[Manifest], *, is_upgrade: bool) -> None:
        """Two sorts of object stay though they are not rendered now.

        helm never prunes a hook's object, which may be a password made at the install. And an
        object that is rendered only while a lookup fails to find it would come and go for ever.
        """
        rendered = {charts.note(each, charts.OBJECT) for each in wanted}
        in_chart = set(map(identity_of, found.templates))
        others = [each for label, each in self._members.items() if label not in rendered]
        # One that has just been adopted is no member yet, but the chart still names it.
        named = [*in_chart, *filter(self._scope.is_own, found.lookups)]
        others += filter(None, map(self._scope.child, named))
        identities = set(map(identity_of, wanted))
        others = [each for each in others if identity_of(each) not in identities]
        hooks = {
            identity_of(each)
            for each in others
            if charts.stays_as_hook(each, is_in_chart=identity_of(each) in in_chart)
        }
        self._scope.untouched |= hooks
        if sought := set(map(identity_of, others)).intersection(found.lookups) - hooks:
            without = _output(self._inputs, self._apis, self._scope, sought, is_upgrade=is_upgrade)
            self._scope.untouched |= sought.intersection(map(identity_of, without.templates))


def _output(
    inputs: Inputs,
    apis: Apis,
    scope: ChartScope | None,
    hidden: Collection[ObjectKey] = (),
    *,
    is_upgrade: bool,
) -> Output:
    def find(key: ObjectKey) -> list[Manifest]:
        return [e for e in scope.find(key) if identity_of(e) not in hidden] if scope else []

    found = command.output(inputs, apis, find, is_upgrade=is_upgrade)
    if [each.get("kind") for each in found.templates] != [each.get("kind") for each in found.again]:
        raise Fail("the chart renders other objects each time")
    for each in (*found.crds, *found.templates, *found.again):
        _complete(each, inputs.namespace, apis)
    return found


def _complete(manifest: Manifest, namespace: str, apis: Apis) -> None:
    """As the API server would store it, so that it can be compared with the live object."""
    metadata, kind = manifest.get("metadata"), manifest.get("kind")
    if not (isinstance(metadata, dict) and isinstance(metadata.get("name"), str)):
        raise Fail(
            f"the chart has a {kind} with no name; generateName would make one on each retry"
        )
    if not all(isinstance(manifest.get(key), str) for key in ("apiVersion", "kind")):
        raise Fail(f"the chart's {metadata['name']} needs an apiVersion and a kind")
    if not apis.kinds.get(manifest["apiVersion"], {}).get(manifest["kind"], True):
        metadata.pop("namespace", None)
    elif namespace and not metadata.get("namespace"):
        metadata["namespace"] = namespace
    if kind == "Secret" and isinstance(strings := manifest.get("stringData"), dict):
        for key in [key for key, value in strings.items() if isinstance(value, str)]:
            encoded = base64.b64encode(strings.pop(key).encode()).decode()
            manifest["data"] = (manifest.get("data") or {}) | {key: encoded}


def _runs(manifest: Manifest, action: str) -> bool:
    events = charts.hook_events(manifest)
    return not events or not events.isdisjoint((f"pre-{action}", f"post-{action}"))
