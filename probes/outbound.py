"""The one way out to a target: through the sandbox, after a committed audit event."""

import random
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

from django.db import connection

from agent_reach import ProbeError, Request, exact_json
from audit.chain import record
from audit.models import Event, Kind
from audit.redaction import Redactor
from probes import connections, target_records, tokens
from probes.credentials import Identity, identity_for
from probes.models import Probe
from probes.sandbox import pool
from probes.sandbox.process import Nested
from probes.sandbox.protocol import Job, Operation, Reply, past_deadline
from probes.sandbox.watching import Watcher

RETRY_PAUSES = (0.2, 0.6)
_LONGEST_DETAIL = 2000


@dataclass(frozen=True)
class Outcome:
    """A sandbox's reply with the secrets removed."""

    result: Any
    error: dict[str, Any] | None
    stack: str
    duration_ms: int
    callers_fault: bool = False
    status: int | None = None  # of an HTTP answer
    headers: dict[str, str] = field(default_factory=dict)
    # A record or a Blocker. It is not scrubbed, since it must restore exactly, and is only ever stored encrypted.
    undo: dict[str, Any] | str | None = field(default=None, repr=False)
    scrubbed: bool = False  # a secret was taken out of the answer
    # Of a fact with masked columns: `result` as it really is, for the rules alone, and those `fields`.
    unmasked: dict[str, Any] | None = field(default=None, repr=False)
    # The primary keys of the rows that a write would change, where they are known.
    row_keys: list[Any] | None = field(default=None, repr=False)
    http: dict[str, Any] | None = None  # the head of an HTTP answer
    facts: dict[str, Any] = field(default_factory=dict)  # see `Kind.own_facts`
    note: Any = field(default=None, repr=False)  # for `Request.note`. It is never stored.
    event: int = 0  # the audit event that announced the request


class _Scrubbing(Watcher):
    def __init__(self, watcher: Watcher, hidden: list[str]) -> None:
        self._watcher, self._hidden, self.may_cancel = watcher, hidden, watcher.may_cancel

    def progress(self, said: dict[str, Any]) -> None:
        self._watcher.progress(Redactor(values=self._hidden)(said))

    def ask(self, question: dict[str, Any]) -> dict[str, Any] | None:
        return self._watcher.ask(Redactor(values=self._hidden)(question))

    def is_cancelled(self) -> bool:
        return self._watcher.is_cancelled()


def run(
    operation: Operation,
    probe: Probe,
    *,
    recorded: Event,
    timeout: float,
    user: Any = None,
    request: Request | None = None,
    argument: Any = None,
    nested: Nested | None = None,
    not_after: datetime | None = None,
    before_sending: Callable[[], None] = lambda: None,
    watcher: Watcher | None = None,
) -> Outcome:
    """`user` is whose rights the target should see, or None for the service account.

    Nothing is sent after `not_after`, however long this process or the sandbox stalls. `before_sending` is called
    after every wait, for a token or a free process, and may raise ProbeError.
    """
    if connection.in_atomic_block or not recorded.seq:
        raise RuntimeError("An outbound request needs a committed audit event.")
    started, hidden = time.monotonic(), list[str]()
    try:
        identity = identity_for(probe, user)
        config = identity.config
        hidden += identity.hidden
        secrets = {
            name: value for name, value in identity.secrets.items() if name not in config.token_secrets()
        }
        job = Job(
            operation,
            probe.slug,
            probe.type,
            probe.config,
            secrets,
            timeout,
            vars(request) | {"caller": request.caller and vars(request.caller)} if request else None,
        )
        job = replace(
            job,
            argument=argument,
            owner=recorded.user,
            not_after=not_after.timestamp() if not_after else None,
            seen=target_records.recall(probe),
        )
        reply = _attempts(
            identity, job, recorded, nested, hidden, before_sending, watcher and _Scrubbing(watcher, hidden)
        )
        target_records.update(probe, reply.response.get("observed"))
    except ProbeError as error:
        reply = Reply.failure(error)
    rejected = reply.token_rejected or bool(
        reply.error and reply.error["details"].get("credential") == "rejected"
    )
    if rejected and user is not None and probe.kind.config.personal_keys():
        reply = replace(reply, callers_fault=True)  # one person's credential says nothing of the target
    scrub = Redactor(values=hidden)
    failure = reply.error and {
        "code": reply.error["code"],
        "message": scrub(reply.error["message"])[:_LONGEST_DETAIL],
        # Cut after scrubbing, or half a secret would survive.
        "details": {name: _shortened(scrub(value)) for name, value in reply.error["details"].items()},
    }
    duration_ms = round((time.monotonic() - started) * 1000)
    result, headers = scrub(reply.result), scrub(reply.response.get("headers", {}))
    http = scrub(reply.response.get("http"))
    scrubbed = scrub.found_values  # before the stack, which no agent gets
    return Outcome(
        result,
        failure,
        scrub(reply.stack),
        duration_ms,
        reply.callers_fault,
        reply.response.get("status"),
        headers,
        reply.response.get("undo"),
        scrubbed,
        unmasked=scrub(reply.response.get("unmasked")),
        row_keys=reply.response.get("row_keys"),
        http=http,
        facts=reply.response.get("facts", {}),
        note=reply.response.get("note"),
        event=recorded.seq,
    )


