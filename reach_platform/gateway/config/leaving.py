"""What disabling a person, or resetting their second factor, would end or strand, for whoever is about to do it."""

from django.db import transaction
from django.db.models import Q
from django.utils import timezone
from django.utils.translation import gettext as _

from approvals.models import Absence
from reach_platform.accounts.models import User
from reach_platform.gateway.config import stranded
from reach_platform.gateway.models import CANCELLABLE, Call, StandingApproval
from reach_platform.gateway.summaries import headline_of

_MOST_NAMED = 5


def effects_of_ending_keys(user: User) -> list[str]:
    return [*_keys(user), *_own_calls(Q(key__user=user))]


def effects_of_disabling(user: User) -> list[str]:
    standing = StandingApproval.objects.in_force().filter(Q(reviewer=user) | Q(on_behalf_of=user))
    absences = Absence.objects.filter(Q(person=user) | Q(stand_in=user), ends_at__gt=timezone.now())
    return [
        *_keys(user),
        *_own_calls(Q(user=user)),
        *_line(_("Standing approvals that end"), [headline_of(one.call) for one in standing]),
        *_line(_("Stand-ins that end"), [f"{one.person} → {one.stand_in}" for one in absences]),
        *_calls_of_others(user),
    ]


def _keys(user: User) -> list[str]:
    live = [key.name or key.prefix for key in user.keys.filter(revoked_at=None) if key.status == "active"]
    return _line(_("Keys and connections that end"), live)


def _own_calls(whose: Q) -> list[str]:
    calls = Call.objects.filter(whose, status__in=CANCELLABLE).select_related("action")
    return _line(_("Their own waiting calls, which end"), [*map(headline_of, calls)])


def _calls_of_others(user: User) -> list[str]:
    own = Call.objects.filter(status__in=CANCELLABLE, user=user)
    known = {*own, *stranded.stranded_calls(), *stranded.calls_short_of_votes(), *stranded.stranded_plans()}
    with transaction.atomic():  # tried and taken back, so that the rules of a vote are not repeated here
        User.objects.filter(pk=user.pk).update(is_active=False)
        waiting = [call for call in stranded.stranded_calls() if call not in known]
        queued = [call for call in stranded.calls_short_of_votes() if call not in known]
        plans = [plan for plan in stranded.stranded_plans() if plan not in known and plan.user != user]
        transaction.set_rollback(True)
    return [
        *_line(
            _("Waiting calls that will be stranded, with too few approvers"), [*map(headline_of, waiting)]
        ),
        *_line(_("Waiting plans that will be stranded, with too few approvers"), [*map(str, plans)]),
        *_line(_("Approved calls that lose a vote which they need"), [*map(headline_of, queued)]),
    ]


def _line(heading: str, names: list[str]) -> list[str]:
    more = ", …" if len(names) > _MOST_NAMED else ""
    return [f"{heading} ({len(names)}): {', '.join(names[:_MOST_NAMED])}{more}"] if names else []
