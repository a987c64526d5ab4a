"""One hook's verdict on one request. The renderer and the test kit both get it here."""

import asyncio
import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec

from towline.authoring.model import to_cluster
from towline.authoring.observed import Observed
from towline.authoring.request import Request
from towline.authoring.resource import decode_resource
from towline.authoring.signals import Fail
from towline.engine.errors import Explained
from towline.k8s.keys import key_of, kind_key
from towline.k8s.secrets import Scrubber, secret_values
from towline.operators.hooks import AdmissionHook
from towline.operators.webhooks import Webhooks, short
from towline.webhooks.conversion import convert
from towline.webhooks.origins import Origins
from towline.webhooks.patch import rebase

Json = dict[str, Any]


@dataclass
class Review:
    """`new` is None for a DELETE, and `old` for a CREATE. A mutating hook replaces `new`."""

    request: Request
    new: Json | None
    old: Json | None
    objects: list[Json] = field(init=False)

    def __post_init__(self) -> None:
        self.objects = [each for each in (self.new, self.old) if each is not None]

    @property
    def key(self) -> str:
        return key_of(self.objects[0])

    def scrubber(self) -> Scrubber:
        secrets = self.objects if self.key == "Secret" else ()
        return Scrubber(value for each in secrets for value in secret_values(each))

    def concerns(self, hook: AdmissionHook) -> bool:
        request, present = self.request, (self.new, self.old)
        labels = [_labels(each) for each in present if each is not None]
        home = request.name if self.key == "Namespace" else request.namespace
        return hook.kind.key == self.key and hook.matches(request.operation, home, labels)


def chosen(
    webhooks: Webhooks, role: str, path: Sequence[str], review: Review
) -> list[AdmissionHook]:
    """The hooks that a request is for. `path` names one, and then the kind's other hooks.

    During a release, a renderer gets requests that the other release's configuration sends. For a
    name that it lacks, it runs those of its hooks that the configuration lacks. So a renamed hook
    still runs, once, and a new one is passed over until its renderer is there.
    """
    return [hook for hook in addressed(webhooks, role, path, review.key) if review.concerns(hook)]


def addressed(webhooks: Webhooks, role: str, path: Sequence[str], key: str) -> list[AdmissionHook]:
    """As `chosen`, before the object's labels are known."""
    ours = [hook for hook in webhooks.admission if hook.role == role and hook.kind.key == key]
    named = [hook for hook in ours if short(hook.name) == path[0]]
    return named or [hook for hook in ours if short(hook.name) not in path]


def run(webhooks: Webhooks, hook: AdmissionHook, review: Review) -> Json | None:
    """The object as the hook leaves it. Raises Fail for a denial; anything else is an error."""
    request = review.request
    data = review.new if review.new is not None else review.old
    assert data is not None
    version = data["apiVersion"]
    data = _as_declared(webhooks, hook, data)
    try:
        given = _view(hook, data)
    except msgspec.ValidationError as error:
        raise Explained(f"it is not a valid {hook.kind.kind}: {error}") from None

    inputs: dict[str, Any] = {}
    for name, source in hook.inputs.items():
        if source == "request" or review.old is None:
            inputs[name] = request if source == "request" else None
            continue
        try:
            inputs[name] = _view(hook, _as_declared(webhooks, hook, review.old))
        except msgspec.ValidationError:
            if "CREATE" not in hook.operations:
                return _pass_over(hook, review)
            _pass_over(hook, review)
            inputs[name] = None

    before = to_cluster(given) if hook.role == "mutate" and not isinstance(given, dict) else data
    origins = Origins(given, before, data) if hook.role == "mutate" else Origins()
    returned = hook.function(given, **inputs)
    if inspect.iscoroutine(returned):
        returned = asyncio.run(returned)
    if hook.role == "validate":
        if returned is not None:
            raise Explained("it returned a value; to deny, raise Fail, and to admit, return None")
        return review.new
    if returned is None and hook.may_return_none:
        return review.new
    origins.follow(returned, after := _whole(returned, before))
    changed: Json = rebase(data, before, after, origins)
    if changed is data:
        return review.new
    return in_version(webhooks, changed, version)


def failure(what: object, error: BaseException) -> str:
    """For whoever made the request. An exception's text may quote what they should not see."""
    if isinstance(error, Explained | Fail):
        return f"{what} failed: {error}"
    return f"{what} failed with {type(error).__name__}; the renderer's log has the cause"


def _pass_over(hook: AdmissionHook, review: Review) -> Json | None:
    """What was stored under an earlier schema can still be mended."""
    review.request.warn(f"{hook} could not read the stored {hook.kind.kind}, and ignored it")
    return review.new


def _as_declared(webhooks: Webhooks, hook: AdmissionHook, data: Json) -> Json:
    return in_version(webhooks, data, hook.kind.api_version)


def in_version(webhooks: Webhooks, data: Json, version: str) -> Json:
    """The API server sends the version that is declared, except during a release."""
    if data["apiVersion"] == version:
        return data
    if kind_key(version, data["kind"]) in webhooks.converted:
        return convert(webhooks, data, version)
    return data | {"apiVersion": version}


def _view(hook: AdmissionHook, data: Json) -> Any:
    if hook.model is not None:
        is_generic = issubclass(hook.model, dict)
        return hook.model(to_cluster(data)) if is_generic else msgspec.convert(data, hook.model)
    if hook.cls is None:
        return Observed(data, f"the {hook.kind.kind}")
    return decode_resource(msgspec.json.encode(data), hook.cls)


def _whole(returned: object, before: Json) -> Json:
    try:
        after = to_cluster(returned)
    except TypeError as error:
        raise Explained(f"it returned a value that JSON cannot hold: {error}") from None
    if not isinstance(after, dict):
        raise Explained(f"it must return the object, not {type(returned).__name__}")
    if any(was and was != now for was, now in zip(*map(_identity, (before, after)), strict=True)):
        raise Explained(
            "it must return the whole object, with the apiVersion, kind, namespace and name that "
            "it was given"
        )
    return after


def _identity(data: Json) -> list[object]:
    metadata = data.get("metadata")
    metadata = metadata if isinstance(metadata, dict) else {}
    return [data.get("apiVersion"), data.get("kind"), *map(metadata.get, ("namespace", "name"))]


def _labels(data: Json) -> Mapping[str, str]:
    labels: Mapping[str, str] = (data.get("metadata") or {}).get("labels") or {}
    return labels
