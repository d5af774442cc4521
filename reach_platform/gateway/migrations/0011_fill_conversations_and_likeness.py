import uuid
from datetime import timedelta
from typing import Any

from django.db import migrations
from django.db.models import F
from django.db.models.functions import Least
from django.utils import timezone

from agent_reach import exact_json
from probes.units import seconds
from reach_platform.gateway.fingerprints import fingerprint, likeness


def join_sessions(apps: Any, schema_editor: Any) -> None:
    """Each session is a conversation of its own, but for the recent ones of a person's keys and connections."""
    sessions, calls, seen = (
        apps.get_model(name) for name in ("accounts.Session", "gateway.Call", "gateway.Seen")
    )
    sessions.objects.update(conversation=F("id"), used_at=Least(F("expires_at"), F("used_at")))
    for agent in apps.get_model("accounts.Agent").objects.all():
        since = timezone.now() - timedelta(seconds=seconds(agent.session_ttl))
        shared: dict[int, uuid.UUID] = {}
        for session in sessions.objects.filter(agent=agent, expires_at__gt=since):
            conversation = (
                session.pk if session.token_hash else shared.setdefault(session.user_id, session.pk)
            )
            sessions.objects.filter(pk=session.pk).update(conversation=conversation)
            seen.objects.filter(conversation=session.pk).update(conversation=conversation)
            answered = calls.objects.filter(
                session_id=session.pk, status__in=("succeeded", "failed", "unknown"), on_worker=False
            )
            rows = set()
            for name, status, labels in (
                answered.order_by().values_list("action_name", "status", "labels").distinct()
            ):
                rows |= {("actions" if status == "succeeded" else "failed", name)}
                rows |= {("labels", label) for label in labels or ()}
            seen.objects.bulk_create(
                seen(conversation=conversation, kind=kind, name=name) for kind, name in rows
            )


def fold_keys(apps: Any, schema_editor: Any) -> None:
    """Twins are looked for over a week. A total's amounts are worked out again when they are next needed."""
    apps.get_model("gateway.Tally").objects.all().delete()
    calls = apps.get_model("gateway.Call").objects
    recent = calls.filter(write=True, undoes=None, updated_at__gt=timezone.now() - timedelta(days=7))
    for pk, name, params in list(recent.values_list("pk", "action_name", "params")):
        calls.filter(pk=pk).update(likeness=likeness(name, params))

    # Only a write that may or may not have happened still matters to later turns. Its events name its reads.
    uses = apps.get_model("gateway.FactUse").objects
    for call_id in set(uses.filter(call__status__in=("running", "unknown")).values_list("call", flat=True)):
        bodies = apps.get_model("audit.Body").objects.filter(
            event__call_id=str(call_id), event__kind="fact.requested"
        )
        for read in map(exact_json.loads, bodies.values_list("text", flat=True)):
            asked = read["action"], read["params"]
            uses.filter(call=call_id, key=fingerprint(*asked)).update(key=likeness(*asked))


class Migration(migrations.Migration):
    dependencies = [
        ("gateway", "0010_conversations_and_likeness"),
        ("accounts", "0006_conversations"),
        ("audit", "0003_protection"),
    ]

    operations = [migrations.RunPython(join_sessions), migrations.RunPython(fold_keys)]
