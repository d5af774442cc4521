"""Where configuration names a person or a group in text, which a rename would not follow."""

import re

from agent_reach import exact_json
from probes.models import Action, Probe
from reach_platform.accounts.models import Agent
from reach_platform.gateway.models import Policy
from reach_platform.gateway.policy.engine import stored_policies


def is_in_a_rule(name: str) -> bool:
    """As a word in a condition, however that compares it."""
    conditions = [text for policy in stored_policies() for rule in policy.rules for text in rule.expressions]
    conditions += Action.objects.exclude(auto_when="").values_list("auto_when", flat=True)
    return any(re.search(rf"(?<!\w){re.escape(name)}(?!\w)", text) for text in conditions)


def is_mentioned(principal: str) -> bool:
    """In a rule, a setting or a manifest."""
    texts: list[object] = [
        *Probe.objects.values_list("applied", "config", "escalate", "result"),
        *Action.objects.values_list("applied", "escalate", "result"),
        *Agent.objects.values_list("applied"),
        *Policy.objects.values_list("applied", "rules"),
    ]
    return is_in_a_rule(principal.partition(":")[2]) or exact_json.dumps(principal) in exact_json.dumps(texts)
