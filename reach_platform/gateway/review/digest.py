"""What an approval agrees to, and whether that still holds."""

from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

from django.utils import timezone

from agent_reach import exact_json
from audit.signing import is_signed, sign
from probes.credentials import personal_credential
from probes.models import Action
from probes.units import seconds
from reach_platform.gateway.access.assessment import Assessment, Facts
from reach_platform.gateway.access.checks import authorize
from reach_platform.gateway.access.config import Config
from reach_platform.gateway.access.request import CallRequest
from reach_platform.gateway.access.risk import judge
from reach_platform.gateway.errors import Code, Problem
from reach_platform.gateway.models import Call
from reach_platform.gateway.outbound.handlers import handler_for
from reach_platform.gateway.policy.approvers import requirements_for
from reach_platform.gateway.policy.reasons import Reason, as_stored, merged, reasons_of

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


def binding_of(call: Call, action: Action, digest: str) -> str:
    return sign("binding", _terms(call, action, digest))


def bind(call: Call, action: Action) -> str:
    """Sets `call.binding`, and returns the digest that votes name. Both are keyed, so they give nothing away."""
    digest = sign("approval", _terms(call, action, ""))
    call.binding = binding_of(call, action, digest)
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
    return is_signed("binding", _terms(call, action, call.approval.digest), call.binding)


def refresh_approvers(call: Call, action: Action, further: Iterable[Reason] = ()) -> None:
    """Puts the approval before today's approvers. What held the call once still holds it."""
    if call.approval is None:
        return
    reasons, waited = merged(reasons_of(call), further), timezone.now() - call.created_at
    requirements_for(action, call.user, reasons, waited=waited).address(
        call.approval, asked_at=call.created_at
    )
    if len(reasons) > len(call.holds):
        call.holds = as_stored(reasons)
        call.save(update_fields=["holds"])


def check_terms(found: Assessment) -> Assessment:
    """For a stored call: whether it would still be sent as its approval says."""
    call = found.request.stored
    if found.problem or not (call and call.approval):
        return found
    if digest_matches(call, found.action) and found.target == call.target:
        return found.passed("approval", "same call, same terms")
    return found.denied("approval", void_problem(call.action_name))


def void_problem(action: str) -> Problem:
    message = (
        f"The configuration, credential, target or requester of {action} has changed since this was "
        "asked, so the request is void. Ask again if it is still wanted."
    )
    return Problem(Code.STALE_APPROVAL, message)


def reauthorize(config: Config, call: Call, *, edited: bool = False) -> Assessment:
    """The checks again, but for the policies. Only the session may have ended."""
    found = authorize(config, CallRequest.of_stored(call, edited=edited))
    assert isinstance(found, Assessment)
    return check_terms(found)


def recheck(config: Config, call: Call, *, edited: bool = False, facts: Facts | None = None) -> Assessment:
    """Without fresh `facts` it uses the stored ones, and a rule that needs another waits for the worker's check."""
    stored = Facts(call.facts or {}, tuple((call.context or {}).get("sensitive", ())))
    return judge(replace(reauthorize(config, call, edited=edited), facts=facts or stored))
