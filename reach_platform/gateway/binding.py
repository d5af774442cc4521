"""What an approval agrees to, and whether that still holds."""

from dataclasses import asdict, replace
from typing import Any

from agent_reach import exact_json
from audit.signing import is_signed, sign
from probes.models import Action
from reach_platform.gateway import catalogue
from reach_platform.gateway.audience import Hold, audience_for
from reach_platform.gateway.checks import Decision, decide
from reach_platform.gateway.models import Call
from reach_platform.gateway.problems import Code, Problem


def _terms(call: Call, action: Action) -> str:
    # The contents as well as the revisions, so that a change made by SQL counts too.
    probe = action.probe
    terms: list[Any] = [str(call.id), call.agent_id, call.user_id, call.params, action.pk, call.round]
    terms += [action.revision, action.definition, probe.revision, probe.type, probe.config]
    terms += [
        call.user.username,
        call.user.department and call.user.department.name,
    ]  # the target is told both
    return exact_json.canonical(terms)


def digest_of(call: Call, action: Action) -> str:
    """Keyed, so that it can be shown without giving away sensitive parameters."""
    return sign("approval", _terms(call, action))


def still_binds(call: Call, action: Action) -> bool:
    return call.approval is None or is_signed("approval", _terms(call, action), call.approval.digest)


def readdress(call: Call, action: Action, further: list[Hold]) -> None:
    """Put the approval before today's approvers. What held the call once still holds it."""
    holds = [Hold(**hold) for hold in call.holds]
    holds += [hold for hold in further if replace(hold, why="") not in [replace(h, why="") for h in holds]]
    if call.approval and not call.approval.is_confirmation:
        audience_for(action, call.user, holds).address(call.approval)
        if len(holds) > len(call.holds):
            call.holds = [asdict(hold) for hold in holds]
            call.save(update_fields=["holds"])


def recheck(call: Call) -> Decision:
    """Every check again, on today's configuration. Only the session may have ended."""
    listing = catalogue.find(call.agent, call.user, call.action_name)
    known = listing or catalogue.Listing(call.action, False, 0)
    decision = Decision(
        call.key, call.user, known, call.params, call.utterance, call.depth, call.client_ip, call.created_at
    )
    if listing is None:
        message = f"{call.action_name} is no longer available to the agent {call.agent.slug}."
        decision.conclude("permission", Problem(Code.PERMISSION_DENIED, message))
    elif not decide(decision).problem and call.approval:
        outranked = (
            call.approval.is_confirmation and decision.audience and not decision.audience.is_confirmation
        )
        changed = Problem(
            Code.STALE_APPROVAL,
            f"The configuration, the target or the requester of {call.action_name} has changed since this was asked, "
            "so the request is void. Ask again if it is still wanted.",
        )
        binds = still_binds(call, listing.action) and decision.target == call.target and not outranked
        decision.conclude("approval", "same call, same revision" if binds else changed)
        if binds:
            readdress(call, listing.action, decision.holds)
    return decision
