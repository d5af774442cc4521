"""The user, as a probe is told of them."""

from typing import Any

from agent_reach import Caller
from probes.models import Action
from reach_platform.accounts import directory, grants
from reach_platform.accounts.models import User


def caller_for(action: Action, user: User) -> Caller:
    readers: dict[str, Any] = {
        "email": lambda: user.email,
        "groups": lambda: sorted(grants.group_names(grants.names_of(user))),
        "reports": lambda: directory.with_reports(user),
    }
    more = {name: readers[name]() for name in action.probe.kind.caller_fields(action.defined)}
    return Caller(user.username, user.department.name if user.department else None, **more)
