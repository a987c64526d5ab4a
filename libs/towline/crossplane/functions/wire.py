"""From `messages` to the protobuf types of Crossplane's own SDK, and back."""

from typing import Any

import msgspec
from crossplane.function.proto.v1 import run_function_pb2 as proto
from google.protobuf import json_format  # type: ignore[import-untyped]

from towline.crossplane.functions.messages import Request, Response
from towline.documents.scalars import number
from towline.engine.errors import Explained

# Every number travels as a double.
_decode = msgspec.json.Decoder(Response, float_hook=lambda text: number(float(text))).decode


def to_proto(request: Request | dict[str, Any]) -> Any:
    try:
        return json_format.ParseDict(msgspec.to_builtins(request), proto.RunFunctionRequest())
    except json_format.ParseError:  # its text may quote a Secret
        raise Explained("the request can't be put in a RunFunctionRequest") from None


def from_proto(answer: Any) -> Response:
    """Raises ValueError, or protobuf's own Error, for one that makes no sense."""
    fields = json_format.MessageToDict(answer)
    return _decode(msgspec.json.encode(fields, order="deterministic"))  # its maps have no order
