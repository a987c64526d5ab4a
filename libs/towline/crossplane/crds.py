"""The CRDs of an XRD: its own schema, with Crossplane's machinery fields and Towline's status."""

import copy
from typing import Any

import msgspec

from towline.crossplane.controllers.parents import CLAIM_CONDITIONS, CLAIM_EVENTS
from towline.crossplane.decode import Json
from towline.crossplane.definition import Definition, Names, Version
from towline.engine.fieldpath import get
from towline.generate.crd import with_towline_status, without_empty

_PRESERVE = "x-kubernetes-preserve-unknown-fields"
_STRING = {"type": "string"}
_EVENT = {"type": "object", "properties": dict.fromkeys(("type", "reason", "message"), _STRING)}
_FOR_CLAIM = {
    CLAIM_CONDITIONS: {"type": "array", "items": _STRING},
    CLAIM_EVENTS: {"type": "array", "items": _EVENT},
}


def crds(definition: Definition) -> list[Json]:
    """The composite's, then the claim's if there is one."""
    spec = definition.spec
    made = [_crd(definition, spec.names, claim=False)]
    return made + ([_crd(definition, spec.claim_names, claim=True)] if spec.claim_names else [])


def composite_schema(definition: Definition) -> Json:
    return _schema(definition.version, _machinery(definition, claim=False), {})


def pruned(value: Any, schema: Json) -> Any:
    """What the API server would store. It drops an unknown field in an update, as Crossplane's
    patches expect, but refuses a whole apply for one."""
    if isinstance(value, list) and isinstance(items := schema.get("items"), dict):
        # Patches fill an array in any order. What comes after a gap shows once the gap is filled.
        end = value.index(None) if None in value and not items.get("nullable") else None
        return [pruned(item, items) for item in value[:end]]
    if not isinstance(value, dict) or (
        schema.get("type") != "object" and not schema.get(_PRESERVE)
    ):
        return value
    known, others = schema.get("properties") or {}, schema.get("additionalProperties")
    kept = {}
    for key, item in value.items():
        if isinstance(inner := known.get(key, others), dict):
            kept[key] = pruned(item, inner)
        elif others or schema.get(_PRESERVE) or schema.get("x-kubernetes-embedded-resource"):
            kept[key] = item
    return kept


def _crd(definition: Definition, names: Names, *, claim: bool) -> Json:
    spec, machinery = definition.spec, _machinery(definition, claim=claim)
    categories = dict.fromkeys([*names.categories, "claim" if claim else "composite"])
    given = msgspec.to_builtins(spec.metadata) or {}
    under = ".spec" if definition.legacy else ".spec.crossplane"
    column = {"name": "Composition", "jsonPath": f"{under}.compositionRef.name"}
    if claim:
        column = {"name": "Connection-Secret", "jsonPath": ".spec.writeConnectionSecretToRef.name"}
    for_claim = _FOR_CLAIM if spec.claim_names and not claim else {}
    versions = [_version(each, machinery, for_claim, column | _STRING) for each in spec.versions]
    crd: Json = {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{names.plural}.{spec.group}", **without_empty(given)},
        "spec": {
            "group": spec.group,
            "names": msgspec.to_builtins(names) | {"categories": list(categories)},
            "scope": "Namespaced" if claim or definition.namespaced else "Cluster",
            "versions": versions,
            **without_empty({"conversion": spec.conversion}),
        },
    }
    return with_towline_status(crd)


def _version(version: Version, machinery: Json, for_claim: Json, column: Json) -> Json:
    own = version.additional_printer_columns
    taken = any(each["name"].lower() == column["name"].lower() for each in own)
    optional = {
        "deprecated": version.deprecated,
        "deprecationWarning": version.deprecation_warning,
        "subresources": version.subresources,
    }
    return {
        "name": version.name,
        "served": version.served,
        "storage": version.referenceable,
        "schema": {"openAPIV3Schema": _schema(version, machinery, for_claim)},
        "additionalPrinterColumns": own if taken else [*own, column],
        **without_empty(optional),
    }


def _schema(version: Version, machinery: Json, for_claim: Json) -> Json:
    root = copy.deepcopy(version.root)
    spec, status = (get(root, ("properties", name), {}) for name in ("spec", "status"))
    for section in (spec, status):
        if section.pop("additionalProperties", None):  # it cannot stand beside `properties`
            section[_PRESERVE] = True
        section.update(type="object", properties=section.get("properties") or {})
    spec["properties"] = spec["properties"] | machinery
    status["properties"] = status["properties"] | for_claim
    # The name becomes the value of a label.
    name = {"maxLength": 63} | get(root, "properties.metadata.properties.name", {}) | _STRING
    properties = {
        "apiVersion": _STRING,
        "kind": _STRING,
        "metadata": _object(name=name),
        "spec": spec,
        "status": status,
    }
    kept = {key: root.get(key) for key in ("description", "x-kubernetes-validations")}
    return without_empty(kept) | _object("spec", **properties)


def _machinery(definition: Definition, *, claim: bool) -> Json:
    labels = _object("matchLabels", matchLabels={"type": "object", "additionalProperties": _STRING})
    selection = {
        "compositionRef": _strings("name"),
        "compositionSelector": labels,
        "compositionRevisionRef": _strings("name"),
        "compositionRevisionSelector": labels,
        "compositionUpdatePolicy": _STRING | {"enum": ["Automatic", "Manual"]},
    }
    store = {"publishConnectionDetailsTo": {"type": "object", _PRESERVE: True}}
    if claim:
        policy = {"enum": ["Background", "Foreground"]}
        policy_default = {"default": definition.spec.default_composite_delete_policy}
        return {
            **selection,
            **store,
            "compositeDeletePolicy": _STRING | policy | policy_default,
            "resourceRef": _strings("apiVersion", "kind", "name"),
            "writeConnectionSecretToRef": _strings("name"),
        }
    reference = _strings("apiVersion", "kind", optional=("name", "namespace"))
    selection["resourceRefs"] = {
        "type": "array",
        "items": reference,
        "x-kubernetes-list-type": "atomic",
    }
    if definition.legacy:
        return {
            **selection,
            **store,
            "environmentConfigRefs": selection["resourceRefs"],
            "claimRef": _strings("apiVersion", "kind", "namespace", "name"),
            "writeConnectionSecretToRef": _strings("name", "namespace"),
        }
    own = get(definition.version.root, "properties.spec.properties.writeConnectionSecretToRef")
    return {
        "crossplane": _object(**selection),
        "writeConnectionSecretToRef": own or _strings("name", optional=("namespace",)),
    }


def _object(*required: str, **properties: Any) -> Json:
    return {
        "type": "object",
        "properties": properties,
        **without_empty({"required": list(required)}),
    }


def _strings(*required: str, optional: tuple[str, ...] = ()) -> Json:
    return _object(*required, **dict.fromkeys((*required, *optional), _STRING))
