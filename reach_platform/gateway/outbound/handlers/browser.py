"""Browser sessions. A page lives in the worker that opened it, and its session's calls are sent there."""

import threading
import time
import uuid
from datetime import timedelta
from typing import Any

from django.db import DatabaseError, connection
from django.db.models import Q, QuerySet
from django.utils import timezone

from audit.append import Entry
from audit.field_paths import FieldPaths
from audit.sql import Statement, db_uuid
from probes.connections import release_connection
from probes.kinds.browser.errors import lost
from probes.models import Action, Probe
from probes.outbound import Outcome
from probes.sandbox import pool
from reach_platform.accounts.models import Session
from reach_platform.gateway.broker import send_task
from reach_platform.gateway.claims import Quota
from reach_platform.gateway.errors import Code, Problem
from reach_platform.gateway.models import Call, Page, Preview
from reach_platform.gateway.outbound.handlers.base import ProbeHandler, Send

HOST = f"reach-host-{uuid.uuid4().hex[:12]}"  # this process, and the queue that only it reads
LOST = Problem.of(lost())
_BEAT_SECONDS = 1
_SILENCE = timedelta(seconds=8)
_STEPS_USED = """SELECT count(*) FROM gateway_call WHERE session_id = %s AND probe_id = %s
    AND status NOT IN ('denied', 'rejected', 'expired', 'cancelled') HAVING count(*) >= %s"""


class BrowserHandler(ProbeHandler):
    def limits(self, action: Action, params: dict[str, Any], session: Session) -> Entry:
        probe, most = action.probe, action.probe.kind.config.max_steps
        message = (
            f"This session has used its {most} steps on {probe}. Stop, and tell the user how far you got."
        )
        refusal = Problem(Code.OUT_OF_BOUNDS, message, {"reason": "max_steps"})
        steps = Statement(_STEPS_USED, [db_uuid(session.pk), probe.pk, most])
        return Entry(claims=(Quota(steps, lambda _: refusal),))

    def perform(self, call: Call, send: Send) -> Outcome:
        shown = Preview.objects.filter(call=call).first()
        expected = (
            {"fingerprint": shown and shown.data and shown.data["fingerprint"]}
            if call.write and call.approval_id
            else {}
        )
        is_sensitive = "text" in call.params and FieldPaths.by_last_name(call.action.sensitive).matches(
            "text"
        )
        return send(call.params | expected | {"sensitive": is_sensitive})


def route_to_page_host(call: Call, task: str) -> bool | Problem:
    """False once the task has been passed on to the worker that has the page."""
    now = timezone.now()
    place = {"session_id": call.session_id, "probe": call.probe}
    if Page.objects.filter(**place, seen_at__lt=now - _SILENCE).exclude(host=HOST).delete()[0]:
        return LOST
    if not _live_sessions().filter(pk=call.session_id).exists():
        return LOST
    page = Page.objects.get_or_create(**place, defaults={"host": HOST})[0]
    if page.host != HOST:
        send_task(task, str(call.id), worker=page.host)
    return page.host == HOST


def _live_sessions() -> QuerySet[Session]:
    usable = Q(key__revoked_at=None, user__is_active=True, agent__is_active=True)
    return Session.objects.filter(usable, expires_at__gt=timezone.now())


def _maintain_pages() -> None:
    own = Page.objects.filter(host=HOST)
    if not own.exists():
        return
    own.update(seen_at=timezone.now())
    for page in own.exclude(session__in=_live_sessions(), probe__state=Probe.State.ACTIVE).select_related(
        "probe"
    ):
        pool.end_session(page.probe.slug, str(page.session_id))
        page.delete()


def start_hosting() -> None:
    def tend() -> None:
        while True:
            time.sleep(_BEAT_SECONDS)
            try:
                _maintain_pages()
                release_connection()
            except DatabaseError:
                connection.close()

    threading.Thread(target=tend, daemon=True, name="browser-host").start()
