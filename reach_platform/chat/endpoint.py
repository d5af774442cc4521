"""`/chat/PROBE`, where Slack and Feishu post presses."""

from typing import Any

from django.http import HttpRequest, HttpResponse

from agent_reach import ProbeError
from probes.credentials import service_identity
from reach_platform.chat import feishu, presses, slack

VENDORS: dict[str, Any] = {"slack": slack, "feishu": feishu}


def respond(request: HttpRequest, slug: str) -> HttpResponse:
    """A stranger gets one answer, whether or not there is such a probe."""
    try:
        if request.method != "POST" or (via := presses.listening(slug)) is None:
            raise PermissionError
        answer: HttpResponse = VENDORS[via.kind.config.channel].callback(
            request, via, service_identity(via).secrets
        )
    except (PermissionError, ProbeError):
        return HttpResponse("This is not signed by the probe's app, or is too old.", "text/plain", status=401)
    except (ValueError, LookupError, TypeError, AttributeError):
        return HttpResponse("This is not a press of a button.", "text/plain", status=400)
    return answer
