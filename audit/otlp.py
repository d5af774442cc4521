"""The OpenTelemetry SDK, with providers of our own, so that no library's spans are exported with ours."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import datetime
from functools import cache
from typing import Any

from opentelemetry import trace
from opentelemetry._logs import SeverityNumber
from opentelemetry.exporter.otlp.proto.http._log_exporter import OTLPLogExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import BatchLogRecordProcessor
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator

from agent_reach import exact_json

_NAME = "agent-reach"
_wanted_ids: ContextVar[tuple[str, str]] = ContextVar("wanted_ids", default=("", ""))


class _Ids(RandomIdGenerator):
    """A call has its trace id before it has a span, and a target's span id says how deeply it is nested."""

    def generate_trace_id(self) -> int:
        return int(_wanted_ids.get()[0] or "0", 16) or super().generate_trace_id()

    def generate_span_id(self) -> int:
        return int(_wanted_ids.get()[1] or "0", 16) or super().generate_span_id()


def _resource() -> Resource:
    return Resource.create({"service.name": os.environ.get("OTEL_SERVICE_NAME") or _NAME})


@cache
def _tracer() -> trace.Tracer:
    provider = TracerProvider(resource=_resource(), id_generator=_Ids())
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    return provider.get_tracer(_NAME)


@cache
def _logger() -> Any:
    provider = LoggerProvider(resource=_resource())
    provider.add_log_record_processor(BatchLogRecordProcessor(OTLPLogExporter()))
    return provider.get_logger(_NAME)


def _under(trace_id: str, span_id: str, sampled: bool) -> Any:
    flags = trace.TraceFlags(int(sampled))
    parent = trace.SpanContext(
        int(trace_id or "0", 16), int(span_id or "0", 16), is_remote=True, trace_flags=flags
    )
    return trace.set_span_in_context(trace.NonRecordingSpan(parent))


@contextmanager
def span(
    name: str,
    *,
    kind: str = "INTERNAL",
    trace_id: str = "",
    span_id: str = "",
    parent_span: str = "",
    sampled: bool = True,
    only_as_child: bool = False,
) -> Iterator[trace.Span | None]:
    if only_as_child and not trace.get_current_span().is_recording():
        yield None
        return
    context = _under(trace_id, parent_span, sampled) if trace_id else None
    _wanted_ids.set((trace_id, span_id))
    # An exception's text could quote a parameter.
    with _tracer().start_as_current_span(
        name, context, trace.SpanKind[kind], record_exception=False, set_status_on_exception=False
    ) as started:
        yield started


def describe(started: trace.Span, attributes: dict[str, Any], error: str | None) -> None:
    given = attributes | {"error.type": error and str(error)}
    started.set_attributes({name: value for name, value in given.items() if value is not None})
    if error:
        started.set_status(trace.StatusCode.ERROR)


def emit(line: str) -> None:
    entry = exact_json.loads(line)
    current = trace.get_current_span().get_span_context()
    in_its_span = f"{current.trace_id:032x}" == entry["trace_id"]
    names = ("seq", "kind", "actor", "call_id", "user", "agent", "probe")
    _logger().emit(
        timestamp=int(datetime.fromisoformat(entry["at"]).timestamp() * 1e6) * 1000,
        context=None if in_its_span else _under(entry["trace_id"], "", True),
        severity_number=SeverityNumber.INFO,
        event_name=f"reach.{entry['kind']}",
        body=line,
        attributes={f"reach.{name}": entry[name] for name in names if entry[name]},
    )
