"""Alerts, and who is told of what. A notice is stored with the change that causes it, and delivered later."""

from collections.abc import Callable, Iterable
from datetime import datetime, timedelta
from functools import partial
from typing import Any

from django.conf import settings
from django.db import transaction
from django.db.models import Q
from django.urls import reverse
from django.utils import timezone, translation
from django.utils.translation import gettext as _

from approvals.models import Absence
from audit.actors import Actor
from audit.chain import record
from audit.models import Kind
from probes.models import Probe
from reach_platform.accounts.models import User
from reach_platform.gateway.broker import send_task
from reach_platform.gateway.models import Alert, Call, Notice
from reach_platform.gateway.summaries import headline_of, leading_params

MOST_RECIPIENTS = 50
_PREVIEW_WAIT = timedelta(seconds=30)
_REMIND_AFTER = 0.75  # of the time allowed


def _channel(name: str | None) -> Probe | None:
    return Probe.objects.filter(slug=name, type="message", state=Probe.State.ACTIVE).first() if name else None


def _post(
    via: Probe,
    people: Iterable[User],
    wording: Callable[[], str],
    link: str,
    *,
    due: datetime | None = None,
    **about: object,
) -> None:
    for person in [None] if via.kind.config.broadcasts else people:
        with translation.override(person.language_for() if person else settings.LANGUAGE_CODE):
            text = wording()
        notice = Notice.objects.create(
            via=via, recipient=person, text=text, link=link, due_at=due or timezone.now(), **about
        )
        if due is None:
            transaction.on_commit(partial(send_task, "reach.notify", str(notice.id)))


def _summary(call: Call) -> str:
    who = _("%(agent)s, for %(user)s") % {"agent": call.agent, "user": call.user}
    return "\n".join([headline_of(call), who, *leading_params(call)])


def _with_stand_ins(call: Call, people: Iterable[User]) -> list[User]:
    people = list(people)
    away = Absence.objects.current().filter(person__in=people).select_related("stand_in")
    others = [] if call.approval and call.approval.is_confirmation else [absence.stand_in for absence in away]
    return list(
        dict.fromkeys(
            [*people, *(other for other in others if other.pk not in (call.user_id, call.asked_by_id))]
        )
    )


def notify_escalated(call: Call, people: Iterable[User]) -> None:
    if call.approval and (via := _channel(call.action.setting("notify_via"))):
        told = _with_stand_ins(call, people)[:MOST_RECIPIENTS]
        about: dict[str, Any] = {"call": call, "digest": call.approval.digest}
        _post(
            via,
            told,
            lambda: _("Still waiting, so you may decide too: %s") % _summary(call),
            call.approval.url,
            **about,
        )


def notify_stand_in(call: Call, stand_in: User) -> None:
    """A channel that posts to a group has told them already."""
    via = _channel(call.action.setting("notify_via"))
    if call.approval and via and not via.kind.config.broadcasts:
        about: dict[str, Any] = {"call": call, "digest": call.approval.digest}
        _post(via, [stand_in], lambda: _("Approval needed: %s") % _summary(call), call.approval.url, **about)


def notify_approvers(call: Call, *, after_preview: bool = False) -> None:
    """`after_preview` holds the notices until `release`, or a while, since the call may need nobody after all."""
    approval, via = call.approval, _channel(call.action.setting("notify_via"))
    if approval is None or via is None:
        return
    if (
        call.batch_id
        and Call.objects.filter(batch=call.batch_id, approval__isnull=False, action=call.action_id)
        .exclude(pk=call.pk)
        .exists()
    ):
        return  # a batch has one review, so its approvers are told once
    people, now = _with_stand_ins(call, approval.eligible()[:MOST_RECIPIENTS]), timezone.now()
    post = partial(_post, via, people, link=approval.url, call=call, digest=approval.digest)
    post(
        lambda: _("Approval needed: %s") % _summary(call), due=now + _PREVIEW_WAIT if after_preview else None
    )
    later = now + (approval.expires_at - now) * _REMIND_AFTER
    post(lambda: _("Reminder, expiring soon: %s") % _summary(call), due=later)


def release(call: Call) -> None:
    unsent = Notice.objects.filter(call=call, status=Notice.Status.PENDING, attempts=0)
    for notice in unsent.filter(due_at__lte=timezone.now() + _PREVIEW_WAIT):
        unsent.filter(pk=notice.pk).update(due_at=timezone.now())
        send_task("reach.notify", str(notice.id))


def notify_requester(call: Call) -> None:
    if call.approval and (via := _channel(call.action.setting("notify_via"))):
        _post(
            via,
            [call.user],
            lambda: f"{call.get_status_display()}: {_summary(call)}",
            call.approval.url,
            call=call,
        )


def notify_admins(alert: Alert) -> None:
    name = (
        alert.call.action.setting("notify_via")
        if alert.call
        else alert.probe.notify_via
        if alert.probe
        else None
    )
    if via := _channel(name):
        admins = User.objects.filter(is_superuser=True, is_active=True)[:MOST_RECIPIENTS]
        link = settings.REACH_PUBLIC_URL + reverse("admin:gateway_alert_change", args=[alert.pk])
        _post(via, admins, lambda: alert.message, link)


def notify_head(channel: str, line: str) -> bool:
    if via := _channel(channel):
        people = User.objects.filter(Q(is_superuser=True) | Q(is_auditor=True), is_active=True)[
            :MOST_RECIPIENTS
        ]
        link = settings.REACH_PUBLIC_URL + reverse("admin:audit_event_changelist")
        _post(
            via,
            people,
            lambda: _("Keep this message. It shows what the audit log held today.") + f"\n{line}",
            link,
        )
    return bool(via)


def raise_alert(kind: Alert.Kind, probe: Probe | None, message: str, *, call: Call | None = None) -> None:
    with transaction.atomic():
        notify_admins(Alert.objects.create(kind=kind, probe=probe, call=call, message=message))
        record(Kind.ALERT_RAISED, {"alert": kind, "reason": message}, actor="gateway", probe=str(probe or ""))


def raise_once(kind: Alert.Kind, probe: Probe | None, message: str) -> None:
    if not Alert.objects.filter(kind=kind, probe=probe, message=message, is_open=True).exists():
        raise_alert(kind, probe, message)


def dismiss(alert: Alert, *, actor: Actor) -> None:
    with transaction.atomic():
        if Alert.objects.filter(pk=alert.pk, is_open=True).update(is_open=False):
            record(
                Kind.ALERT_DISMISSED,
                {"reason": alert.message},
                actor=actor.label,
                probe=str(alert.probe or ""),
            )
