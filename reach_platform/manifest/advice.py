"""What `reach apply` tells its user about the configuration now in force."""

from django.db.models import Q

from probes.models import Action, Level, Probe
from probes.units import format_duration
from reach_platform.accounts import grants
from reach_platform.accounts.models import Agent, User
from reach_platform.gateway.audience import Hold, approvers_source, audience_for
from reach_platform.manifest.reading import secret_variable


def _actions(agent: Agent) -> list[Action]:
    live = Action.objects.filter(is_active=True, probe__state=Probe.State.ACTIVE, probe__agents=agent)
    return list(live.select_related("probe").order_by("probe__slug", "name"))


def effective_settings(agent: Agent) -> list[dict[str, str]]:
    return [
        {
            "Action": action.name,
            "Probe": action.probe.slug,
            "Effect": action.effect,
            "Level": str(action.level),
            "Mode": action.setting("permission_mode"),
            "Timeout": format_duration(action.longest_seconds),
            "Result": action.setting("max_result_size"),
            "Rate": f"{action.setting('rate_limit')}, {action.setting('user_rate_limit')} a user",
        }
        for action in _actions(agent)
    ]


def warnings(agent: Agent) -> list[str]:
    found = [
        f"The probe {probe} lacks a credential. Set {secret_variable(probe.slug)}, or enter it in the admin."
        for probe in agent.probes.filter(state=Probe.State.ACTIVE)
        if probe.missing_secrets()
    ]
    for action in _actions(agent):
        if not grants.principals(action if action.own_allow else action.probe, "call"):
            found.append(f"Nobody may call {action.name}. Name people or groups under `allow`.")
        fixed = action.level == Level.APPROVE and not approvers_source(action).department_head_approves
        if fixed and (need := audience_for(action, None, [Hold("")]).unmet(None)):
            found.append(
                f"Nobody can approve {action.name} yet: it needs {need}, and there are too few of them."
            )
    granted = (
        Q(agentusergrant__isnull=False) | Q(probeusergrant__isnull=False) | Q(actionusergrant__isnull=False)
    )
    for user in User.objects.filter(granted, is_placeholder=True).distinct():
        found.append(f"user:{user.username} takes effect after `reach user add {user.username}`.")
    return found
