"""An AdmissionReview or a ConversionReview in, and its answer out, with a span and a metric."""

import base64
import contextlib
import logging
import time
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Raw

from towline.authoring.request import Operation, Request
from towline.authoring.resource import resource_info
from towline.authoring.signals import Fail
from towline.bus.connection import Connection
from towline.engine.errors import Explained, describe
from towline.k8s.keys import kind_key
from towline.operators.hooks import AdmissionHook
from towline.operators.webhooks import Webhooks
from towline.protocol.limits import shorten
from towline.protocol.nesting import decode_envelope, is_too_deep, truncate, why_too_deep
from towline.protocol.webhooks import LOOKUP_SECONDS
from towline.telemetry import metrics, scope, tracing
from towline.telemetry.tracing import Tracing
from towline.webhooks import admission, scale
from towline.webhooks.admission import Review
from towline.webhooks.conversion import convert
from towline.webhooks.patch import json_patch
from towline_services.renderer.calls import Calls
from towline_services.renderer.stored import stored_parent
from towline_services.renderer.tracebacks import TracebackLog

Json = dict[str, Any]

_log = logging.getLogger("towline.webhook")

CONVERT_SECONDS = 25
_MAX_WARNINGS = 20


class Malformed(Exception):
    """It is not a review."""


class _User(msgspec.Struct):
    username: str = ""
    groups: tuple[str, ...] = ()


class _Resource(msgspec.Struct):
    group: str = ""
    version: str = ""
    resource: str = ""


class _Admission(msgspec.Struct, rename="camel"):
    uid: Annotated[str, msgspec.Meta(max_length=128)]
    operation: Operation
    name: str = ""
    namespace: str = ""
    resource: _Resource = msgspec.field(default_factory=_Resource)
    sub_resource: str = ""
    user_info: _User = msgspec.field(default_factory=_User)
    dry_run: bool | None = None
    object: Raw = Raw(b"null")
    old_object: Raw = Raw(b"null")


class _AdmissionReview(msgspec.Struct):
    kind: Literal["AdmissionReview"]
    request: _Admission


class _Conversion(msgspec.Struct):
    uid: Annotated[str, msgspec.Meta(max_length=128)]
    version: str = msgspec.field(name="desiredAPIVersion")
    objects: list[Raw]


class _ConversionReview(msgspec.Struct):
    kind: Literal["ConversionReview"]
    request: _Conversion


class _Metadata(msgspec.Struct):
    name: str = ""
    namespace: str = ""
    labels: dict[str, str | None] | None = None


class _Head(msgspec.Struct, rename="camel"):
    api_version: str
    kind: str
    metadata: _Metadata | None = None


_admission_review = msgspec.json.Decoder(_AdmissionReview)
_conversion_review = msgspec.json.Decoder(_ConversionReview)


