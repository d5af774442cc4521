"""What a standing approval covers."""

from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from django.utils import timezone
from django.utils.translation import gettext as _

from agent_reach import exact_json
from approvals.models import Absence, AbsenceQuerySet
from audit.signing import is_signed, sign
from probes.units import seconds
from reach_platform.accounts.models import User
from reach_platform.gateway.errors import Code, Problem
from reach_platform.gateway.fingerprints import fingerprint
from reach_platform.gateway.models import Call, StandingApproval
from reach_platform.gateway.policy.approvers import requirements_for
from reach_platform.gateway.policy.reasons import AFTER_UNTRUSTED, Cause, Reason, reasons_of
from reach_platform.gateway.review.amounts import is_cap, is_within
from reach_platform.gateway.review.digest import configuration_terms

# The user answers these beside a standing approval, so they are no part of it.
_THE_USERS = (*AFTER_UNTRUSTED, Cause.BEYOND_STANDING)
_NEVER_COVERED = {Cause.UNKNOWN_WRITE.value, Cause.AGAIN.value}


@dataclass(frozen=True)
class StandingTerms:
    """A parameter is fixed unless `free` or `caps` names it. Time and calls default to the most allowed."""

    seconds: float | None = None
    calls: int | None = None
    free: list[str] = field(default_factory=list)
    caps: dict[str, Any] = field(default_factory=dict)
    fixed: list[str] = field(default_factory=list)


def is_offered(call: Call) -> bool:
    return bool(call.action.standing_approvals) and not (
        call.undoes_id or call.question_id or call.action.setting("fresh_mfa")
    )


def draft(
    call: Call, params: dict[str, Any], terms: StandingTerms, reviewer: User
) -> StandingApproval | Problem:
    """Unsaved and unsigned. `params` are the call's, with the edits that come with this vote."""

    def refusal(message: str) -> Problem:
        return Problem(Code.INVALID_PARAMS, message, {"params": ["standing"]})

    if not is_offered(call):
        return refusal(_("This action does not allow standing approvals."))
    allowed = call.action.standing_approvals
    span, calls = terms.seconds or seconds(allowed["for"]), terms.calls or allowed["calls"]
    if span > seconds(allowed["for"]) or calls > allowed["calls"]:
        return refusal(
            _("A standing approval of this action lasts at most %(for)s, and covers at most %(calls)d calls.")
            % allowed
        )
    named = [*{*terms.fixed}, *{*terms.free}, *terms.caps]
    for name in named:
        if name not in params:
            return refusal(_("%s is not a parameter of this call.") % name[:64])
        if named.count(name) > 1:
            return refusal(_("%s can be fixed, free or capped, but only one of these.") % name)
    for name, cap in terms.caps.items():
        if not is_cap(params[name], like=params[name]):
            return refusal(_("Only an amount of zero or more can be capped, and %s is none.") % name)
        if not is_cap(cap, like=params[name]):
            return refusal(_("The cap of %s must be an amount of zero or more, in the same unit.") % name)
    return StandingApproval(
        reviewer=reviewer,
        call=call,
        action=call.action,
        requester=call.user,
        agent=call.agent,
        fixed={name: value for name, value in params.items() if name not in (*terms.free, *terms.caps)},
        caps=terms.caps,
        free=[name for name in params if name in terms.free],
        most_calls=calls,
        expires_at=timezone.now() + timedelta(seconds=span),
    )


def _keys(reasons: list[Reason]) -> set[str]:
    return {reason.key for reason in reasons if reason.cause not in _THE_USERS}


def _reasons_answered_by(person: User, call: Call, reasons: list[Reason]) -> set[str]:
    """The reasons to wait that this person's vote would answer today."""
    waited = timezone.now() - call.created_at

    def is_theirs(reason: Reason) -> bool:
        needs = requirements_for(call.action, call.user, [reason], waited=waited).needs
        return any(need.includes(person) for need in needs)

    return _keys([reason for reason in reasons if is_theirs(reason)])


def _absences(standing: StandingApproval) -> AbsenceQuerySet:
    return Absence.objects.current().filter(person=standing.voter, stand_in=standing.reviewer)


def _signed_text(call: Call) -> str:
    return exact_json.canonical(configuration_terms(call, call.action))


def seal(standing: StandingApproval, *, on_behalf_of: User | None) -> None:
    """Binds it to today's configuration, and to the person whose vote it is given with."""
    call = standing.call
    standing.terms, standing.on_behalf_of = sign("standing", _signed_text(call)), on_behalf_of
    standing.reasons = sorted(_keys(reasons_of(call)) - _NEVER_COVERED)
    standing.own_reasons = sorted(_reasons_answered_by(standing.voter, call, reasons_of(call)))
    if absence := _absences(standing).order_by("ends_at").last():
        standing.expires_at = min(standing.expires_at, absence.ends_at)


def has_lapsed(standing: StandingApproval) -> bool:
    """Whether one of its people is disabled, or its giver may no longer decide what they gave it for."""
    if not all(one.is_active for one in (standing.reviewer, standing.voter, standing.requester)):
        return True
    if standing.on_behalf_of and not _absences(standing).exists():
        return True
    reasons = reasons_of(standing.call)
    return not set(standing.own_reasons) & _keys(reasons) <= _reasons_answered_by(
        standing.voter, standing.call, reasons
    )


def still_covers(standing: StandingApproval, call: Call, reasons: list[Reason]) -> bool:
    """What must hold when it votes on a call, and again just before that call runs."""
    params, approved = call.params, standing.call.params
    return (
        standing.withdrawn_at is None
        and params.keys() <= {*standing.fixed, *standing.caps, *standing.free}
        and fingerprint("", {name: params[name] for name in standing.fixed if name in params})
        == fingerprint("", standing.fixed)
        and all(is_within(params.get(n), cap=cap, like=approved[n]) for n, cap in standing.caps.items())
        and _keys(reasons) <= set(standing.reasons)
        and _reasons_answered_by(standing.voter, call, reasons) <= set(standing.own_reasons)
        and not has_lapsed(standing)
    )


def covers(standing: StandingApproval, call: Call) -> bool:
    allowed = call.action.standing_approvals
    return (
        standing.used < allowed["calls"]
        and timezone.now() < standing.created_at + timedelta(seconds=seconds(allowed["for"]))
        and still_covers(standing, call, reasons_of(call))
        and is_signed("standing", _signed_text(call), standing.terms)
    )
