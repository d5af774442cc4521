"""Why a call waits, in a person's words."""

from typing import Any

from django.utils.translation import gettext as _

from audit.timeline import shown
from reach_platform.gateway.models import Call
from reach_platform.gateway.policy.reasons import Cause, Reason


def why(reason: Reason, call: Call, rules: list[dict[str, Any]]) -> str:
    """A rule is named with its description. Its condition and total are shown with what it saw."""
    description = next((match["description"] for match in rules if match["rule"] == reason.subject), "")
    by_level = (
        _("This action always needs the requester's confirmation.")
        if reason.confirm
        else _("This action needs approval.")
    )
    words = {
        Cause.LEVEL: by_level,
        Cause.RULE: description or _("The rule %s applies.") % reason.subject,
        Cause.TIME_WINDOW: f"{_('Sensitive time window')} {reason.subject}",
        Cause.UNKNOWN_WRITE: _("Nobody knows yet whether an earlier write to the same data took effect."),
        Cause.REMEMBERED: f"{_('Values taken from memory')}: {', '.join(call.remembered)}",
        Cause.UNSOURCED: _(
            "The agent has read outside text, and uses a value that neither the user nor a trusted system gave it."
        ),
        Cause.UNEXPECTED: _(
            "The agent has read outside text, and the user's request does not need this write."
        ),
        Cause.BEYOND_STANDING: _("A standing approval does not cover that, so the user must confirm it."),
        Cause.REWIND: _("This moves a branch or tag back. Others may have fetched what it takes away."),
        Cause.AGAIN: _("The same was done before, and this would do it a second time."),
        Cause.UNCHECKED_UNDO: _(
            "Later changes cannot be seen here. If anybody has made one, this undo overwrites it."
        ),
    }
    return shown(words[reason.cause])
