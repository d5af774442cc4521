"""The admin door: where people approve calls, and where administrators configure the gateway."""

from reach_platform.admin import (
    actions,
    agents,
    approvals,
    calls,
    controls,
    credentials,
    events,
    keys,
    memories,
    people,
    probes,
)
from reach_platform.admin.sites import site

__all__ = [
    "actions",
    "agents",
    "approvals",
    "calls",
    "controls",
    "credentials",
    "events",
    "keys",
    "memories",
    "people",
    "probes",
    "site",
]
