"""The writes that planted instructions could make unseen."""

from collections.abc import Iterator

from probes.models import Action, Level
from reach_platform.accounts.models import Agent
from reach_platform.gateway.policy import catalogue
from reach_platform.gateway.policy.session_history import UNTRUSTED
from reach_platform.gateway.sources import suggestions
from reach_platform.manifest.validation.dependencies import live_actions


def _advice(action: Action) -> str:
    if action.needs_source is False:
        return "It has `needs_source: false`."
    names = ", ".join(suggestions.needs_source(action.parameters)) or "PARAMETER"
    return f"Only addresses in it are checked. Add `needs_source: [{names}]`, with what says who or what is affected."


def unchecked_writes() -> Iterator[str]:
    for agent in Agent.objects.filter(is_active=True):
        actions = list(live_actions().filter(pk__in=catalogue.offered_to(agent)).order_by("name"))
        source = next((action for action in actions if UNTRUSTED in action.all_labels), None)
        for action in actions if source else ():
            runs_unseen = action.level == Level.IMMEDIATE or action.auto_when or action.standing_approvals
            if action.is_write and runs_unseen and not action.needs_source:
                yield f"{agent.slug} reads untrusted text ({source}), and can call {action} without a person. {_advice(action)}"
