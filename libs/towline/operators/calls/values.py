"""A result that outlives its reconcile, and so is kept as JSON and read back by its annotation."""

import json
from typing import Any

import msgspec

from towline.authoring import foreign
from towline.authoring.model import decode_scalar, to_cluster
from towline.authoring.observed import Observed
from towline.authoring.scalars import Quantity
from towline.engine.errors import Explained
from towline.operators.nodes import Node
from towline.protocol.names import canonical


def encode(node: Node, result: Any, limit: int) -> bytes:
    try:
        encoded = canonical(to_cluster(result))
    except (TypeError, RecursionError) as error:
        raise Explained(f"its result is kept as JSON, which cannot hold it: {error}") from None
    if len(encoded) > limit:
        raise Explained(f"its result is {len(encoded):,} bytes as JSON; the limit is {limit:,}")
    decode(node, encoded)
    return encoded


def decode(node: Node, encoded: bytes | str) -> Any:
    try:
        return decode_as(node.returns, encoded)
    except msgspec.DecodeError as error:
        raise Explained(f"its result does not fit its return annotation: {error}") from None


def decode_as(annotation: Any, encoded: bytes | str) -> Any:
    return msgspec.json.decode(encoded, type=annotation, dec_hook=_decode_other)


def why_unfit(annotation: Any) -> str:
    """Why no value of that type could be read back from JSON, or ""."""
    try:
        pending: list[Any] = [msgspec.inspect.type_info(annotation)]
    except (TypeError, NameError) as error:
        return str(error)
    seen = set()
    while pending:
        each = pending.pop()
        if isinstance(each, msgspec.inspect.CustomType) and not _is_readable(each.cls):
            return f"{each.cls.__name__} is no Model, dataclass, list, dict or scalar"
        if isinstance(each, tuple):
            pending += each
        elif isinstance(each, msgspec.Struct) and id(each) not in seen:
            seen.add(id(each))
            pending += msgspec.structs.astuple(each)
    return ""


def _is_readable(cls: type) -> bool:
    return cls in (Quantity, Observed, object) or foreign.is_pydantic(cls)


def _decode_other(cls: Any, value: Any) -> Any:
    if foreign.is_pydantic(cls):
        return cls.model_validate_json(json.dumps(value))
    if cls is Observed:
        return Observed(value)
    return value if cls is object else decode_scalar(cls, value)
