"""The checks on a call, in order. The first denial ends them, and a check that raises denies."""

import logging
import traceback
from collections.abc import Callable
from dataclasses import replace
from datetime import timedelta
from functools import lru_cache
from typing import Any
from uuid import UUID

from django.db import DatabaseError
from django.utils import timezone

from agent_reach import ProbeError, exact_json
from audit.redaction import MASK
from probes.credentials import identity_for
from probes.models import Action, Level, Probe
from probes.parameters import validate_params
from reach_platform.accounts import credentials, grants
from reach_platform.accounts.models import Agent, Key, User
from reach_platform.gateway.errors import Code, Problem
from reach_platform.gateway.grounding import sources
from reach_platform.gateway.outbound.handlers import handler_for
from reach_platform.gateway.policy import engine, session_history, totals
from reach_platform.gateway.policy.approvers import ApprovalReason, requirements_for
from reach_platform.gateway.policy.context import PolicyContext
from reach_platform.gateway.policy.decision import Decision
from reach_platform.gateway.shaping.results import is_shown_masks, shaping_for
from reach_platform.gateway.tracing import DEEPEST

logger = logging.getLogger(__name__)


@lru_cache(maxsize=4096)
def _acts_for_at(agent: Agent, user: User, revision: int) -> bool:
    """Every change of `acts_for` or of membership makes a new revision of the configuration."""
    return grants.acts_for(agent, user)


def identity_problem(key: Key, user: User, *, revision: int = 0) -> Problem | None:
    if fault := credentials.key_problem(key, user):
        return Problem(Code.PERMISSION_DENIED, fault)
    if (key.user_id is None or key.self_made) and not (
        _acts_for_at(key.agent, user, revision) if revision else grants.acts_for(key.agent, user)
    ):
        return Problem(
            Code.PERMISSION_DENIED, f"The agent {key.agent.slug} may no longer act for {user.username}."
        )
    return None


def exposure_problem(probe: Probe, key: Key) -> Problem | None:
    exposure, by_score = probe.standing.exposure, probe.exposure == Probe.Exposure.AUTO
    if exposure == Probe.Exposure.OPEN or (exposure == Probe.Exposure.PILOT and key.pilot):
        return None
    if by_score and probe.missing_secrets():
        return None  # which is why it scored badly, and the boundary check says so better
    state = "closed" if exposure == Probe.Exposure.CLOSED else "open to pilot sessions only"
    why = f", because its score is {probe.standing.score}" if by_score else ""
    message = f"The probe {probe.slug} is {state}{why}. Tell the user to ask an administrator."
    return Problem(Code.POLICY_DENIED, message, {"reason": "exposure", "exposure": exposure})


def _identity(decision: Decision) -> str | Problem:
    key, user = decision.key, decision.user
    # Also for an agent that has been stopped, which is when undo is needed most.
    if asker := decision.asked_by:
        if user.is_active and asker.is_active and (asker == user or asker.is_superuser):
            return f"{asker.username} asks in the admin, for {user.username}"
        return Problem(Code.PERMISSION_DENIED, f"{asker.username} may not ask this for {user.username}.")
    basis = "by personal key" if key.user_id else "under acts_for"
    return (
        identity_problem(key, user, revision=decision.resolved.revision)
        or f"{key.agent.slug} acts for {user.username} {basis}"
    )


def _permission(decision: Decision) -> str | Problem:
    action, name = decision.action, decision.user.username
    if not decision.resolved.granted:
        message = f"{name} is not allowed to call {action.name}. Tell the user to ask an administrator."
        return Problem(Code.PERMISSION_DENIED, message)
    if action.withheld:
        message = f"{action.name} is withheld. {action.get_withheld_display()} Tell the user to ask an administrator."
        return Problem(Code.POLICY_DENIED, message, {"reason": "withheld"})
    allowed = f"the agent lists {action.probe.slug}, and {name} is granted {action.name}"
    return exposure_problem(action.probe, decision.key) or allowed


def _masked_values(decision: Decision) -> Problem | None:
    if not decision.action.is_write or decision.is_undo or decision.call_id:
        return None
    names = [name for name, value in decision.params.items() if MASK in exact_json.dumps(value)]
    if names and (
        decision.action.probe.config.get("masked_columns")
        or is_shown_masks(decision.key.agent_id, decision.resolved.revision)
    ):
        message = f"{names[0]} holds {MASK}, the sign of a masked value, which would overwrite the real one. "
        message += "Leave it out, or ask the user for it."
        return Problem(Code.INVALID_PARAMS, message, {"params": names, "reason": "masked_value"})
    return None


def revealing_parameter(action: Action, user: User, params: dict[str, Any]) -> str | None:
    """`keep` and `mask` go by names, so a caller may not choose other names for what they hide."""
    if shaping := shaping_for(action, user):
        for field, parameter in action.probe.kind.renamed_fields(action.defined, params).items():
            if shaping.hides(field):
                return parameter
    return None


