"""What an approval agrees to, and whether that still holds."""

from dataclasses import asdict, replace
from datetime import datetime, timedelta
from typing import Any

from django.utils import timezone

from agent_reach import exact_json
from audit.signing import is_signed, sign
from probes.credentials import personal_credential
from probes.models import Action
from probes.units import seconds
from reach_platform.gateway.access.checks import ACCESS_CHECKS, POLICY_CHECKS, Checks, decide
from reach_platform.gateway.errors import Code, Problem
from reach_platform.gateway.models import CANCELLABLE, Call
from reach_platform.gateway.outbound.handlers import handler_for
from reach_platform.gateway.policy import catalogue
from reach_platform.gateway.policy.approvers import ApprovalReason, requirements_for
from reach_platform.gateway.policy.decision import Decision, Facts

_UNBOUND_ACTION_KEYS = ("response_headers",)


def _request(call: Call, action: Action) -> list[Any]:
    return [str(call.id), call.agent_id, call.user_id, call.params, action.pk, call.round]


def _requester(call: Call) -> list[Any]:
    """The target is told both."""
    return [call.user.username, call.user.department and call.user.department.name]


def configuration_terms(call: Call, action: Action) -> dict[str, Any]:
    """How it is sent, where, with which credential, and how many must agree. Access tokens are not in it."""
    probe, config = action.probe, action.probe.kind.config
    personal = config.personal_keys() and not action.overrides
    return {
        "requester": _requester(call),
        "action": {key: value for key, value in action.definition.items() if key not in _UNBOUND_ACTION_KEYS},
        "pin": action.pinned and action.pinned["digest"],
        "probe": [probe.type, {key: v for key, v in probe.config.items() if key not in config.unbound_keys}],
        "recipient": handler_for(probe).recipient_address(action, call.params),
        "secrets": probe.secrets | (personal_credential(probe, call.user) if personal else {}),
        "settings": [action.effect, action.overrides, action.level, action.setting("quorum")],
    }


def _terms(call: Call, action: Action, digest: str) -> str:
    undo = {"undoes": [str(call.undoes_id), call.restores]} if call.undoes_id else {}
    return exact_json.canonical(
        {"digest": digest, "request": _request(call, action)} | undo | configuration_terms(call, action)
    )


def _terms_of_release_0_1(call: Call, action: Action) -> str:
    probe = action.probe
    configuration = [action.revision, action.definition, probe.revision, probe.type, probe.config]
    return exact_json.canonical([*_request(call, action), *configuration, *_requester(call)])


def bind(call: Call, action: Action) -> str:
    """Sets `call.binding`, and returns the digest that votes name. Both are keyed, so they give nothing away."""
    digest = sign("approval", _terms(call, action, ""))
    call.binding = sign("binding", _terms(call, action, digest))
    return digest


def approval_deadline(action: Action) -> datetime:
    return timezone.now() + timedelta(seconds=seconds(action.setting("approval_ttl")))


def start_new_round(call: Call, action: Action, *, extend: bool = False) -> None:
    """Earlier votes no longer count. The caller holds the call's lock, and has checked that it is not void."""
    assert call.approval
    call.round += 1
    if extend:
        call.approval.expires_at = max(call.approval.expires_at, approval_deadline(action))
    call.approval.reopen(bind(call, action))
    call.save(update_fields=["round", "binding"])


def digest_matches(call: Call, action: Action) -> bool:
    if call.approval is None:
        return True
    if not call.binding:
        return is_signed("approval", _terms_of_release_0_1(call, action), call.approval.digest)
    return is_signed("binding", _terms(call, action, call.approval.digest), call.binding)


def upgrade_bindings() -> None:
    """Before any configuration changes, bind the calls that release 0.1 left waiting. Their digests stay."""
    old = Call.objects.filter(status__in=CANCELLABLE, approval__isnull=False, binding="")
    for call in old.order_by():
        if call.approval and digest_matches(call, call.action):
            binding = sign("binding", _terms(call, call.action, call.approval.digest))
            old.filter(pk=call.pk, round=call.round).update(binding=binding)


def refresh_approvers(call: Call, action: Action, further: list[ApprovalReason]) -> None:
    """Put the approval before today's approvers. What held the call once still holds it."""
    holds = [ApprovalReason(**hold) for hold in call.holds]
    holds += [hold for hold in further if replace(hold, why="") not in [replace(h, why="") for h in holds]]
    if call.approval and not call.approval.is_confirmation:
        waited = timezone.now() - call.created_at
        requirements_for(action, call.user, holds, waited=waited).address(
            call.approval, asked_at=call.created_at
        )
        if len(holds) > len(call.holds):
            call.holds = [asdict(hold) for hold in holds]
            call.save(update_fields=["holds"])


def recheck(
    call: Call,
    checks: Checks = ACCESS_CHECKS | POLICY_CHECKS,
    *,
    edited: bool = False,
    facts: Facts | None = None,
) -> Decision:
    """The checks again, on today's configuration. Only the session may have ended.

    A total counts the calls that came before this one, or all others if this one is `edited`.
    Without fresh `facts` it uses the stored ones, and a rule that needs another waits for the worker's check.
    """
    resolved = catalogue.find(call.agent, call.user, call.action_name)
    known = resolved or catalogue.ResolvedAction(call.action, False, 0)
    decision = Decision(call.key, call.user, known, call.params, call.utterance, call.depth, call.client_ip)
    decision.call_id, decision.asked_at = call.id, None if edited else call.created_at
    asked = call.context or {}
    decision.session_id, decision.session = call.session_id, asked.get("session")
    decision.facts = facts or Facts(call.facts or {}, asked.get("sensitive", []))
    decision.is_undo, decision.asked_by, decision.sensitive = (
        bool(call.undoes_id),
        call.asked_by,
        call.sensitive,
    )
    decision.restores = call.restores
    if resolved is None:
        message = f"{call.action_name} is no longer available to the agent {call.agent.slug}."
        decision.conclude("permission", Problem(Code.PERMISSION_DENIED, message))
    elif not decide(decision, checks).problem and call.approval:
        outranked = (
            call.approval.is_confirmation
            and decision.requirements
            and not decision.requirements.is_confirmation
        )
        changed = Problem(
            Code.STALE_APPROVAL,
            f"The configuration, credential, target or requester of {call.action_name} has changed since this was "
            "asked, so the request is void. Ask again if it is still wanted.",
        )
        binds = digest_matches(call, resolved.action) and decision.target == call.target and not outranked
        decision.conclude("approval", "same call, same terms" if binds else changed)
        if binds and decision.policy:
            refresh_approvers(call, resolved.action, decision.holds)
    return decision
