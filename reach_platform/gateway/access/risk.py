"""Asking `decide` about a request: what it is told, and who must agree to what it holds."""

from dataclasses import replace
from datetime import timedelta
from typing import Any

from django.utils import timezone

from probes.models import Level
from reach_platform.accounts import grants
from reach_platform.gateway.access import session_input
from reach_platform.gateway.access.assessment import Assessment
from reach_platform.gateway.access.checks import run_checks
from reach_platform.gateway.errors import Code, Problem
from reach_platform.gateway.policy import engine, totals
from reach_platform.gateway.policy.approvers import requirements_for
from reach_platform.gateway.policy.context import PolicyContext
from reach_platform.gateway.policy.reasons import Cause, merged, reasons_of

_PRUNED = Problem(
    Code.POLICY_DENIED,
    "A rule's total cannot be worked out, because calls in its window have been pruned. Tell an administrator.",
    {"reason": "pruned_total"},
)
_NESTED = Problem(
    Code.POLICY_DENIED,
    "This call needs a person's approval, and a call that a probe makes cannot wait for one. Make it directly.",
    {"reason": "nested_approval"},
)


def judge(found: Assessment) -> Assessment:
    return find_people(weigh(found))


def weigh(found: Assessment) -> Assessment:
    return run_checks(found, {"risk": _risk})


def find_people(found: Assessment) -> Assessment:
    return run_checks(found, {"auth level": _people})


def context_of(found: Assessment) -> PolicyContext:
    """Without the totals and the session, which are read only where a rule needs them."""
    request, facts, undo = found.request, found.facts, found.request.undo
    undoer = grants.label(undo.asked_by or found.user) if undo else ""
    return PolicyContext.of(
        found.action,
        found.params,
        user=found.user,
        groups=grants.group_names(found.config.names_of(found.user)),
        agent=request.session.agent,
        ip=request.session.client_ip,
        now=timezone.now(),
        facts=facts.values if facts else None,
        follows_unknown=bool(facts and facts.follows_unknown),
        restores=bool(undo and undo.restores),
        remembered=list(found.remembered),
        again=request.again,
        unknown_params=request.unknown,
        unchecked_undo_by=undoer if undo and not undo.sees_changes else "",
        rewound_by=undoer if found.action.probe.kind.undo_needs_a_person else "",
    )


def _risk(found: Assessment) -> Assessment:
    config, request, stored = found.config, found.request, found.request.stored
    session, provenance = session_input.read(found)
    context = context_of(found)
    if session:
        context = context.with_session(
            session,
            provenance.sources,
            unsourced=provenance.held_params,
            is_unexpected=provenance.is_unexpected,
        )
    planned = request.in_plan.earlier if request.in_plan else ()
    earlier = totals.read(
        config.policies,
        context,
        revision=config.revision,
        stored=stored,
        edited=request.edited,
        planned=planned,
    )
    if earlier.sums:
        context = replace(context, totals=earlier.sums, unknown_totals=earlier.unknown)
    decision = engine.decide(context, config.policies)
    results: dict[str, Any] = {
        "provenance": provenance,
        "totals": earlier,
        "context": context,
        "decision": decision,
    }
    if decision.denial:
        return found.denied("risk", decision.denial, **results)
    if earlier.unknown and any(
        rule.total and totals.name_of(rule) in earlier.unknown for rule in decision.open_rules
    ):
        return found.denied("risk", _PRUNED, **results)
    if whys := [reason.why for reason in decision.reasons_beside_level]:
        return found.passed("risk", "; ".join(whys), verdict="hold", **results)
    return found.passed("risk", "no rule applies", **results)


def _people(found: Assessment) -> Assessment:
    action, user, decision, request = found.action, found.user, found.decision, found.request
    assert decision
    if not decision.reasons:
        is_immediate = action.level == Level.IMMEDIATE
        why = "level 1 runs at once" if is_immediate else f"auto_when is true: {action.auto_when}"
        return found.passed("auth level", why)
    if request.outer:
        return found.denied("auth level", _NESTED)
    # What held a call once still holds it.
    earlier = reasons_of(request.stored) if request.stored and not request.edited else []
    reasons = merged(earlier, decision.reasons)
    eventual = requirements_for(action, user, reasons, waited=timedelta.max)
    may_skip = decision.open_auto_when and all(reason.cause == Cause.LEVEL for reason in reasons)
    if not may_skip and (need := eventual.unmet(user, request.asked_by)):
        message = (
            f"Nobody is able to approve this: it needs {need.quorum} approver(s) besides the requester, and "
            "there are fewer. Tell the user to ask an administrator to name approvers."
        )
        return found.denied("auth level", Problem(Code.POLICY_DENIED, message, {"reason": "no_approver"}))
    requirements = requirements_for(action, user, reasons)
    is_own = requirements.is_confirmation
    why = "it needs the requester's confirmation" if is_own else f"it needs approval: {requirements}"
    return found.passed("auth level", why, verdict="hold", requirements=requirements)
