"""Naming a stand-in for the days that a person is away."""

from datetime import date, datetime, time, timedelta

from django.db import transaction
from django.utils import timezone
from django.utils.translation import gettext as _

from approvals.models import Absence
from audit.actors import Actor
from audit.chain import record
from audit.models import Kind
from reach_platform.accounts.models import User
from reach_platform.gateway.errors import Code, Problem

_LONGEST = timedelta(days=366)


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
    return absence


def end(absence: Absence, *, actor: Actor) -> None:
    with transaction.atomic():
        if Absence.objects.filter(pk=absence.pk).delete()[0]:
            _record(absence, "ended", actor)


def _record(absence: Absence, change: str, actor: Actor) -> None:
    body = {"change": change, "stand_in": absence.stand_in.username}
    body |= {"from": absence.starts_at.isoformat(), "until": absence.ends_at.isoformat()}
    record(Kind.STAND_IN_CHANGED, body, actor=actor.label, user=absence.person.username)
