"""OpenTelemetry: spans, and audit events as logs. The SDK is imported only where an endpoint is set."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from django.conf import settings

_OFF = nullcontext()


def span(name: str, **options: Any) -> AbstractContextManager[Any]:
    """As `otlp.span`. It yields None while traces are off."""
    if "TRACES" not in settings.REACH_OTLP_SIGNALS:
        return _OFF
    from audit import otlp

    return otlp.span(name, **options)


@contextmanager
def child_span(name: str, **options: Any) -> Iterator[Any]:
    """Only inside a call's span: a preview or a replay runs the same code, and is no trace of its own."""
    with span(name, only_as_child=True, **options) as started:
        yield started


def describe(started: Any, attributes: dict[str, Any], *, error: str | None = None) -> None:
    """`error` is a code. A message could quote a parameter."""
    if started:
        from audit import otlp

        otlp.describe(started, attributes, error)


def export_events(lines: list[str]) -> None:
    if "LOGS" in settings.REACH_OTLP_SIGNALS:
        from audit import otlp

        for line in lines:
            otlp.emit(line)
