"""Towline's part of a parent's status: its schema, its columns, and how it shares the rest."""

from towline.authoring.markers import Immutable, Marker
from towline.authoring.model import DefinitionError
from towline.authoring.resource import Condition
from towline.generate.schemas.node import (
    LIST_MAP_KEYS,
    LIST_TYPE,
    PRESERVE_UNKNOWN,
    VALIDATIONS,
    Node,
    Schema,
)
from towline.generate.schemas.rules import has, is_removal_rule, reads_old_self
from towline.protocol import marks

_RESOURCE_FIELDS = ("slot", "apiVersion", "kind", "namespace", "name", "state", "message")


def check_status(root: Node, *, towline_status: bool) -> None:
    """Refuse a status that cannot be decoded on a new object, or that clashes with Towline's."""
    status = next((child for child in root.children if child.name == "status"), None)
    if status is None:
        return
    if not status.shape.is_model or "status" in root.schema.get("required", ()):
        raise status.error(
            "the status must be a Model, and a new object has none",
            "write `status: MyStatus | None = None`",
        )
    if not towline_status:
        return
    if status.marker(Immutable):
        raise status.error("Towline has to write the status", "put Immutable on its fields")
    for field in status.children:
        if field.name in ("observedGeneration", "resources", marks.HISTORY):
            raise field.error(f"Towline writes status.{field.name}", "rename the field")
        if field.name == "conditions":
            _check_conditions(field)


def add_towline_status(version: Schema) -> None:
    """Add the subresource, schema and columns to one version of a CRD, in place."""
    version.setdefault("subresources", {})["status"] = {}
    anything = {"type": "object", PRESERVE_UNKNOWN: True}
    root = version.setdefault("schema", {}).setdefault("openAPIV3Schema", anything)
    status = root.setdefault("properties", {}).setdefault("status", {})
    status["type"] = "object"
    if status.pop("additionalProperties", None):  # it cannot stand beside `properties`
        status[PRESERVE_UNKNOWN] = True
    _allow_towlines_fields_alone(status)
    properties = status.setdefault("properties", {})
    description = properties.get("conditions", {}).get("description")
    properties.update(_properties(description))

    own = version.get("additionalPrinterColumns", [])
    taken = {column["name"].lower() for column in own}
    before = [_condition_column(name) for name in ("Ready", "Synced") if name.lower() not in taken]
    age = {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}
    version["additionalPrinterColumns"] = before + own + ([] if "age" in taken else [age])


def add_completed_steps(definition: Schema) -> None:
    """Make room in a CRD, in place, for the results of steps that run once for each key."""
    for version in definition["spec"]["versions"]:
        status = version["schema"]["openAPIV3Schema"]["properties"]["status"]
        if "completedSteps" in status["properties"]:
            raise DefinitionError(
                f"{definition['spec']['names']['kind']}: with once_per=, Towline writes "
                "status.completedSteps; rename the field"
            )
        fields = {name: {"type": "string"} for name in ("key", "result", "step")}
        steps = {
            "description": "The steps that have succeeded, each for one key, with its result.",
            "items": {"properties": fields, "type": "object"},
            "type": "array",
            LIST_TYPE: "atomic",
        }
        status["properties"] = dict(
            sorted((status["properties"] | {"completedSteps": steps}).items())
        )


def _check_conditions(field: Node) -> None:
    if field.json_type != "array" or field.children[0].shape.base is not Condition:
        raise field.error(
            "Towline writes status.conditions too", "declare it as list[Condition], or rename it"
        )
    # Towline's schema takes the place of this one, so whatever more it says would be lost.
    beyond = field.schema.keys() - {"type", "items", "default", "description", "nullable"}
    if field.schema.get(LIST_MAP_KEYS) == ["type"]:
        beyond -= {LIST_TYPE, LIST_MAP_KEYS}
    if beyond or field.children[0].markers(Marker):
        raise field.error("Towline sets the schema of status.conditions", "remove its markers")


def _allow_towlines_fields_alone(status: Schema) -> None:
    """Towline must be able to report a failure before the author's status has any value."""
    required = status.pop("required", [])
    for rule in status.get(VALIDATIONS, []) if required else []:
        if is_removal_rule(rule["rule"]):  # it reads no value, and must see the absence
            continue
        variables = ["self"]
        if reads_old_self(rule["rule"]) and not rule.get("optionalOldSelf"):
            variables.append("oldSelf")
        complete = " && ".join(has(variable, name) for variable in variables for name in required)
        rule["rule"] = f"!({complete}) || ({rule['rule']})"


def _condition_column(name: str) -> Schema:
    path = f'.status.conditions[?(@.type=="{name}")].status'
    return {"name": name, "type": "string", "jsonPath": path}


def _properties(conditions_description: str | None) -> Schema:
    return {
        "observedGeneration": {
            "description": "The generation that this status describes.",
            "type": "integer",
            "format": "int64",
        },
        "conditions": {
            "description": conditions_description
            or "Synced: every child is as rendered. Ready: every child is ready.",
            "type": "array",
            LIST_TYPE: "map",
            LIST_MAP_KEYS: ["type"],
            "items": {
                "type": "object",
                "required": ["status", "type"],
                "properties": {
                    "type": {"type": "string"},
                    "status": {"type": "string", "enum": ["False", "True", "Unknown"]},
                    "reason": {"type": "string"},
                    "message": {"type": "string"},
                    "lastTransitionTime": {"type": "string", "format": "date-time"},
                    "observedGeneration": {"type": "integer", "format": "int64"},
                },
            },
        },
        marks.HISTORY: {
            "description": "What Towline last reconciled, to tell what an edit asks for.",
            "type": "string",
        },
        "resources": {
            "description": "The children and their states, in slot order.",
            "type": "array",
            LIST_TYPE: "atomic",
            "items": {
                "type": "object",
                "properties": {name: {"type": "string"} for name in _RESOURCE_FIELDS},
            },
        },
    }
