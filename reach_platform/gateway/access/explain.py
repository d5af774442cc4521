"""What an agent can do for a person, and why or why not. It reads, and calls nothing."""

from dataclasses import dataclass, replace

from django.utils import timezone
from django.utils.translation import gettext as _

from probes.credentials import personal_credential
from probes.models import Action, Probe
from reach_platform.accounts import grants
from reach_platform.accounts.models import Agent, Key, User
from reach_platform.gateway.access import config
from reach_platform.gateway.access.checks import exposure_problem
from reach_platform.gateway.limits import breaker
from reach_platform.gateway.policy import teams
from reach_platform.gateway.policy.approvers import requirements_for
from reach_platform.gateway.policy.context import PolicyContext
from reach_platform.gateway.policy.engine import decide
from reach_platform.gateway.policy.schema import PolicyEntry


@dataclass(frozen=True)
class Verdict:
    action: Action
    outcome: str  # denied, pending, depends or approved, as a page colours them
    reasons: list[str]


def general_notes(agent: Agent, user: User) -> list[str]:
    """What holds for every action."""
    notes = [_("The agent is stopped.")] * (not agent.is_active) + [_("This person is disabled.")] * (
        not user.is_active
    )
    if grants.acts_for(agent, user):
        return [*notes, _("The agent may open sessions for this person.")]
    return [
        *notes,
        _(
            "This person is not in the agent's acts_for, so only a key that an administrator made for them works."
        ),
    ]


def explain(agent: Agent, user: User, actions: list[Action]) -> list[Verdict]:
    today = config.latest()
    policies, own = today.policies, set(today.names_of(user))
    verdicts = []
    for action in actions:
        allowed = grants.callers(action)
        if reason := _denial_reason(today, agent, user, action, allowed):
            verdicts.append(Verdict(action, "denied", [reason]))
        else:
            outcome, reasons = _by_policy(agent, user, action, policies)
            granted = _("Granted through %s.") % ", ".join(sorted(own & set(allowed)))
            verdicts.append(Verdict(action, outcome, [granted, *reasons]))
    return verdicts


def _by_policy(
    agent: Agent, user: User, action: Action, policies: list[PolicyEntry]
) -> tuple[str, list[str]]:
    """What holds for any parameters, address, total, facts and session, at this time."""
    context = PolicyContext.of(action, {}, user=user, agent=agent, ip=None, now=timezone.now())
    decision = decide(replace(context, unknown=("params", "ip", "total", "facts", "session")), policies)
    if decision.denial:
        return "denied", [_("The rule %s denies every call.") % decision.denial.details["rule"]]
    outcome, reasons = "depends" if decision.open_rules else "approved", list[str]()
    if decision.reasons:
        outcome, requirements = "pending", requirements_for(action, user, decision.reasons)
        needs = [
            _("They confirm each call.")
            if n.confirms
            else _("Needs %(quorum)d from %(people)s.") % {"quorum": n.quorum, "people": n.label}
            for n in requirements.needs
        ]
        reasons += needs
        if requirements.unmet(user):
            outcome, reasons = "denied", [*reasons, _("There are too few approvers.")]
    if action.auto_when and decision.reasons and not decision.reasons_beside_level:
        reasons.append(_("Runs at once if %s.") % action.auto_when)
    reasons += [f"{reason.why}." for reason in decision.reasons_beside_level]
    reasons += [f"{_('Rule')} {rule.id}: {rule.when} → {rule.then}." for rule in decision.open_rules]
    return outcome, reasons + [_("Only from trusted networks.")] * any(
        p.trusted_networks and p.binds(action.name) for p in policies
    )


def _denial_reason(
    today: config.Config, agent: Agent, user: User, action: Action, allowed: list[str]
) -> str | None:
    """In the order of the pipeline's checks, and from the same queries."""
    probe = action.probe
    if not (agent.is_active and user.is_active):
        return _("This person is disabled.") if agent.is_active else _("The agent is stopped.")
    if probe.state != Probe.State.ACTIVE:
        return _("The probe is not active.")
    if not action.is_active:
        return _("The action is switched off.")
    if today.action(agent, action.name) is None:
        if probe in teams.probes_closed_to(agent):
            return _("The probe belongs to another team, and does not name this agent.")
        if agent.probes.filter(pk=probe.pk).exists():
            return _("The agent uses only other actions of this probe.")
        return _("The agent does not list the probe %s.") % probe
    if today.suspended_until(agent, user):
        return _("The agent is suspended for this person.")
    if not today.may_call(user, action):
        return _("Not granted. It is allowed for: %s.") % (", ".join(allowed) or _("nobody"))
    if action.withheld:
        return action.get_withheld_display()
    if exposure_problem(probe, Key()):
        return _("The probe's exposure is %s.") % probe.health.exposure
    personal = probe.kind.config.personal_keys() and not action.overrides
    if probe.missing_secrets() or (personal and not personal_credential(probe, user)):
        return _("A credential is missing.")
    return _("The probe's breaker is open.") if breaker.is_open(probe) else None
