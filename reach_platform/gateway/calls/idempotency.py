"""Recognising a call that was already made."""

from datetime import timedelta

from django.db.models import Q
from django.utils import timezone

from probes.models import Action
from reach_platform.accounts.models import Session
from reach_platform.gateway.fingerprints import sha256_of
from reach_platform.gateway.models import UNFINISHED, Call, CallQuerySet, IdempotencyKey, Status
from reach_platform.gateway.review.digest import digest_matches


def twins_of(call: Call) -> CallQuerySet:
    """The same call by anyone, through any agent, in the last week: two colleagues may ask for one refund."""
    same = Call.objects.with_fingerprint(call.fingerprint, call.edited_fingerprint).exclude(pk=call.pk)
    return same.filter(updated_at__gt=timezone.now() - timedelta(days=7)).order_by("-updated_at")


def _key_digest(session: Session, key: str) -> str:
    return sha256_of([session.agent_id, session.user_id, key])


def by_key(session: Session, key: str) -> Call | None:
    used = IdempotencyKey.objects.filter(pk=_key_digest(session, key)).select_related("call").first()
    return used.call if used else None


def undo_of(original: Call) -> Call | None:
    """The one that has run, or still may. After one that was rejected or failed, another can be asked for."""
    return original.undos.filter(status__in=(*UNFINISHED, Status.SUCCEEDED, Status.UNKNOWN)).first()


def remember_key(session: Session, key: str, call: Call) -> None:
    if key:
        IdempotencyKey.objects.create(pk=_key_digest(session, key), call=call)


def by_content(session: Session, action: Action, fingerprint: str, *, keyed: bool) -> Call | None:
    now = timezone.now()
    under_way = (Status.QUEUED, Status.RUNNING)
    same = (
        Q(status=Status.PENDING_APPROVAL, approval__expires_at__gt=now)
        | Q(status__in=under_way, approval__isnull=False)
        | Q(status=Status.UNKNOWN)
    )
    if action.setting("slow") and not action.is_write:  # a slow read that is still under way
        same |= Q(status=Status.QUEUED) | Q(status=Status.RUNNING, on_worker=True)
    if action.is_write and action.dedupe_seconds and not keyed:
        since = now - timedelta(seconds=action.dedupe_seconds)
        same |= Q(status__in=under_way) | Q(status=Status.SUCCEEDED, updated_at__gte=since, undone_by=None)
    earlier = Call.objects.of_session(session).with_fingerprint(fingerprint).filter(same)
    earlier = earlier.filter(session_id=session.id) if action.probe.kind.keeps_sessions else earlier
    if action.definition.get("operation") == "send_approval":  # an open question is not put twice
        earlier |= Call.objects.of_session(session).filter(
            fingerprint=fingerprint, question__status="pending"
        )
    # A request that a configuration change has voided must not swallow its replacement.
    return next(
        (c for c in earlier if c.status != Status.PENDING_APPROVAL or digest_matches(c, action)), None
    )
