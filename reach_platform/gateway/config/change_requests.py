"""Deciding a change that waits for a second person."""

from typing import Any
from uuid import UUID

from django.db import transaction
from django.utils import timezone
from django.utils.translation import gettext as _

from agent_reach import exact_json
from approvals import voting
from approvals.models import Approval, Review
from audit.actors import Actor, acting_as
from audit.chain import record
from audit.models import Kind
from audit.signing import is_signed
from probes.models import Action, Probe
from reach_platform.accounts.models import Agent, Key, User
from reach_platform.gateway import locks
from reach_platform.gateway.config import change_notices, saved_rows, stale, users
from reach_platform.gateway.config.change import Change, ChangeRefused
from reach_platform.gateway.config.changes import changing
from reach_platform.gateway.errors import Code, Problem
from reach_platform.gateway.models import ChangeRequest, Policy
from reach_platform.gateway.policy import teams
from reach_platform.gateway.review import votes


def review(
    approval_id: UUID, *, reviewer: User, decision: Review.Decision, digest: str, where: str, comment: str
) -> ChangeRequest | Problem:
    expire_overdue()
    actor = Actor.person(reviewer)
    with transaction.atomic(), acting_as(actor):
        locks.hold("configuration")
        request = ChangeRequest.objects.select_related("approval__requester").get(approval=approval_id)
        approval = request.approval
        if found := voting.objection_to(approval, reviewer=reviewer, digest=digest):
            return Problem(Code.STALE_APPROVAL if found.stale else Code.PERMISSION_DENIED, found.message)
        try:
            if decision == Review.Decision.APPROVE:
                _make(request, reviewer)
        except PermissionError:
            return Problem(Code.PERMISSION_DENIED, _("You are not an approver of this request."))
        except ChangeRefused as refusal:
            request.fault = str(refusal)
            _end(request, Approval.Status.CANCELLED, actor)
            return Problem(Code.STALE_APPROVAL, request.fault)
        vote = voting.vote(approval, reviewer=reviewer, decision=decision, comment=comment)
        _record(request, votes.event_body(approval, vote, where), actor)
    return request


def _make(request: ChangeRequest, reviewer: User) -> None:
    """As its asker, so that what they may no longer do is refused. Raises ChangeRefused or PermissionError."""
    asker, hidden = request.user, exact_json.loads(request.secrets["hidden"])
    saved = list(zip(request.rows, hidden, strict=True))
    if not is_signed("change", exact_json.canonical(saved), request.approval.digest):
        raise ChangeRefused(_("This request was altered after it was made."))
    if not asker.is_active or (request.by_admin and not asker.is_superuser):
        raise ChangeRefused(_("Whoever asked for this may no longer make it."))
    with stale.based_on(None), changing(Actor.person(asker), is_approved=True) as changes:
        for shown, rest in saved:
            row = saved_rows.find(shown)
            was_theirs = not row.pk or _may_review(reviewer, row)
            saved_rows.make(row, shown, rest)
            if not (was_theirs and _may_review(reviewer, row)):
                raise PermissionError
            changes.made.append(Change(row, shown["before"], shown["after"]))
            if isinstance(row, User) and not row.is_active:
                users.end_access(row, changes)


def _may_review(reviewer: User, row: object) -> bool:
    """They were named when it was asked, and may have lost their role since."""
    row = row.agent if isinstance(row, Key) else row
    return teams.manages(reviewer, row if isinstance(row, Probe | Action | Agent | Policy) else None)


def waiting_on(row: Any, user: User) -> list[Approval]:
    """Those that this person asked for, or may decide."""
    waiting = Approval.objects.concerning(user).filter(
        status=Approval.Status.PENDING, expires_at__gt=timezone.now(), change__isnull=False
    )
    return [
        approval
        for approval in waiting.select_related("change", "requester")
        if any(saved_rows.is_of(saved, row) for saved in approval.change.rows)
    ]


def withdraw(request: ChangeRequest, *, actor: Actor) -> None:
    with transaction.atomic(), acting_as(actor):
        locks.hold("configuration")
        request.approval.refresh_from_db()
        if request.approval.status == Approval.Status.PENDING:
            _end(request, Approval.Status.CANCELLED, actor)


def expire_overdue() -> None:
    overdue = ChangeRequest.objects.filter(
        approval__status=Approval.Status.PENDING, approval__expires_at__lte=timezone.now()
    )
    if overdue.exists():
        with transaction.atomic(), acting_as(gateway := Actor("gateway")):
            locks.hold("configuration")
            for request in overdue.select_related("approval__requester"):
                _end(request, Approval.Status.EXPIRED, gateway)


def _end(request: ChangeRequest, status: Approval.Status, actor: Actor) -> None:
    request.approval.close(status)
    _record(request, {"cause": request.fault} if request.fault else {}, actor)


def _record(request: ChangeRequest, body: dict[str, object], actor: Actor) -> None:
    request.secrets = {}
    request.save()
    body = {"approval": str(request.approval_id), "status": request.approval.status} | body
    record(Kind.CHANGE_DECIDED, body, actor=actor.label, user=request.user.username)
    if actor.user != request.user:
        change_notices.notify_asker(request.approval)
