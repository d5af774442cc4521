"""What load balancers and Prometheus ask."""

import sqlite3
import threading
from contextlib import closing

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


class _SqliteTrial:
    """Writes more than a call does, and rolls it back. Only a write shows that the file can grow."""

    _lock, _has_passed = threading.Lock(), True

    def passes(self) -> bool:
        if self._lock.acquire(blocking=False):  # anyone can ask for /readyz, and this holds up other writes
            try:
                self._has_passed = self._write()
            finally:
                self._lock.release()
        return self._has_passed

    def _write(self) -> bool:
        try:
            with closing(sqlite3.connect(connection.settings_dict["NAME"], timeout=5)) as database:
                # With no cache, the pages go to the file before any commit.
                database.executescript(
                    "PRAGMA cache_size = 0; BEGIN IMMEDIATE; CREATE TABLE trial AS SELECT zeroblob(500000); ROLLBACK"
                )
        except sqlite3.Error:
            return False
        return True


_sqlite_trial = _SqliteTrial()


def _can_record() -> bool:
    try:
        if connection.vendor == "sqlite":
            return Head.objects.exists() and _sqlite_trial.passes()
        connection.check_connection()  # type: ignore[attr-defined]
        # A standby answers reads too.
        return Head.objects.extra(where=["current_setting('transaction_read_only') = 'off'"]).exists()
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
