"""Other libraries' models, known by their shape so that none of those libraries is imported.

lightkube's are msgspec Structs, as Towline's own are, and need nothing here to be encoded.
"""

from typing import Any


def lightkube_kind(cls: object) -> tuple[str, str] | None:
    """The apiVersion and kind of a lightkube resource class."""
    info = getattr(cls, "_api_info", None) if isinstance(cls, type) else None
    if info is None or info.parent is not None:  # a subresource, such as Deployment.Scale
        return None
    return info.resource.api_version, info.resource.kind


def is_pydantic(cls: type) -> bool:
    return hasattr(cls, "__pydantic_serializer__") and hasattr(cls, "model_dump")


def fields_of(value: Any) -> Any:
    """A pydantic or official-client model under the cluster's names. None for anything else."""
    cls = type(value)
    if is_pydantic(cls):
        options = {"by_alias": True, "exclude_none": True}
        return _unmasked(value.model_dump(mode="json", **options), value.model_dump(**options))
    if hasattr(cls, "attribute_map") and hasattr(cls, "openapi_types"):
        fields = ((key, getattr(value, name)) for name, key in value.attribute_map.items())
        return {key: item for key, item in fields if item is not None}
    return None


def _unmasked(as_json: Any, as_python: Any) -> Any:
    """In JSON, pydantic writes asterisks for a SecretStr. A Secret made of those would be wrong."""
    if hasattr(as_python, "get_secret_value"):
        return as_python.get_secret_value()
    if isinstance(as_json, dict) and isinstance(as_python, dict):
        return {key: _unmasked(item, as_python.get(key)) for key, item in as_json.items()}
    if isinstance(as_json, list) and isinstance(as_python, list | tuple):
        return list(map(_unmasked, as_json, as_python))
    return as_json
