"""The gateway's refusals in a reader's language. They are stored in English, which is what models are told."""

import re
from functools import cache

from django.utils.translation import gettext, gettext_noop

from reach_platform.gateway.errors import Code

# A message that is worded otherwise keeps its English, after the meaning of its code.
_SENTENCES = (
    gettext_noop("%(user)s is not allowed to call %(action)s."),
    gettext_noop("This capability is not enabled."),
    gettext_noop("The key was revoked."),
    gettext_noop("The agent %(agent)s is disabled."),
    gettext_noop("The user %(user)s is disabled."),
    gettext_noop("The agent %(agent)s may no longer act for %(user)s."),
    gettext_noop("The probe %(probe)s is closed."),
    gettext_noop("The probe %(probe)s is open to pilot sessions only."),
    gettext_noop("The rule %(rule)s forbids this."),
    gettext_noop("%(user)s denied this request."),
    gettext_noop("This call was cancelled before it ran."),
    gettext_noop("A person found that this write did not take effect."),
    gettext_noop(
        "The configuration, credential, target or requester of %(action)s has changed since this was asked, "
        "so the request is void."
    ),
)
_REASON = gettext_noop("Their reason:")
_MEANINGS: dict[str, str] = {
    Code.BAD_REQUEST: gettext_noop("The request is not valid."),
    Code.UNAUTHENTICATED: gettext_noop("The key or session is not valid."),
    Code.NOT_FOUND: gettext_noop("It was not found."),
    Code.PERMISSION_DENIED: gettext_noop("This is not permitted."),
    Code.POLICY_DENIED: gettext_noop("A rule or a setting forbids this."),
    Code.OUT_OF_BOUNDS: gettext_noop("This is outside the probe's bounds."),
    Code.MISSING_CREDENTIAL: gettext_noop("A credential is missing."),
    Code.REJECTED: gettext_noop("A person denied this request."),
    Code.CANCELLED: gettext_noop("This call was cancelled before it ran."),
    Code.UNKNOWN_ACTION: gettext_noop("This capability is not enabled."),
    Code.STALE_APPROVAL: gettext_noop("The request is out of date."),
    Code.NOT_CANCELLABLE: gettext_noop("This call can no longer be cancelled."),
    Code.NOT_UNDOABLE: gettext_noop("This call cannot be undone."),
    Code.TOO_FEW_ROWS: gettext_noop("Too few rows matched."),
    Code.INVALID_PARAMS: gettext_noop("The parameters are not valid."),
    Code.NEEDS_CLARIFICATION: gettext_noop("The user must say more exactly what they want."),
    Code.IDEMPOTENCY_MISMATCH: gettext_noop("This idempotency key was used for another call."),
    Code.RATE_LIMITED: gettext_noop("There were too many calls. Try again later."),
    Code.CIRCUIT_OPEN: gettext_noop("The probe's breaker is open."),
    Code.AUDIT_UNAVAILABLE: gettext_noop("The audit log cannot be written."),
    Code.UPSTREAM_ERROR: gettext_noop("The target failed."),
    Code.FACT_UNAVAILABLE: gettext_noop("A fact that a rule needs could not be read."),
    Code.RESULT_TOO_LARGE: gettext_noop("The result is too large."),
    Code.BROWSER_SESSION_LOST: gettext_noop("The browser's page was closed."),
    Code.MODEL_ERROR: gettext_noop("The model gave no usable answer."),
    Code.TIMEOUT: gettext_noop("No answer came in time."),
}
_CHINESE = re.compile("[\u4e00-\u9fff]")


@cache
def _pattern(sentence: str) -> re.Pattern[str]:
    return re.compile(re.sub(r"%\\\((\w+)\\\)s", r"(?P<\1>\\S+)", re.escape(sentence)))


def translated(code: str, message: str) -> str:
    """What follows a known sentence is a rule's description or a person's comment, and stays as it was written."""
    for sentence in _SENTENCES:
        if found := _pattern(sentence).match(message):
            rest = message[found.end() :].replace(_REASON, gettext(_REASON), 1)
            return gettext(sentence) % found.groupdict() + rest
    meaning = _MEANINGS.get(code)
    if meaning is None or gettext(meaning) == meaning or _CHINESE.match(message):
        return message
    return f"{gettext(meaning)} ({message})"
