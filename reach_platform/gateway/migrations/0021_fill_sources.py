from typing import Any

from django.db import migrations
from django.db.models import Q
from django.utils import timezone


def record_what_open_sessions_have(apps: Any, _: Any) -> None:
    """So that grounding still finds their results, and a waiting call's page its values' origins."""
    Call, Record = apps.get_model("gateway", "Call"), apps.get_model("gateway", "SourceRecord")
    waiting = Call.objects.filter(status="pending_approval").values("session_id")
    sessions = apps.get_model("accounts", "Session").objects.filter(
        Q(expires_at__gt=timezone.now()) | Q(pk__in=waiting)
    )
    for session in sessions:
        calls = (
            Call.objects.filter(session_id=session.pk)
            .order_by("-created_at")
            .values_list("pk", "write", "status", "updated_at")
        )
        records = [
            Record(conversation=session.conversation, kind=kind, call_id=pk, at=at)
            for pk, write, status, at in list(calls[:2000])[::-1]
            for kind in ["write"] * write + ["result"] * (status in ("succeeded", "failed", "unknown"))
        ]
        records += [
            Record(conversation=session.conversation, kind="memory", memory=one)
            for one in session.recalled.all()
        ]
        Record.objects.bulk_create(records)


class Migration(migrations.Migration):
    dependencies = [("gateway", "0020_sources")]

    operations = [migrations.RunPython(record_what_open_sessions_have, migrations.RunPython.noop)]