def _parameters(decision: Decision) -> str | Problem:
    if problem := _masked_values(decision):
        return problem
    validate_params(decision.action.parameters, decision.params)
    if parameter := revealing_parameter(decision.action, decision.user, decision.params):
        message = f"`{parameter}` could reveal a field that is hidden from you. Ask without it."
        return Problem(Code.INVALID_PARAMS, message, {"params": [parameter]})
    if decision.action.require_utterance and not (decision.utterance.strip() or decision.is_undo):
        message = "This action needs the user's own words. Call again with them in `utterance`."
        return Problem(Code.NEEDS_CLARIFICATION, message, {"params": []})
    # Grounded only once.
    if not decision.utterance.strip() or decision.session_id is None or decision.call_id:
        return "they fit the schema"
    return _grounding(decision, decision.session_id)


def _grounding(decision: Decision, session_id: UUID) -> str | Problem:
    action, words, user = decision.action, decision.utterance, decision.user
    origins = sources.trace(action, decision.params, words=words, user=user, session_id=session_id)
    if origins.invented:
        return sources.clarification(action, origins.invented, words=words, user=user)
    decision.remembered = [
        name for name in decision.params if name in (*decision.remembered, *origins.remembered)
    ]
    if decision.remembered and action.is_write:
        decision.holds.append(
            ApprovalReason(f"remembered values: {', '.join(decision.remembered)}", confirm=True)
        )
    return "they fit the schema, and each number and date has a source"


def _boundary(decision: Decision) -> str | Problem:
    probe = decision.action.probe
    decision.target = handler_for(probe).target(decision)
    identity_for(probe, None if decision.action.overrides else decision.user)
    if decision.depth > DEEPEST:
        return Problem(
            Code.POLICY_DENIED, f"Calls may be nested at most {DEEPEST} deep.", {"reason": "too_deep"}
        )
    return f"within the bounds of {probe.slug}"


def context_of(decision: Decision) -> PolicyContext:
    """Without the totals and the session, which are read only where a rule needs them."""
    return PolicyContext.of(
        decision.action,
        decision.params,
        user=decision.user,
        groups=grants.group_names_at(decision.user.pk, decision.resolved.revision),
        agent=decision.key.agent,
        ip=decision.ip,
        now=timezone.now(),
        facts=decision.facts.values if decision.facts else None,
    )


def _risk(decision: Decision) -> str | Problem:
    action, policies = decision.action, engine.policies_at(decision.resolved.revision)
    if decision.call_id is None and (spent := handler_for(action.probe).allowance(decision)):
        return spent
    context = context_of(decision)
    if decision.session_id and engine.reads_session(policies, action):
        context = replace(context, session=decision.session or session_history.read(decision.session_id))
    sums = totals.read(policies, context, before=decision.asked_at, excluding=decision.call_id)
    follows_unknown = bool(decision.facts and decision.facts.unknown_writes)
    decision.context = replace(
        context, totals=sums, follows_unknown=follows_unknown, restores=decision.restores
    )
    decision.policy = found = engine.evaluate(decision.context, policies)
    decision.holds += found.rule_holds
    return found.denial or "; ".join(hold.why for hold in found.rule_holds) or "no rule applies"


def _auth_level(decision: Decision) -> str | Problem:
    action = decision.action
    if decision.policy and decision.policy.level_hold:
        decision.holds.append(decision.policy.level_hold)
    if not decision.holds:
        return (
            "level 1 runs at once"
            if action.level == Level.IMMEDIATE
            else f"auto_when holds: {action.auto_when}"
        )
    requirements = requirements_for(action, decision.user, decision.holds)
    eventual = requirements_for(action, decision.user, decision.holds, waited=timedelta.max)
    may_skip = decision.policy and decision.policy.open_auto_when and not decision.policy.rule_holds
    if not may_skip and (need := eventual.unmet(decision.user, decision.asked_by)):
        return Problem(
            Code.POLICY_DENIED,
            f"Nobody is able to approve this: it needs {need.quorum} approver(s) besides the requester, and "
            "there are fewer. Tell the user to ask an administrator to name approvers.",
            {"reason": "no_approver"},
        )
    decision.requirements = requirements
    return (
        "it needs the requester's confirmation"
        if requirements.is_confirmation
        else f"it needs approval: {requirements}"
    )


Checks = dict[str, Callable[[Decision], str | Problem]]
# Permission comes before parameters, so that errors do not describe an action to someone without it.
ACCESS_CHECKS: Checks = {
    "identity": _identity,
    "permission": _permission,
    "parameters": _parameters,
    "boundary": _boundary,
}
# Where a total applies, these run in the transaction that stores the call, which makes it exact.
POLICY_CHECKS: Checks = {"risk": _risk, "auth level": _auth_level}


def decide(decision: Decision, checks: Checks = ACCESS_CHECKS | POLICY_CHECKS) -> Decision:
    for name, check in () if decision.problem else checks.items():
        try:
            finding = check(decision)
        except ProbeError as error:
            finding = Problem.of(error)
        except DatabaseError:
            raise
        except Exception as error:
            logger.error("The %s check on %s raised %s.", name, decision.action.name, type(error).__name__)
            decision.stack = traceback.format_exc()
            finding = Problem(
                Code.POLICY_DENIED, f"The {name} check could not be made. Tell an administrator."
            )
        decision.conclude(name, finding)
        if decision.problem:
            break
    return decision
