"""Where configuration names a person or a group in text, which a rename would not follow."""

from agent_reach import exact_json
from probes.models import Action, Probe
from reach_platform.accounts.models import Agent
from reach_platform.gateway.models import Policy


def _has(texts: list[object], name: str) -> bool:
    return exact_json.dumps(name)[1:-1] in exact_json.dumps(texts)


def is_in_a_rule(name: str) -> bool:
    """A rule may build or compare a name in any way, so any text that holds it counts."""
    policies = Policy.objects.filter(is_active=True).values_list("rules", flat=True)
    conditions = Action.objects.exclude(auto_when="").values_list("auto_when", flat=True)
    return _has([*policies, *conditions], name)


def is_mentioned(principal: str) -> bool:
    """In a rule, a setting or a manifest."""
    texts: list[object] = [
        *Probe.objects.values_list("applied", "config", "escalate", "result"),
        *Action.objects.values_list("applied", "escalate", "result"),
        *Agent.objects.values_list("applied"),
        *Policy.objects.values_list("applied"),
    ]
    return is_in_a_rule(principal.partition(":")[2]) or exact_json.dumps(principal) in exact_json.dumps(texts)
