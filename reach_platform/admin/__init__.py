"""The admin door: where people approve calls, and where administrators configure the gateway."""

from reach_platform.admin.accounts import agents, credentials, deliveries, keys, memories, users
from reach_platform.admin.config import actions, controls, probes
from reach_platform.admin.layout.sites import site
from reach_platform.admin.records import calls, events, plans
from reach_platform.admin.review import approvals, stand_ins, standing
from reach_platform.admin.rules import policies

__all__ = [
    "actions",
    "agents",
    "approvals",
    "calls",
    "controls",
    "credentials",
    "deliveries",
    "events",
    "keys",
    "memories",
    "plans",
    "policies",
    "probes",
    "site",
    "stand_ins",
    "standing",
    "users",
]