class Reviews:
    def __init__(self, webhooks: Webhooks, traces: Tracing, bus: Connection) -> None:
        self._bus = bus
        self._webhooks = webhooks
        self._tracing = traces
        self._calls = {hook: Calls(hook.name) for hook in webhooks.admission}
        self._converting = Calls("convert")
        self._tracebacks = TracebackLog(_log)

    async def admit(
        self, role: str, path: Sequence[str], body: bytes, headers: Mapping[str, str]
    ) -> bytes:
        with _decoding():
            asked = decode_envelope(_admission_review.decode, body).request
            objects = [bytes(asked.object), bytes(asked.old_object)]
            too_deep = any(map(is_too_deep, objects))
            new, old = (_object(truncate(each) if too_deep else each) for each in objects)
        if (new is None) != (asked.operation == "DELETE") or (new is None and old is None):
            raise Malformed("its objects do not fit its operation")
        request = Request(
            operation=asked.operation,
            user=asked.user_info.username,
            groups=asked.user_info.groups,
            dry_run=bool(asked.dry_run),
            namespace=asked.namespace,
            # The request of a deletecollection has no name.
            name=asked.name or ((old or {}).get("metadata") or {}).get("name", ""),
        )
        if asked.sub_resource == "scale" and new and old:
            response = await self._admit_scale(
                role, path, asked, Review(request, new, old), headers
            )
        else:
            response = await self._admit(role, path, Review(request, new, old), headers, too_deep)
        return _reply("admission.k8s.io/v1", "AdmissionReview", {"uid": asked.uid} | response)

    async def _admit_scale(
        self,
        role: str,
        path: Sequence[str],
        asked: _Admission,
        scaling: Review,
        headers: Mapping[str, str],
    ) -> Json:
        webhooks, where, (new, old) = self._webhooks, asked.resource, scaling.objects
        infos = (resource_info(cls) for cls in webhooks.classes)
        info = next(
            (i for i in infos if (i.group, i.plural) == (where.group, where.resource)), None
        )
        key = kind_key(info.api_version, info.kind) if info else ""
        hooks = [
            h for h in admission.addressed(webhooks, role, path, key) if "UPDATE" in h.operations
        ]
        if not hooks or (cls := webhooks.stored_class(hooks[0])) is None:
            return {"allowed": True}
        version = f"{where.group}/{where.version}"
        try:
            if (keys := scale.replicas_paths(cls).get(version)) is None:
                raise Explained(f"this renderer can't scale {version}")
            controllers = [p.name for p in webhooks.programs if p.spec.parent.key == key]
            found = await stored_parent(self._bus, controllers, old["metadata"])
            job = partial(admission.in_version, webhooks, found, version)
            stored, error = await self._converting.call(job, LOOKUP_SECONDS)
            if stored is None:
                raise Explained(admission.failure("converting it", error or Exception()))
            before, edited = (
                scale.with_replicas(stored, keys, scale.replicas_of(e)) for e in (old, new)
            )
            review = Review(scaling.request, edited, before)
            too_deep = is_too_deep(msgspec.json.encode(stored))
            response = await self._admit(role, path, review, headers, too_deep)
            if "patch" not in response:
                return response
            if (replicas := scale.only_replicas(edited, review.new or {}, keys)) is None:
                raise Explained("it would change more than the replicas")
            return response | _patch(new, new | {"spec": {"replicas": replicas}})
        except Explained as error:
            why = f"{hooks[0]} can't judge this scale: {error}"
            if any(hook.denies_on_error for hook in hooks):
                status = {"code": 403, "message": _text(f"{why}; edit the object instead")}
                return {"allowed": False, "status": status}
            return {"allowed": True, "warnings": [_text(f"{why}; it was admitted without it")]}

    async def _admit(
        self,
        role: str,
        path: Sequence[str],
        review: Review,
        headers: Mapping[str, str],
        too_deep: bool,
    ) -> Json:
        request, new = review.request, review.new
        scrubber = review.scrubber()

        def scrub(text: str) -> str:
            return scope.recent(scrubber(text))

        where = "/".join(filter(None, (request.namespace, request.name)))
        scope.narrow(parent=where, scrub=scrub)
        response: Json = {"allowed": True}
        for hook in admission.chosen(self._webhooks, role, path, review):
            if status := await self._judge(hook, review, headers, too_deep):
                response |= {"allowed": False, "status": status}
                break
        if response["allowed"] and review.new is not new:
            response |= _patch(new, review.new)
        if request.warnings:  # the API server drops one that has a control character
            lines = (" ".join(scrub(each).split()) for each in request.warnings[:_MAX_WARNINGS])
            response["warnings"] = [_text(each) for each in lines]
        return response

    async def _judge(
        self, hook: AdmissionHook, review: Review, headers: Mapping[str, str], too_deep: bool
    ) -> Json | None:
        """Why it is refused, if it is."""
        request, began, kind = review.request, time.perf_counter(), hook.kind.kind
        tags = {"hook": hook.name, "kind": kind, "operation": request.operation}
        tags |= {"namespace": request.namespace, "name": request.name}
        with self._tracing.request(f"{hook.role} {kind}", headers, tags) as span:
            error: BaseException | None
            if too_deep:
                error = Explained(why_too_deep(f"the {kind}"))
            else:
                job = partial(admission.run, self._webhooks, hook, review)
                result, error = await self._calls[hook].call(job, hook.timeout)
            outcome, status = "allowed", None
            if error is None:
                outcome, review.new = ("allowed" if result is review.new else "patched"), result
            elif isinstance(error, Fail):
                outcome, status = "denied", {"code": 403, "message": _text(scope.scrub(error.why))}
            else:
                outcome, why = "error", _text(scope.scrub(admission.failure(hook, error)))
                self._log_error(str(hook), error)
                tracing.fail(span, why)
                if hook.denies_on_error:
                    status = {"code": 400 if isinstance(error, Explained) else 500, "message": why}
                else:
                    request.warn(f"{why}; the request was admitted without it")
            span.set_attribute("outcome", outcome)
        metrics.WEBHOOKS.labels(hook.role, hook.name, outcome).observe(time.perf_counter() - began)
        return status

    async def convert(self, body: bytes, headers: Mapping[str, str]) -> bytes:
        with _decoding():
            asked = decode_envelope(_conversion_review.decode, body).request
        began, done = time.perf_counter(), list[Raw]()
        latest: Json = {}

        def convert_all() -> None:
            for raw in asked.objects:
                latest.clear()
                with _decoding():
                    data = _object(truncate(bytes(raw)))
                if data is None:
                    raise Malformed("one of its objects is null")
                latest.update(data)
                if is_too_deep(bytes(raw)):
                    raise Explained(why_too_deep("it"))
                converted = convert(self._webhooks, data, asked.version, for_server=True)
                done.append(Raw(msgspec.json.encode(converted)))

        tags = {"version": asked.version, "objects": len(asked.objects)}
        with self._tracing.request("convert", headers, tags) as span:
            _, error = await self._converting.call(convert_all, CONVERT_SECONDS)
            if isinstance(error, Malformed):
                raise error
            response: Json = {"uid": asked.uid}
            kind, metadata = latest.get("kind", ""), latest.get("metadata") or {}
            if error is None:
                response |= {"result": {"status": "Success"}, "convertedObjects": done}
            else:
                where = "/".join(filter(None, map(metadata.get, ("namespace", "name"))))
                what = f"converting {kind} {where} to {asked.version}"
                self._log_error(what, error)
                why = _text(scope.recent(admission.failure(what, error)))
                response["result"] = {"status": "Failure", "message": why}
                tracing.fail(span, why)
            span.set_attribute("kind", kind)
        known = any(key.partition(".")[0] == kind for key in self._webhooks.converted)
        labels = ("convert", kind if known else "", "error" if error else "converted")
        metrics.WEBHOOKS.labels(*labels).observe(time.perf_counter() - began)
        return _reply("apiextensions.k8s.io/v1", "ConversionReview", response)

    def close(self) -> None:
        for calls in (*self._calls.values(), self._converting):
            calls.close()

    def _log_error(self, what: str, error: BaseException) -> None:
        if isinstance(error, Explained | Fail):
            _log.error("%s failed: %s", what, describe(error))
        else:
            self._tracebacks.raised(what, error)


@contextlib.contextmanager
def _decoding() -> Iterator[None]:
    try:
        yield
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise Malformed(shorten(str(error), 200)) from None


def _object(raw: bytes) -> Json | None:
    data: Json | None = msgspec.json.decode(raw)
    if data is not None:
        msgspec.convert(data, _Head)
    return data


def _patch(old: Json | None, new: Json | None) -> Json:
    patch = msgspec.json.encode(list(json_patch(old, new)))
    return {"patchType": "JSONPatch", "patch": base64.b64encode(patch).decode()}


def _text(message: str) -> str:
    return shorten(message).encode(errors="replace").decode()


def _reply(api_version: str, kind: str, response: Json) -> bytes:
    return msgspec.json.encode({"apiVersion": api_version, "kind": kind, "response": response})
