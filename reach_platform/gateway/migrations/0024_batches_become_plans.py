from typing import Any

from django.db import migrations

_UNFINISHED = ("pending_approval", "queued", "running", "unknown")


def convert(apps: Any, _: Any) -> None:
    """Each keeps its id, so the audit log's events still name it."""
    Call, Plan, Step = (apps.get_model("gateway", name) for name in ("Call", "Plan", "PlanStep"))
    for batch in apps.get_model("gateway", "UndoBatch").objects.all():
        undos = {str(call.undoes_id): call for call in Call.objects.filter(batch=batch)}
        statuses = [call.status for call in undos.values()]
        refusal = next((entry["refusal"] for entry in batch.plan if "refusal" in entry), "")
        has_failed = refusal or any(status not in (*_UNFINISHED, "succeeded") for status in statuses)
        is_open = any(status in _UNFINISHED for status in statuses)
        error: dict[str, Any] = {
            "code": "not_undoable",
            "message": refusal or "A step did not succeed.",
            "details": {},
        }
        plan = Plan.objects.create(
            id=batch.pk,
            trace_id=batch.pk.hex,
            agent_id=batch.agent_id,
            user_id=batch.asked_by_id,
            asked_by_id=batch.asked_by_id,
            reason=batch.reason,
            rolls_back=False,
            round=1,
            status="running" if is_open else "stopped" if has_failed else "succeeded",
            error=error if has_failed and not is_open else None,
            created_at=batch.created_at,
            updated_at=max([batch.created_at, *(call.updated_at for call in undos.values())]),
        )
        for position, entry in enumerate(batch.plan):
            write, undo = Call.objects.get(pk=entry["call"]), undos.get(entry["call"])
            made = {"call_id": undo.pk, "params": undo.params, "sensitive": undo.sensitive} if undo else {}
            Step.objects.create(
                plan=plan,
                position=position,
                name=str(position + 1),
                session_id=write.session_id,
                user_id=write.user_id,
                client_ip=write.client_ip,
                action_id=(undo or write).action_id,
                undoes=write,
                undo_kind={"restores": (undo or write).restores, "labels": [], "sees_changes": True},
                left_out=entry["blocker"] or "",
                round=1,
                **made,
            )
        Call.objects.filter(batch=batch).update(plan=plan)


class Migration(migrations.Migration):
    dependencies = [("gateway", "0023_plans")]
    operations = [migrations.RunPython(convert)]
