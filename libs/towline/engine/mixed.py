"""A slot of several kinds, in which each manifest names its own."""

from collections.abc import Iterable, Sequence
from typing import Any

from towline.authoring.observed import Manifest, Observed
from towline.engine.errors import Explained
from towline.engine.manifest import plain
from towline.protocol.controller import KindRef


def checked(returned: Iterable[Any], kinds: Sequence[KindRef]) -> list[Manifest]:
    declared = {(each.api_version, each.kind) for each in kinds}
    manifests, missing = [], dict[str, None]()
    for each in map(plain, returned):
        if not isinstance(each, dict):
            raise Explained(f"a manifest is a dict, not {type(each).__name__}")
        api_version, kind = each.get("apiVersion"), each.get("kind")
        if not (isinstance(api_version, str) and isinstance(kind, str)):
            raise Explained("each of its manifests needs an apiVersion and a kind")
        if (api_version, kind) not in declared:
            missing[f'("{api_version}", "{kind}")'] = None
        manifests.append(each)
    if missing:
        raise Explained(
            f"it renders kinds that it does not list; add {', '.join(missing)} to kinds="
        )
    return manifests


def defined_kinds(manifests: Iterable[Manifest]) -> dict[str, bool]:
    """By key, whether each kind that a CRD among them defines is cluster-scoped."""
    defined = {}
    for each in manifests:
        if each["kind"] == "CustomResourceDefinition":
            at = Observed(each).at
            key = f"{at('spec', 'names', 'kind', default='')}.{at('spec', 'group', default='')}"
            defined[key] = at("spec", "scope", default="") == "Cluster"
    return defined