def _attempts(
    identity: Identity,
    job: Job,
    recorded: Event,
    nested: Nested | None,
    hidden: list[str],
    before_sending: Callable[[], None],
    watcher: Watcher | None,
) -> Reply:
    """A write gets one attempt. A read is repeated within its timeout, each time after an event of its own."""
    until, pauses, rejected = time.monotonic() + job.timeout, iter(RETRY_PAUSES), ""
    has_new_token = False

    def announce() -> None:
        nonlocal has_new_token
        has_new_token = True
        _follow_up(recorded, Kind.TOKEN_REQUESTED, {"personal": bool(identity.holder)})

    if identity.probe.pk:
        connections.watch(identity.probe)
    while True:
        if job.seconds_left() <= 0:
            raise past_deadline()
        if identity.probe.kind.config.token_secrets():
            token = tokens.access_token(identity, rejected=rejected, timeout=job.timeout, announce=announce)
            # A write keeps its whole timeout: cut short, it would end as `unknown`.
            job = replace(
                job, token=token, timeout=job.timeout if job.write else max(until - time.monotonic(), 0.01)
            )
            hidden.append(token)
        connections.release_connection()
        reply = pool.run(job, nested, before_sending, watcher)

        pause = None
        if reply.token_rejected and job.token:
            tokens.discard(identity, job.token)
            reply = reply if has_new_token or rejected else _with_lapsed_token(reply)
            pause, rejected = None if rejected else 0.0, job.token
        elif reply.retry_after is not None and (backoff := next(pauses, None)):
            pause = max(reply.retry_after, backoff * random.uniform(0.75, 1.25))
        if job.write or pause is None or time.monotonic() + pause + 0.1 > until:
            return reply
        connections.release_connection()
        time.sleep(pause)
        _follow_up(recorded, Kind.READ_RETRIED, {"after": reply.error and reply.error["code"]})
        job = replace(job, timeout=max(until - time.monotonic(), 0.01))


def _with_lapsed_token(reply: Reply) -> Reply:
    """A stored token may have lapsed early, which says nothing against the credential or the target."""
    message = (
        "The target refused an access token that has probably lapsed, so nothing was changed. "
        "The next call gets a new token. Ask again, with a new idempotency key."
    )
    return replace(reply, error=reply.error and reply.error | {"message": message}, callers_fault=True)


def _follow_up(earlier: Event, kind: Kind, body: dict[str, Any]) -> None:
    subjects = {name: getattr(earlier, name) for name in ("call_id", "trace_id", "user", "agent", "probe")}
    record(kind, body, actor="gateway", **subjects)


def _shortened(value: Any) -> Any:
    if isinstance(value, str):
        return value if len(value) <= _LONGEST_DETAIL else f"{value[:_LONGEST_DETAIL]}…"
    # Structured data is dropped whole: as cut text, its sensitive fields could no longer be masked.
    return value if len(exact_json.dumps(value)) <= 8 * _LONGEST_DETAIL else "(too large to show)"
