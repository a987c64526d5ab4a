"""RunFunction's messages, in protobuf's JSON form, which is also what a Go template is given.

So only a function that is called over gRPC needs Crossplane's SDK. An enum's value that the SDK
does not know arrives as a number.
"""

from abc import ABC, abstractmethod

import msgspec

from towline.crossplane.decode import Json
from towline.crossplane.discovery.literals import Mentions

READY = {True: "READY_TRUE", False: "READY_FALSE", None: "READY_UNSPECIFIED"}
FATAL, WARNING, NORMAL = "SEVERITY_FATAL", "SEVERITY_WARNING", "SEVERITY_NORMAL"
COMPOSITE, AND_CLAIM = "TARGET_COMPOSITE", "TARGET_COMPOSITE_AND_CLAIM"
STATUS = {name: f"STATUS_CONDITION_{name.upper()}" for name in ("True", "False", "Unknown")}

_CAPABILITIES = "CAPABILITIES REQUIRED_RESOURCES CREDENTIALS CONDITIONS REQUIRED_SCHEMAS"
CAPABILITIES = [f"CAPABILITY_{name}" for name in _CAPABILITIES.split()]


class Message(msgspec.Struct, rename="camel", omit_defaults=True):
    pass


class Resource(Message):
    resource: Json | None = None
    connection_details: dict[str, str] = {}
    """In base64, as all bytes are here."""
    ready: str | int = READY[None]


class State(Message):
    composite: Resource | None = None
    resources: dict[str, Resource] = {}


class Resources(Message):
    items: list[Resource] = []


class CredentialData(Message):
    data: dict[str, str] = {}


class Credentials(Message):
    credential_data: CredentialData


class Schema(Message):
    openapi_v3: Json | None = None


class RequestMeta(Message):
    tag: str = ""
    capabilities: list[str] = []


class Request(Message):
    meta: RequestMeta
    observed: State
    desired: State
    context: Json
    input: Json | None = None
    credentials: dict[str, Credentials] = {}
    required_resources: dict[str, Resources] = {}
    extra_resources: dict[str, Resources] = {}
    required_schemas: dict[str, Schema] = {}


class MatchLabels(Message):
    labels: dict[str, str] = {}


class ResourceSelector(Message):
    api_version: str = ""
    kind: str = ""
    match_name: str | None = None
    """If it is given, even empty, it picks one object at most."""
    match_labels: MatchLabels | None = None
    namespace: str = ""


def selector(
    api_version: str, kind: str, name: str | None, labels: dict[str, str], namespace: str
) -> ResourceSelector:
    """By name, unless there is none, or it is empty and there are labels."""
    if name is None or (labels and not name):
        return ResourceSelector(api_version, kind, None, MatchLabels(labels), namespace)
    return ResourceSelector(api_version, kind, name, None, namespace)


class SchemaSelector(Message):
    api_version: str = ""
    kind: str = ""


class Requirements(Message):
    resources: dict[str, ResourceSelector] = {}
    extra_resources: dict[str, ResourceSelector] = {}
    schemas: dict[str, SchemaSelector] = {}


class Result(Message):
    severity: str | int = ""
    message: str = ""
    reason: str = ""
    target: str | int = COMPOSITE


class Condition(Message):
    type: str = ""
    status: str | int = ""
    reason: str = ""
    message: str = ""
    target: str | int = COMPOSITE


class ResponseMeta(Message):
    tag: str = ""
    ttl: str = "0s"


class Response(Message):
    meta: ResponseMeta = msgspec.field(default_factory=ResponseMeta)
    desired: State | None = None
    context: Json = {}
    results: list[Result] = []
    conditions: list[Condition] = []
    requirements: Requirements = msgspec.field(default_factory=Requirements)


class Function(ABC):
    blocks = False
    """Whether a call waits on something other than this machine."""
    mentions = Mentions()
    """What its source spells out, if Towline has that."""
    problem = ""
    """Why it can't be called just now. It is known only between `start` and `stop`."""

    @abstractmethod
    def run(self, request: Request, seconds: float) -> Response:
        """Raises Fail if the same request would fail again, and Explained if it might not."""

    def start(self) -> None:  # noqa: B027
        """It may be run without this."""

    def stop(self) -> None:  # noqa: B027
        """It may be run again afterwards."""
