"""Log lines as JSON, each with the trace id of the call that it is about."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime

_trace_id: ContextVar[str | None] = ContextVar("trace_id", default=None)


@contextmanager
def traced(trace_id: str) -> Iterator[None]:
    earlier = _trace_id.set(trace_id)
    try:
        yield
    except Exception as error:
        vars(error).setdefault("trace_id", trace_id)  # it is logged further out
        raise
    finally:
        _trace_id.reset(earlier)


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        error = record.exc_info and record.exc_info[1]
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname,
            "logger": record.name,
            "message": record.getMessage(),
            "trace_id": getattr(error, "trace_id", None) or _trace_id.get(),
            **getattr(record, "fields", {}),
        }
        stack = {"stack": self.formatException(record.exc_info)} if record.exc_info else {}
        return json.dumps(line | stack)
