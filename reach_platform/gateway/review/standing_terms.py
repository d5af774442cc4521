"""What a standing approval covers."""

from dataclasses import dataclass, field
from datetime import timedelta
from decimal import Decimal
from typing import Any

from django.utils import timezone
from django.utils.translation import gettext as _

from agent_reach import exact_json
from audit.signing import is_signed, sign
from probes.units import seconds
from reach_platform.accounts.models import User
from reach_platform.gateway.errors import Code, Problem
from reach_platform.gateway.fingerprints import fingerprint
from reach_platform.gateway.models import Call, StandingApproval
from reach_platform.gateway.policy.approvers import ApprovalReason
from reach_platform.gateway.policy.engine import UNKNOWN_WRITE
from reach_platform.gateway.review.digest import configuration_terms


@dataclass(frozen=True)
class StandingTerms:
    """What is left out is the most that the action allows. A number is capped at its present value."""

    seconds: float | None = None
    calls: int | None = None
    fixed: list[str] = field(default_factory=list)
    caps: dict[str, Any] = field(default_factory=dict)


def is_number(value: Any) -> bool:
    return isinstance(value, int | float | Decimal) and not isinstance(value, bool)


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
    for name in {*terms.fixed, *terms.caps} - params.keys():
        return refusal(_("%s is not a parameter of this call.") % name[:64])
    for name, cap in terms.caps.items():
        if not (is_number(params[name]) and is_number(cap) and cap >= 0):
            return refusal(_("Only a number can be capped, at zero or more: %s.") % name)
    # A list or an object could hold any amount, so it must stay as it is.
    fixed = [name for name, value in params.items() if name in terms.fixed or isinstance(value, dict | list)]
    caps = {
        name: terms.caps.get(name, value)
        for name, value in params.items()
        if is_number(value) and name not in fixed
    }
    return StandingApproval(
        reviewer=reviewer,
        call=call,
        action=call.action,
        requester=call.user,
        agent=call.agent,
        fixed={name: params[name] for name in fixed},
        caps=caps,
        free=[name for name in params if name not in fixed and name not in caps],
        most_calls=calls,
        expires_at=timezone.now() + timedelta(seconds=span),
    )


def _reasons(call: Call) -> set[str]:
    return {hold["why"].partition(": ")[0] for hold in call.holds}


def still_covers(standing: StandingApproval, holds: list[ApprovalReason]) -> bool:
    """For a call that it has voted on, just before that runs."""
    return standing.withdrawn_at is None and {hold.why.partition(": ")[0] for hold in holds} <= set(
        standing.reasons
    )


def _signed_text(call: Call) -> str:
    return exact_json.canonical(configuration_terms(call, call.action))


def seal(standing: StandingApproval) -> None:
    standing.terms = sign("standing", _signed_text(standing.call))
    standing.reasons = sorted(_reasons(standing.call) - {UNKNOWN_WRITE.why})


def covers(standing: StandingApproval, call: Call) -> bool:
    """Not a call that waits for a reason which the approver did not see, or that has a further parameter."""
    params, allowed = call.params, call.action.standing_approvals
    capped = (
        is_number(params.get(name)) and 0 <= Decimal(str(params[name])) <= Decimal(str(cap))
        for name, cap in standing.caps.items()
    )
    return (
        standing.used < allowed["calls"]
        and timezone.now() < standing.created_at + timedelta(seconds=seconds(allowed["for"]))
        and params.keys() <= {*standing.fixed, *standing.caps, *standing.free}
        and fingerprint("", {name: params[name] for name in standing.fixed if name in params})
        == fingerprint("", standing.fixed)
        and all(capped)
        and not any(
            is_number(params.get(name)) or isinstance(params.get(name), dict | list) for name in standing.free
        )
        and _reasons(call) <= set(standing.reasons)
        and is_signed("standing", _signed_text(call), standing.terms)
    )
