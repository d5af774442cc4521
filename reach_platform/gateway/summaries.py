"""One line that says what a call will do, for inboxes and notices. Sensitive values are masked."""

import re
from typing import Any

from django.utils.translation import gettext as _

from audit.timeline import shown
from reach_platform.gateway.models import Call, Plan

PLACEHOLDER = re.compile(r"\{([^{}]+)\}")
_LONGEST_VALUE, _MOST_VALUES = 40, 6  # so that it fits the smallest channel


def _short(value: Any) -> str:
    text = " ".join(shown(value[: 10 * _LONGEST_VALUE] if isinstance(value, str) else value).split())
    return text[:_LONGEST_VALUE] + "…" * (len(text) > _LONGEST_VALUE)


def _at(params: dict[str, Any], name: str) -> Any:
    value: Any = params
    for step in [name] if name in params else name.split("."):
        value = value.get(step, "—") if isinstance(value, dict) else value
    return value


def _described(call: Call) -> Call:
    """An undo goes by its write, since its own values may be ones that its requester must not read."""
    return call.undoes or call


def leading_params(call: Call) -> list[str]:
    """In the schema's order, so that the agent cannot push one out of sight."""
    call = _described(call)
    params = call.redactor(call.params)
    names = [
        name
        for name in dict.fromkeys([*call.action.parameters.get("properties", {}), *params])
        if name in params
    ]
    listed = [f"{_short(name)}: {_short(params[name])}" for name in names[:_MOST_VALUES]]
    if len(names) > _MOST_VALUES:
        listed.append(_("and %d more") % (len(names) - _MOST_VALUES))
    return listed


def headline_of(call: Call) -> str:
    described = _described(call)
    action, params = described.action, described.redactor(described.params)
    line = (
        PLACEHOLDER.sub(lambda found: _short(_at(params, found[1])), action.summary or "")
        or action.title
        or action.name
    )
    return _("Undo: %s") % line if call.undoes_id else line


def summary_of(call: Call) -> str:
    listed = "" if _described(call).action.summary else ", ".join(leading_params(call))
    return f"{headline_of(call)} ({listed})" if listed else headline_of(call)


def plan_summary(plan: Plan) -> str:
    """It names no value, since some of those who decide a plan may not see all of its steps."""
    steps = plan.live_steps
    actions = [step.undoes.action if step.undoes else step.action for step in steps]
    titles = list(dict.fromkeys(action.title or action.name for action in actions))
    named = ", ".join(titles[:_MOST_VALUES]) + ", …" * (len(titles) > _MOST_VALUES)
    wording = (
        _("Undo (%(count)d): %(steps)s") if steps and steps[0].undoes_id else _("Plan (%(count)d): %(steps)s")
    )
    return wording % {"count": len(steps), "steps": named}
