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
from reach_platform.gateway.models import Alert, Call, Notice, Plan
from reach_platform.gateway.summaries import headline_of, leading_params, plan_summary

MOST_RECIPIENTS = 50
_PREVIEW_WAIT = timedelta(seconds=30)
_REMIND_AFTER = 0.75  # of the time allowed


def _channel(name: str | None) -> Probe | None:
    return Probe.objects.filter(slug=name, type="message", state=Probe.State.ACTIVE).first() if name else None


def post(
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


def _channels(work: Call | Plan) -> list[Probe]:
    names = dict.fromkeys(action.setting("notify_via") for action in work.actions)
    return [via for name in names if (via := _channel(name))]


def _about(work: Call | Plan) -> dict[str, Any]:
    return {"call" if isinstance(work, Call) else "plan": work}


def _summary(work: Call | Plan) -> str:
    who = _("%(agent)s, for %(user)s") % {"agent": work.agent, "user": work.user}
    if isinstance(work, Plan):
        return f"{plan_summary(work)}\n{who}"
    return "\n".join([headline_of(work), who, *leading_params(work)])


def _with_stand_ins(work: Call | Plan, people: Iterable[User]) -> list[User]:
    people = list(people)
    away = Absence.objects.current().filter(person__in=people).select_related("stand_in")
    others = [] if work.approval and work.approval.is_confirmation else [absence.stand_in for absence in away]
    return list(
        dict.fromkeys(
            [*people, *(other for other in others if other.pk not in (work.user_id, work.asked_by_id))]
        )
    )


def _ask(
    work: Call | Plan,
    channels: list[Probe],
    people: list[User],
    wording: Callable[[], str],
    due: datetime | None = None,
) -> None:
    """`wording` has a place for the summary."""
    assert work.approval
    about = _about(work) | {"digest": work.approval.digest}
    for via in channels:
        is_card = via.kind.config.has_cards and any(
            action.setting("approve_in_chat") for action in work.actions
        )
        post(
            via,
            people,
            lambda: wording() % _summary(work),
            work.approval.url,
            due=due,
            is_card=is_card,
            **about,
        )


def notify_escalated(work: Call | Plan, people: Iterable[User]) -> None:
    told = _with_stand_ins(work, people)[:MOST_RECIPIENTS]
    _ask(work, _channels(work), told, lambda: _("Still waiting, so you may decide too: %s"))


def notify_stand_in(work: Call | Plan, stand_in: User) -> None:
    """A channel that posts to a group has told them already."""
    personal = [via for via in _channels(work) if not via.kind.config.broadcasts]
    _ask(work, personal, [stand_in], lambda: _("Approval needed: %s"))


def notify_approvers(work: Call | Plan, *, after_preview: bool = False) -> None:
    """`after_preview` holds the notices until `release`, or a while, since the call may need nobody after all."""
    approval, channels = work.approval, _channels(work)
    if approval is None or not channels:
        return
    people, now = _with_stand_ins(work, approval.eligible()[:MOST_RECIPIENTS]), timezone.now()
    _ask(
        work,
        channels,
        people,
        lambda: _("Approval needed: %s"),
        now + _PREVIEW_WAIT if after_preview else None,
    )
    later = now + (approval.expires_at - now) * _REMIND_AFTER
    _ask(work, channels, people, lambda: _("Reminder, expiring soon: %s"), later)


def release(call: Call) -> None:
    unsent = Notice.objects.filter(call=call, status=Notice.Status.PENDING, attempts=0)
    for notice in unsent.filter(due_at__lte=timezone.now() + _PREVIEW_WAIT):
        unsent.filter(pk=notice.pk).update(due_at=timezone.now())
        send_task("reach.notify", str(notice.id))


def notify_requester(work: Call | Plan) -> None:
    if work.approval:
        for via in _channels(work):
            post(
                via,
                [work.user],
                lambda: f"{work.get_status_display()}: {_summary(work)}",
                work.approval.url,
                **_about(work),
            )


def answer_press(via: Probe, text: str, *, channel: str, person: str) -> None:
    notice = Notice.objects.create(via=via, text=text, address=channel, only_for=person)
    transaction.on_commit(partial(send_task, "reach.notify", str(notice.id)))


def notify_of_chat_ids(user: User, earlier: dict[str, str]) -> None:
    """Whoever holds a chat id can vote as its person. So they are told at the id that they had, and by email."""
    changed = {name for name in earlier | user.addresses if earlier.get(name) != user.addresses.get(name)}
    probes = Probe.objects.filter(type="message", state=Probe.State.ACTIVE)
    personal = {via.kind.config.channel: via for via in probes if not via.kind.config.broadcasts}
    for channel in sorted(changed & {"slack", "feishu"} & personal.keys()):
        with translation.override(user.language_for()):
            text = (
                _(
                    "Your %s id in Agent-Reach was changed. If you did not ask for that, tell an administrator."
                )
                % channel
            )
        link = settings.REACH_PUBLIC_URL + reverse("admin:index")
        post(personal[channel], [user], partial(str, text), link, address=earlier.get(channel, ""))
        if "email" in personal and user.email:
            post(personal["email"], [user], partial(str, text), link)


def notify_admins(alert: Alert) -> None:
    work = alert.call or alert.plan
    channels = _channels(work) if work else [_channel(alert.probe.notify_via if alert.probe else None)]
    for via in filter(None, channels):
        admins = User.objects.filter(is_superuser=True, is_active=True)[:MOST_RECIPIENTS]
        link = settings.REACH_PUBLIC_URL + reverse("admin:gateway_alert_change", args=[alert.pk])
        post(via, admins, lambda: alert.message, link)


def notify_head(channel: str, line: str) -> bool:
    if via := _channel(channel):
        people = User.objects.filter(Q(is_superuser=True) | Q(is_auditor=True), is_active=True)[
            :MOST_RECIPIENTS
        ]
        link = settings.REACH_PUBLIC_URL + reverse("admin:audit_event_changelist")
        post(
            via,
            people,
            lambda: _("Keep this message. It shows what the audit log held today.") + f"\n{line}",
            link,
        )
    return bool(via)


def raise_alert(
    kind: Alert.Kind, probe: Probe | None, message: str, *, call: Call | None = None, plan: Plan | None = None
) -> None:
    with transaction.atomic():
        notify_admins(Alert.objects.create(kind=kind, probe=probe, call=call, plan=plan, message=message))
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
