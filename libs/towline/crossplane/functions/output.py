"""From the documents that a Go template or a KCL program gives, to a function's answer.

Besides children, both may give the composite's status and special documents, which are nearly the
same in the two.
"""

import base64
from typing import Any, Literal, TypeVar

import msgspec

from towline.authoring.signals import Fail
from towline.crossplane.builtin.merge import overlay
from towline.crossplane.decode import Json
from towline.crossplane.functions import messages
from towline.crossplane.functions.messages import Message, Request, Resource, Response, State
from towline.engine.fieldpath import get

T = TypeVar("T")

Target = Literal["Composite", "CompositeAndClaim"]
TARGETS = {"Composite": messages.COMPOSITE, "CompositeAndClaim": messages.AND_CLAIM}

_READY = {"True": True, "False": False, "Unspecified": None}
_RESERVED = ("Ready", "Synced", "Healthy")


class Condition(Message):
    type: str
    status: str
    reason: str = ""
    message: str = ""
    target: Target = "Composite"


class _Requirement(Message):
    api_version: str
    kind: str
    match_name: str | None = None
    match_labels: dict[str, str] | None = None
    namespace: str = ""


def field(document: Json, name: str, cls: type[T]) -> T:
    """A field of a special document. If it is absent it is empty."""
    try:
        given = document.get(name)
        return cls() if given is None else msgspec.convert(_without_nulls(given), cls)
    except msgspec.ValidationError as error:
        raise Fail(f"{document['kind']}: {name}: {str(error).replace('`', '')}") from None


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value] if isinstance(value, list) else value


class Output:
    def __init__(self, request: Request, prefix: str, ttl: str) -> None:
        """`prefix` is that of the function's annotations."""
        self._prefix = prefix
        self._observed = (request.observed.composite or Resource()).resource or {}
        # The request is sent again if there are requirements, so it must stay as it is.
        self.state = msgspec.json.decode(msgspec.json.encode(request.desired), type=State)
        self.composite = self.state.composite = self.state.composite or Resource()
        self.response = Response(messages.ResponseMeta(ttl=ttl), self.state, request.context)

    @property
    def body(self) -> Json:
        """Of the desired composite."""
        if self.composite.resource is None:
            self.composite.resource = {key: self._observed[key] for key in ("apiVersion", "kind")}
        return self.composite.resource

    def is_composite(self, document: Json) -> bool:
        return all(document.get(key) == self._observed[key] for key in ("apiVersion", "kind"))

    def take_name(self, document: Json) -> str | None:
        name = self._take(document, "composition-resource-name")
        if not isinstance(name, str | None):
            raise Fail(f"the annotation {self._prefix}/composition-resource-name needs quotes")
        return name

    def take_readiness(self, document: Json, resource: Resource) -> None:
        if (given := self._take(document, "ready")) is None:
            return
        if not isinstance(given, str) or given not in _READY:
            raise Fail(f'the annotation {self._prefix}/ready is "True", "False" or "Unspecified"')
        resource.ready = messages.READY[_READY[given]]

    def add_child(self, name: str, document: Json) -> None:
        resource = self.state.resources[name] = Resource(document)
        self.take_readiness(document, resource)

    def add_status(self, document: Json) -> None:
        if not isinstance(status := get(document, "status", {}), dict):
            raise Fail("the composite's status must be an object")
        self.body["status"] = overlay(self.body.get("status") or {}, status)
        self.take_readiness(document, self.composite)

    def add_connection_details(self, document: Json) -> None:
        for key, value in field(document, "data", dict[str, str]).items():
            try:
                decoded = base64.b64decode("".join(value.split()), validate=True)
            except ValueError:
                raise Fail(f'the connection detail "{key}" is not base64') from None
            self.composite.connection_details[key] = base64.b64encode(decoded).decode()

    def add_context(self, document: Json) -> None:
        if not isinstance(data := get(document, "data", {}), dict):
            raise Fail("Context: data must be an object")
        self.response.context = overlay(self.response.context, data)

    def add_requirements(self, document: Json) -> None:
        selectors = self.response.requirements.resources
        for name, each in field(document, "requirements", dict[str, _Requirement]).items():
            if name in selectors:
                raise Fail(f'the requirement "{name}" is given twice')
            if "matchName" in document["requirements"][name]:
                each.match_name = each.match_name or ""  # a template writes "" as null
            elif each.match_labels is None and each.kind == "Secret":
                # KCL leaves out a key whose value is Undefined.
                raise Fail(f'the requirement "{name}" needs matchName or matchLabels')
            selectors[name] = messages.selector(
                each.api_version,
                each.kind,
                each.match_name,
                each.match_labels or {},
                each.namespace,
            )

    def add_condition(self, given: Condition) -> None:
        if given.type in _RESERVED:
            raise Fail(f"the condition {given.type} is reserved; use another type")
        status = messages.STATUS.get(given.status, messages.STATUS["Unknown"])
        self.response.conditions.append(
            messages.Condition(
                given.type, status, given.reason, given.message, TARGETS[given.target]
            )
        )

    def _take(self, document: Json, name: str) -> Any:
        notes = get(document, "metadata.annotations")
        return notes.pop(f"{self._prefix}/{name}", None) if isinstance(notes, dict) else None
