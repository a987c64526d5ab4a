"""Setting up the OpenTelemetry SDK. Spans leave from a thread with a bounded queue."""

import os
from collections.abc import Callable, Mapping
from typing import Any

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Event, ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter, SpanExporter
from opentelemetry.trace import Status

from towline.protocol.errors import TowlineError
from towline.protocol.limits import MAX_MESSAGE
from towline.telemetry import scope


def make_provider(service: str, exporters: list[str], *, scrubbed: bool) -> TracerProvider:
    resource = Resource.create({"service.name": service})
    provider = TracerProvider(resource=resource, shutdown_on_exit=False)
    processor = _Scrubbing if scrubbed else BatchSpanProcessor
    for name in exporters:
        provider.add_span_processor(processor(_exporter(name)))
    return provider


def _exporter(name: str) -> SpanExporter:
    protocol = os.environ.get("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or os.environ.get(
        "OTEL_EXPORTER_OTLP_PROTOCOL"
    )
    if name == "otlp" and protocol == "grpc":
        from importlib import import_module

        try:
            grpc = import_module("opentelemetry.exporter.otlp.proto.grpc.trace_exporter")
        except ImportError:
            raise TowlineError(
                "OTLP over gRPC needs `pip install towline[grpc]`; "
                "or set OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf"
            ) from None
        exporter: SpanExporter = grpc.OTLPSpanExporter()
        return exporter
    if name == "otlp":
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter

        return OTLPSpanExporter()
    if name == "zipkin":
        from opentelemetry.exporter.zipkin.json import ZipkinExporter

        return ZipkinExporter(max_tag_value_length=MAX_MESSAGE)
    if name == "console":
        return ConsoleSpanExporter()
    raise TowlineError(f'OTEL_TRACES_EXPORTER has "{name}"; use otlp, zipkin, console or none')


class _Scrubbing(BatchSpanProcessor):
    """Masks Secrets in an operator's own spans, which record exceptions unless told not to."""

    def on_end(self, span: ReadableSpan) -> None:
        source = span.instrumentation_scope
        if source is not None and source.name != "towline":
            span = _scrubbed(span, scope.current.get().scrub)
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
