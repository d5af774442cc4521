"""The one way out to a target: through the sandbox, after a committed audit event."""

import time
from dataclasses import asdict, dataclass
from typing import Any

from django.db import connection

from agent_reach import Request, exact_json
from audit.models import Event
from audit.redaction import Redactor
from probes.models import Probe
from probes.sandbox import pool
from probes.sandbox.protocol import Job

_LONGEST_DETAIL = 2000


@dataclass(frozen=True)
class Outcome:
    """A sandbox's reply with the secrets removed."""

    result: Any
    error: dict[str, Any] | None
    stack: str
    duration_ms: int


def release_connection() -> None:
    """Call before any wait, so that slow calls cannot drain the database pool."""
    if connection.vendor == "postgresql" and not connection.in_atomic_block:
        connection.close()


def invoke(probe: Probe, request: Request, *, recorded: Event) -> Outcome:
    job = Job("invoke", probe.slug, probe.type, probe.config, probe.secrets, request.timeout, asdict(request))
    return _run(probe, job, recorded)


def check(probe: Probe, *, timeout: float, recorded: Event) -> Outcome:
    return _run(probe, Job("check", probe.slug, probe.type, probe.config, probe.secrets, timeout), recorded)


def _run(probe: Probe, job: Job, recorded: Event) -> Outcome:
    if connection.in_atomic_block or not recorded.seq:
        raise RuntimeError("An outbound request needs a committed audit event.")
    config = probe.kind.Config.restore(job.config, job.secrets)
    scrub = Redactor(values=[*job.secrets.values(), *config.derived_secrets()])
    release_connection()
    started = time.monotonic()
    reply = pool.run(job)
    duration_ms = round((time.monotonic() - started) * 1000)
    error = reply.error and {
        "code": reply.error["code"],
        "message": scrub(reply.error["message"]),
        # Cut after scrubbing, or half a secret would survive.
        "details": {name: _shortened(scrub(value)) for name, value in reply.error["details"].items()},
    }
    return Outcome(scrub(reply.result), error, scrub(reply.stack), duration_ms)


def _shortened(value: Any) -> Any:
    if isinstance(value, str):
        return value if len(value) <= _LONGEST_DETAIL else f"{value[:_LONGEST_DETAIL]}…"
    # Structured data is dropped whole: as cut text, its sensitive fields could no longer be masked.
    return value if len(exact_json.dumps(value)) <= 8 * _LONGEST_DETAIL else "(too large to show)"
