"""Who is asking, and for what: identity, grant, parameters and bounds. The first denial ends the checks."""

import logging
import traceback
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from django.db import DatabaseError

from agent_reach import ProbeError, exact_json
from audit.redaction import MASK
from probes.credentials import identity_for
from probes.models import Action, Probe
from probes.parameters import normalize_params, validate_params
from reach_platform.accounts import credentials, grants
from reach_platform.accounts.models import Agent, Key, User
from reach_platform.gateway.access.assessment import Assessment
from reach_platform.gateway.access.config import Config
from reach_platform.gateway.access.request import CallRequest
from reach_platform.gateway.errors import UNKNOWN_ACTION, Code, Problem
from reach_platform.gateway.limits import suspension
from reach_platform.gateway.models import Call
from reach_platform.gateway.outbound.handlers import handler_for
from reach_platform.gateway.shaping.results import shaping_for
from reach_platform.gateway.sources import grounding
from reach_platform.gateway.tracing import DEEPEST

logger = logging.getLogger(__name__)

Check = Callable[[Assessment], Assessment]


def authorize(config: Config, request: CallRequest) -> Assessment | Problem:
    """A bare Problem where there is nothing to assess: the caller is not signed in, or there is no such action."""
    session = config.session(request.session.id, client_ip=request.session.client_ip)
    if request.is_from_agent and (fault := credentials.session_problem(session)):
        return Problem(Code.UNAUTHENTICATED, fault)
    action = config.action(session.agent, request.action)
    if action is None and (asked := request.stored or (request.in_plan and request.in_plan.step)):
        message = f"{request.action} is no longer available to the agent {session.agent.slug}."
        found = Assessment(config, replace(request, session=session), asked.action)
        return found.denied("permission", Problem(Code.PERMISSION_DENIED, message))
    if action is None:
        return UNKNOWN_ACTION
    params = request.params if request.stored else normalize_params(action.parameters, request.params)
    found = Assessment(
        config, replace(request, session=session, params=params), action, remembered=request.remembered
    )
    suspended_until = config.suspended_until(session.agent, session.user)
    if suspended_until and not (request.was_admitted or request.asked_by):
        return found.denied("limits", suspension.refusal(suspended_until))
    # Permission comes before parameters, so that errors do not describe an action to someone without it.
    checks = {
        "identity": _identity,
        "permission": _permission,
        "parameters": _parameters,
        "boundary": _boundary,
    }
    return run_checks(found, checks)


def run_checks(found: Assessment, checks: Mapping[str, Check]) -> Assessment:
    """A check that raises denies."""
    for name, check in checks.items():
        if found.problem:
            break
        try:
            found = check(found)
        except ProbeError as error:
            found = found.denied(name, Problem.of(error))
        except DatabaseError:
            raise
        except Exception as error:
            logger.error("The %s check on %s raised %s.", name, found.action.name, type(error).__name__)
            problem = Problem(
                Code.POLICY_DENIED, f"The {name} check could not be made. Tell an administrator."
            )
            found = found.denied(name, problem, notes={"stack": traceback.format_exc()})
    return found


def identity_problem(
    key: Key, user: User, *, acts_for: Callable[[Agent, User], bool] = grants.acts_for
) -> Problem | None:
    if fault := credentials.key_problem(key, user):
        return Problem(Code.PERMISSION_DENIED, fault)
    if (key.user_id is None or key.self_made) and not acts_for(key.agent, user):
        message = f"The agent {key.agent.slug} may no longer act for {user.username}."
        return Problem(Code.PERMISSION_DENIED, message)
    return None


def exposure_problem(probe: Probe, key: Key) -> Problem | None:
    exposure, by_score = probe.health.exposure, probe.exposure == Probe.Exposure.AUTO
    if exposure == Probe.Exposure.OPEN or (exposure == Probe.Exposure.PILOT and key.pilot):
        return None
    if by_score and probe.missing_secrets():
        return None  # which is why it scored badly, and the boundary check says so better
    state = "closed" if exposure == Probe.Exposure.CLOSED else "open to pilot sessions only"
    why = f", because its score is {probe.health.score}" if by_score else ""
    message = f"The probe {probe.slug} is {state}{why}. Tell the user to ask an administrator."
    return Problem(Code.POLICY_DENIED, message, {"reason": "exposure", "exposure": exposure})


