"""Turning what the gateway tells a model into what a person should read."""

import re
from datetime import timedelta

from django.utils import timezone
from django.utils.timesince import timesince
from django.utils.translation import gettext as _

from reach_platform.admin.base import refusals
from reach_platform.gateway.errors import Code

_ADVICE_FOR_MODELS = re.compile(
    r"(?:^|(?<=[.!?] ))(?:Tell the user|See details\.body|Correct the parameters|Do not (?:repeat|guess|ask)|Ask again"
    r"|Use only the actions|Tell an administrator)"
    r"[^.]*\. ?"
)


def for_people(message: str) -> str:
    return _ADVICE_FOR_MODELS.sub("", message).strip() or message


def error_text(code: str, message: str) -> str:
    """In the reader's language. What a rule or a target said is quoted as it is."""
    translated = {
        Code.CHANGED_SINCE: _("What this write changed has changed again since, so nothing was put back."),
        Code.EXPIRED: _("It was not decided or started in time, so it did not run."),
        Code.OUTCOME_UNKNOWN: f"{_('Nobody knows whether it took effect. Check the target.')} ({for_people(message)})",
    }
    return {str(known): text for known, text in translated.items()}.get(code) or refusals.translated(
        code, for_people(message)
    )


def length_of(wait: timedelta | None) -> str:
    if wait is None:
        return "—"
    now = timezone.now()
    return _("%d s") % wait.total_seconds() if wait < timedelta(minutes=2) else timesince(now - wait, now)
