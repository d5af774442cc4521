"""Recognising a call that was already made."""

from datetime import timedelta

from django.db import connection
from django.db.models import CharField, Q, QuerySet
from django.utils import timezone

from audit.sql.prepared import Prepared, Slot
from audit.sql.statements import Statement, insert
from probes.models import Action
from reach_platform.accounts.models import Session
from reach_platform.gateway.fingerprints import sha256_of
from reach_platform.gateway.models import UNFINISHED, Call, CallQuerySet, IdempotencyKey, Status
from reach_platform.gateway.policy.approvers import AGAIN
from reach_platform.gateway.review.digest import digest_matches

_NO_TWIN = """NOT EXISTS (
    SELECT 1 FROM gateway_call WHERE fingerprint = %s AND user_id = %s AND (
        status IN ('pending_approval', 'queued', 'running', 'unknown') OR question_id IS NOT NULL OR updated_at >= %s
    )
) AND NOT EXISTS (SELECT 1 FROM gateway_call WHERE edited_fingerprint = %s AND edited_fingerprint > '')"""


def twins_of(call: Call) -> CallQuerySet:
    """The same call by anyone, through any agent, in the last week: two colleagues may ask for one refund."""
    same = Call.objects.like(call).exclude(pk=call.pk)
    return same.filter(updated_at__gt=timezone.now() - timedelta(days=7)).order_by("-updated_at")


def _key_digest(session: Session, key: str) -> str:
    return sha256_of([session.agent_id, session.user_id, key])


@Prepared
def _used_key() -> QuerySet[IdempotencyKey]:
    return IdempotencyKey.objects.filter(pk=Slot("digest", CharField)).select_related("call")


def by_key(session: Session, key: str) -> Call | None:
    used = _used_key.first(digest=_key_digest(session, key))
    return used.call if used else None


def new_key_condition(session: Session, key: str) -> Statement:
    """SQL that is true where `by_key` would find nothing."""
    digest = _key_digest(session, key)
    sql = "NOT EXISTS (SELECT 1 FROM gateway_idempotencykey WHERE digest = %s)"
    return Statement(sql, [digest], [f"call:{digest}"])


def undo_of(original: Call) -> Call | None:
    """The one that has run, or still may. After one that was rejected or failed, another can be asked for."""
    return original.undos.filter(status__in=(*UNFINISHED, Status.SUCCEEDED, Status.UNKNOWN)).first()


def remembering_key(session: Session, key: str, call: Call) -> list[Statement]:
    return [insert(IdempotencyKey(pk=_key_digest(session, key), call_id=call.pk))] if key else []


def new_content_condition(session: Session, action: Action, fingerprint: str) -> Statement:
    """SQL that is true only where `by_content` would find nothing. It may be false there too."""
    since = timezone.now() - timedelta(seconds=action.dedupe_seconds if action.is_write else 0)
    values = [fingerprint, session.user_id, connection.ops.adapt_datetimefield_value(since), fingerprint]
    return Statement(_NO_TWIN, values, [f"call:{session.user_id}:{fingerprint}"])


def by_content(
    session: Session, action: Action, fingerprint: str, *, keyed: bool, again: bool
) -> Call | None:
    now = timezone.now()
    under_way = (Status.QUEUED, Status.RUNNING)
    same = (
        Q(status=Status.PENDING_APPROVAL, approval__expires_at__gt=now)
        | Q(status__in=under_way, approval__isnull=False)
        | Q(status=Status.UNKNOWN)
    )
    if action.setting("slow") and not action.is_write:  # a slow read that is still under way
        same |= Q(status=Status.QUEUED) | Q(status=Status.RUNNING, on_worker=True)
    if action.is_write and action.dedupe_seconds and not (keyed or again):
        since = now - timedelta(seconds=action.dedupe_seconds)
        same |= Q(status__in=under_way) | Q(status=Status.SUCCEEDED, updated_at__gte=since, undone_by=None)
    earlier = Call.objects.of_session(session).with_fingerprint(fingerprint).filter(same)
    earlier = earlier.filter(session_id=session.id) if action.probe.kind.keeps_sessions else earlier
    if action.definition.get("operation") == "send_approval":  # an open question is not put twice
        earlier |= Call.objects.of_session(session).filter(
            fingerprint=fingerprint, question__status="pending"
        )
    for call in earlier:
        # A request that a configuration change has voided must not swallow its replacement.
        if call.status == Status.PENDING_APPROVAL and not digest_matches(call, action):
            continue
        if not again or call.status == Status.UNKNOWN or any(hold["why"] == AGAIN.why for hold in call.holds):
            return call
    return None
