"""Naming a stand-in for the days that a person is away."""

from datetime import date, datetime, time, timedelta

from django.db import transaction
from django.db.models import Q
from django.utils import timezone
from django.utils.translation import gettext as _

from approvals.models import Absence, Approval
from audit.actors import Actor
from audit.chain import record
from audit.models import Kind
from reach_platform.accounts.models import User
from reach_platform.gateway import notifications
from reach_platform.gateway.errors import Code, Problem
from reach_platform.gateway.review import standing, votes

_LONGEST = timedelta(days=366)
_MOST_TOLD = 20  # the inbox has the rest


def name_stand_in(person: User, stand_in: User, *, first_day: date, last_day: date) -> Absence | Problem:
    """Whole days, in the person's own time zone."""
    today = timezone.now().astimezone(person.zone).date()
    if stand_in == person or not stand_in.is_active:
        return Problem(Code.BAD_REQUEST, _("Name another person, who can sign in."))
    if not (
        first_day <= last_day and today <= last_day <= today + _LONGEST and first_day >= today - _LONGEST
    ):
        return Problem(
            Code.BAD_REQUEST, _("The last day must not be before the first or today, nor over a year away.")
        )
    starts, ends = (
        datetime.combine(day, time(), person.zone) for day in (first_day, last_day + timedelta(days=1))
    )
    with transaction.atomic():
        absence = Absence.objects.get_or_create(
            person=person, stand_in=stand_in, starts_at=starts, ends_at=ends
        )[0]
        _record(absence, "named", Actor.person(person))
    tell_new_stand_ins()
    return absence


def tell_new_stand_ins() -> None:
    """Once, when an absence begins: what already waits was announced without them."""
    for absence in Absence.objects.current().filter(announced=False):
        with transaction.atomic():
            if not Absence.objects.filter(pk=absence.pk, announced=False).update(announced=True):
                continue
            gained = Approval.objects.awaiting(absence.stand_in).gained_through(absence)
            for approval in gained.order_by("created_at")[:_MOST_TOLD]:
                notifications.notify_stand_in(votes.behind(approval), absence.stand_in)


def end(*absences: Absence, actor: Actor) -> None:
    """With the standing approvals that have lapsed, such as those that these stand-ins gave."""
    with transaction.atomic():
        ended = [one for one in absences if Absence.objects.filter(pk=one.pk).delete()[0]]
        standing.withdraw_lapsed(actor=actor)
        for absence in ended:
            _record(absence, "ended", actor)


def end_lapsed(*, actor: Actor) -> None:
    """With each change of configuration, so that enabling a person again brings nothing back."""
    disabled = Q(person__is_active=False) | Q(stand_in__is_active=False)
    end(*Absence.objects.filter(disabled, ends_at__gt=timezone.now()), actor=actor)


def _record(absence: Absence, change: str, actor: Actor) -> None:
    body = {"change": change, "stand_in": absence.stand_in.username}
    body |= {"from": absence.starts_at.isoformat(), "until": absence.ends_at.isoformat()}
    record(Kind.STAND_IN_CHANGED, body, actor=actor.label, user=absence.person.username)
