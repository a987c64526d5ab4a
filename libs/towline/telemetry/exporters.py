"""Setting up the OpenTelemetry SDK. Spans leave from a thread with a bounded queue."""

import functools
import os
from collections.abc import Callable, Mapping
from importlib.metadata import entry_points
from typing import Any

from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import Event, ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter
from opentelemetry.trace import Status

from towline.protocol.errors import TowlineError
from towline.protocol.limits import MAX_MESSAGE
from towline.telemetry import scope

_OTLP = {
    "http/protobuf": "otlp_proto_http",
    "grpc": "otlp_proto_grpc",
    "http/json": "otlp_json_http",
}
_OPTIONAL = {
    "otlp_proto_grpc": "opentelemetry-exporter-otlp-proto-grpc",
    "otlp_json_http": "opentelemetry-exporter-otlp-json-http",
}


def make_provider(service: str, exporters: list[str], *, scrubbed: bool) -> TracerProvider:
    """`service` names the spans' source, unless a standard variable does."""
    named = OTELResourceDetector().detect().attributes.get("service.name")
    resource = Resource.create({"service.name": named or service, "towline.service": service})
    source = _HashedOnce(resource.attributes, resource.schema_url)
    provider = TracerProvider(resource=source, shutdown_on_exit=False)
    processor = _Scrubbing if scrubbed else BatchSpanProcessor
    for name in dict.fromkeys(map(_entry_point_name, exporters)):
        provider.add_span_processor(processor(_exporter(name)))
    return provider


def _entry_point_name(name: str) -> str:
    """The specification's two names stand for several exporters. The rest are the SDK's own."""
    if name != "otlp":
        return "zipkin_json" if name == "zipkin" else name
    for variable in ("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL"):
        if protocol := os.environ.get(variable, "").strip().lower():
            if protocol not in _OTLP:
                raise TowlineError(f'{variable} is "{protocol}"; use one of {", ".join(_OTLP)}')
            return _OTLP[protocol]
    return _OTLP["http/protobuf"]


def _exporter(name: str) -> SpanExporter:
    installed = entry_points(group="opentelemetry_traces_exporter")
    if name in _OPTIONAL and name not in installed.names:
        raise TowlineError(
            f"the exporter {name} needs `pip install {_OPTIONAL[name]}`; "
            "or send OTLP with OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf"
        )
    if name not in installed.names:
        known = ", ".join(sorted({"otlp", "zipkin", "none", *installed.names}))
        raise TowlineError(f'OTEL_TRACES_EXPORTER has "{name}"; install it, or use one of {known}')
    options = {"max_tag_value_length": MAX_MESSAGE} if name.startswith("zipkin_") else {}
    try:
        exporter: SpanExporter = installed[name].load()(**options)
    except Exception as error:  # it is anyone's code, and reads settings of its own
        raise TowlineError(f"cannot start the exporter {name}: {error}") from None
    return exporter


class _HashedOnce(Resource):
    """OTLP groups spans by their resource. The SDK's hash of it is a quarter of their encoding."""

    @functools.cached_property
    def _hash(self) -> int:
        return super().__hash__()

    def __hash__(self) -> int:
        return self._hash


class _Scrubbing(BatchSpanProcessor):
    """Masks Secrets in an operator's own spans, which record exceptions unless told not to."""

    def on_end(self, span: ReadableSpan) -> None:
        source = span.instrumentation_scope
        if source is not None and source.name != "towline":
            span = _scrubbed(span, scope.scrub)
        super().on_end(span)


def _scrubbed(span: ReadableSpan, scrub: Callable[[str], str]) -> ReadableSpan:
    def clean(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: clean(item) for key, item in value.items()}
        if isinstance(value, tuple | list):
            return tuple(map(clean, value))
        return scrub(value) if isinstance(value, str) else value

    return ReadableSpan(
        name=scrub(span.name),
        context=span.context,
        parent=span.parent,
        resource=span.resource,
        attributes=clean(span.attributes),
        events=[Event(scrub(e.name), clean(e.attributes), e.timestamp) for e in span.events],
        links=span.links,
        kind=span.kind,
        status=Status(span.status.status_code, clean(span.status.description)),
        start_time=span.start_time,
        end_time=span.end_time,
        instrumentation_scope=span.instrumentation_scope,
    )