def _identity(found: Assessment) -> Assessment:
    key, user = found.request.session.key, found.user
    # Also for an agent that has been stopped, which is when undo is needed most.
    if asker := found.request.asked_by:
        if user.is_active and asker.is_active and (asker == user or asker.is_superuser):
            return found.passed("identity", f"{asker.username} asks in the admin, for {user.username}")
        message = f"{asker.username} may not ask this for {user.username}."
        return found.denied("identity", Problem(Code.PERMISSION_DENIED, message))
    if problem := identity_problem(key, user, acts_for=found.config.acts_for):
        return found.denied("identity", problem)
    basis = "by personal key" if key.user_id else "under acts_for"
    return found.passed("identity", f"{key.agent.slug} acts for {user.username} {basis}")


def _permission(found: Assessment) -> Assessment:
    action, name = found.action, found.user.username
    if not found.config.may_call(found.user, action):
        message = f"{name} is not allowed to call {action.name}. Tell the user to ask an administrator."
        return found.denied("permission", Problem(Code.PERMISSION_DENIED, message))
    if action.withheld:
        message = f"{action.name} is withheld. {action.get_withheld_display()} Tell the user to ask an administrator."
        return found.denied("permission", Problem(Code.POLICY_DENIED, message, {"reason": "withheld"}))
    if problem := exposure_problem(action.probe, found.request.session.key):
        return found.denied("permission", problem)
    return found.passed(
        "permission", f"the agent lists {action.probe.slug}, and {name} is granted {action.name}"
    )


def _has_seen_masks(found: Assessment) -> bool:
    """Otherwise `***` is just text, as in Markdown."""
    session = found.request.session
    return bool(
        found.action.probe.config.get("masked_columns")
        or found.config.shows_masks(session.agent)
        or Call.objects.filter(session_id=session.pk, scrubbed=True).exists()
    )


def _masked_values(found: Assessment) -> Problem | None:
    action, request = found.action, found.request
    if not action.is_write or request.undo or request.stored:
        return None
    names = [name for name, value in found.params.items() if MASK in exact_json.dumps(value)]
    if names and _has_seen_masks(found):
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


def _without_required(schema: dict[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    return (
        schema | {"required": [one for one in schema.get("required", ()) if one not in names]}
        if names
        else schema
    )


def _parameters(found: Assessment) -> Assessment:
    request, action = found.request, found.action
    if problem := (request.in_plan and request.in_plan.fault) or _masked_values(found):
        return found.denied("parameters", problem)
    validate_params(_without_required(action.parameters, request.unknown), found.params)
    if parameter := revealing_parameter(action, found.user, found.params):
        message = f"`{parameter}` could reveal a field that is hidden from you. Ask without it."
        return found.denied("parameters", Problem(Code.INVALID_PARAMS, message, {"params": [parameter]}))
    if action.require_utterance and not (request.utterance.strip() or request.undo):
        message = "This action needs the user's own words. Call again with them in `utterance`."
        return found.denied("parameters", Problem(Code.NEEDS_CLARIFICATION, message, {"params": []}))
    if request.was_admitted or not request.utterance.strip():  # it is grounded only once
        return found.passed("parameters", "they fit the schema")
    return _grounding(found)


def _grounding(found: Assessment) -> Assessment:
    action, words, user = found.action, found.request.utterance, found.user
    links = found.request.in_plan.step.links if found.request.in_plan else ()
    given = {name: value for name, value in found.params.items() if name not in links}
    origins = grounding.trace(
        action, given, words=words, session=found.request.session, revision=found.config.revision
    )
    if origins.invented:
        return found.denied(
            "parameters", grounding.clarification(action, origins.invented, words=words, user=user)
        )
    remembered = tuple(name for name in found.params if name in (*found.remembered, *origins.remembered))
    why = "they fit the schema, and each number and date has a source"
    return found.passed("parameters", why, remembered=remembered)


def _target(found: Assessment) -> str:
    """Empty where it depends on a parameter that a plan fills in later."""
    try:
        return handler_for(found.action.probe).target(found.action, found.params, found.request.session)
    except (ProbeError, KeyError) as error:
        if found.request.unknown and getattr(error, "code", "") != Code.OUT_OF_BOUNDS:
            return ""
        raise


def _boundary(found: Assessment) -> Assessment:
    action, probe, target = found.action, found.action.probe, _target(found)
    identity_for(probe, None if action.overrides else found.user)
    if found.request.depth > DEEPEST:
        problem = Problem(
            Code.POLICY_DENIED, f"Calls may be nested at most {DEEPEST} deep.", {"reason": "too_deep"}
        )
        return found.denied("boundary", problem, target=target)
    return found.passed("boundary", f"within the bounds of {probe.slug}", target=target)
