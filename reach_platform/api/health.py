"""What load balancers and Prometheus ask."""

from django.conf import settings
from django.db import DatabaseError, connection
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.utils.crypto import constant_time_compare
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from audit.models import Head
from reach_platform.accounts.credentials import bearer_token
from reach_platform.gateway.errors import AUDIT_UNAVAILABLE, Code, Problem
from reach_platform.gateway.monitoring.metrics import Metrics

_metrics = Metrics()


def healthz(request: HttpRequest) -> JsonResponse:
    """The process is up and serving. It says nothing of the database."""
    return JsonResponse({"status": "ok"})


def _can_record() -> bool:
    try:
        heads = Head.objects.all()
        if connection.vendor == "postgresql":
            connection.check_connection()  # type: ignore[attr-defined]
            # A standby answers reads too.
            heads = heads.extra(where=["current_setting('transaction_read_only') = 'off'"])
        return heads.exists()
    except DatabaseError:
        return False


def readyz(request: HttpRequest) -> JsonResponse:
    """The broker is left out: without it, direct calls still run and approved ones wait."""
    ready = _can_record()
    return JsonResponse({"status": "ok" if ready else "unavailable"}, status=200 if ready else 503)


def metrics(request: HttpRequest) -> HttpResponse:
    token = settings.REACH_METRICS_TOKEN
    if not (
        token and constant_time_compare(bearer_token(request.headers.get("Authorization", "")) or "", token)
    ):
        problem = Problem(Code.UNAUTHENTICATED, "Send the server's REACH_METRICS_TOKEN as a bearer token.")
        return JsonResponse({"error": problem.as_json()}, status=401, headers={"WWW-Authenticate": "Bearer"})
    try:
        return HttpResponse(generate_latest(_metrics), content_type=CONTENT_TYPE_LATEST)
    except DatabaseError:
        return JsonResponse({"error": AUDIT_UNAVAILABLE.as_json()}, status=503)
