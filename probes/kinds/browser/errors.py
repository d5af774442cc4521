"""Errors that the gateway gives too, so this imports no Playwright."""

from agent_reach import ProbeError


def lost() -> ProbeError:
    message = "This session's page is gone, and nothing was done. Read the page again to start afresh."
    return ProbeError(message, code="browser_session_lost", callers_fault=True)
