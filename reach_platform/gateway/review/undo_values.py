"""An undo's parameters come from data that its requester may have no right to read."""

from typing import Any

from audit.redaction import MASK
from reach_platform.accounts.models import User
from reach_platform.gateway.access.stored_results import may_read_whole
from reach_platform.gateway.models import Call


def params_for_agent(call: Call) -> dict[str, Any]:
    """Unless it may have all that they were worked out from, the agent gets only the values that it gave."""
    if not call.undoes:
        return dict(call.params)
    write = call.undoes.action
    sources = [write.name, *([write.snapshot["action"]] if write.snapshot else [])]
    if all(may_read_whole(call, name) for name in sources):
        return dict(call.params)
    given = list(call.undoes.params.values())
    return {name: value if value in given else MASK for name, value in call.params.items()}


def hide_undo_values(user: User, call: Call) -> None:
    """Makes `call.redactor` mask for its requester what is masked for their agent. Do not save the call afterwards."""
    if call.undoes_id and call.user_id == user.pk and not user.sees_everything:
        given = params_for_agent(call)
        call.sensitive = [*call.sensitive, *(name for name in given if given[name] != call.params[name])]
