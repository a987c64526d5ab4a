"""One reconcile is one trace. The watcher's span is its root, and each hop's is a child of that.

With no exporter configured the SDK is never imported, and a span costs nothing.
"""

import contextlib
import os
import threading
from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any

from opentelemetry import context, trace
from opentelemetry.context import Context
from opentelemetry.trace import INVALID_SPAN, Link, Span, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from towline.protocol.objects import Parent

Headers = Mapping[str, str]

_propagator = TraceContextTextMapPropagator()
_NO_SPAN = contextlib.nullcontext(INVALID_SPAN)
_FLUSH_SECONDS = 2


def exporter_names(environ: Mapping[str, str] = os.environ) -> list[str]:
    """The exporters that the standard variables ask for, or that an endpoint among them implies."""
    if environ.get("OTEL_SDK_DISABLED", "").lower() == "true":
        return []
    if chosen := environ.get("OTEL_TRACES_EXPORTER", "").strip().lower():
        return [name for name in map(str.strip, chosen.split(",")) if name not in ("", "none")]
    endpoints = {
        "otlp": ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"),
        "zipkin": ("OTEL_EXPORTER_ZIPKIN_ENDPOINT",),
    }
    return [name for name, keys in endpoints.items() if any(map(environ.get, keys))]


class _Current:
    """Makes a span the current one, and ends it.

    Unlike the SDK's, it records no exception: the text may quote a Secret, so only `fail` does.
    """

    def __init__(self, span: Span) -> None:
        self._span = span

    def __enter__(self) -> Span:
        self._token = context.attach(trace.set_span_in_context(self._span))
        return self._span

    def __exit__(self, *_: object) -> None:
        context.detach(self._token)
        self._span.end()


class Tracing:
    """`authors` makes this the provider that the operator's own code gets from OpenTelemetry."""

    def __init__(self, service: str, *, authors: bool = False) -> None:
        self._tracer: trace.Tracer | None = None
        if names := exporter_names():
            from towline.telemetry.exporters import make_provider

            self._provider = make_provider(f"towline-{service}", names, scrubbed=authors)
            self._tracer = self._provider.get_tracer("towline")
            if authors:
                trace.set_tracer_provider(self._provider)

    def begin(self, controller: str, kind: str, parent: Parent) -> Span:
        """The root of a reconcile, linked to the trace that the parent's annotation names."""
        if self._tracer is None:
            return INVALID_SPAN
        tags = _tags(controller, parent) | {"kind": kind}
        links = []
        if parent.traceparent:
            carried = _propagator.extract({"traceparent": parent.traceparent}, Context())
            if (cause := trace.get_current_span(carried).get_span_context()).is_valid:
                links = [Link(cause)]
                tags["link.trace_id"] = trace.format_trace_id(cause.trace_id)  # Zipkin has no links
        return self._tracer.start_span(f"reconcile {kind}", Context(), attributes=tags, links=links)

    def span(
        self, name: str, controller: str, parent: Parent, headers: Headers | None = None
    ) -> AbstractContextManager[Span]:
        """A child of the span in `headers` or, with none, of the current span."""
        if self._tracer is None:
            return _NO_SPAN
        within = None if headers is None else _propagator.extract(headers, Context())
        return _Current(self._tracer.start_span(name, within, attributes=_tags(controller, parent)))

    def request(
        self, name: str, headers: Headers, tags: Mapping[str, Any]
    ) -> AbstractContextManager[Span]:
        """Serving a request of the API server's, within its trace if `headers` name one."""
        if self._tracer is None:
            return _NO_SPAN
        within = _propagator.extract(headers, Context())
        return _Current(self._tracer.start_span(name, within, trace.SpanKind.SERVER, tags))

    def close(self) -> None:
        """Export what is left, but never wait long for a collector that is down."""
        if self._tracer is not None:
            flush = threading.Thread(target=self._provider.shutdown, daemon=True)
            flush.start()
            flush.join(_FLUSH_SECONDS)


def headers_of(span: Span) -> dict[str, str]:
    headers: dict[str, str] = {}
    if span is not INVALID_SPAN:
        _propagator.inject(headers, trace.set_span_in_context(span))
    return headers


def fail(span: Span, message: str) -> None:
    span.set_status(StatusCode.ERROR, message)


def _tags(controller: str, parent: Parent) -> dict[str, Any]:
    return {
        "controller": controller,
        "namespace": parent.namespace,
        "name": parent.name,
        "generation": parent.generation,
    }
