from collections.abc import Iterator
from typing import Any

from django.db import migrations

CAUSES = {
    "auth level ": "level",
    "rule ": "rule",
    "sensitive time window ": "time_window",
    "an earlier write": "unknown_write",
    "remembered values": "remembered",
    "it is meant": "again",
    "later changes": "unchecked_undo",
}


def _parsed(sentence: str) -> dict[str, str]:
    start = next(start for start in CAUSES if sentence.startswith(start))
    subject = sentence.removeprefix(start).partition(": ")[0] if start.endswith(" ") else ""
    return {"cause": CAUSES[start], "subject": subject}


def _key(sentence: str) -> str:
    return "{cause} {subject}".format(**_parsed(sentence)).rstrip()


def _in_batches(rows: Any) -> Iterator[list[Any]]:
    rows, later = rows.order_by("pk"), dict[str, Any]()
    while batch := list(rows.filter(**later)[:500]):
        later = {"pk__gt": batch[-1].pk}
        yield batch


def type_reasons(apps: Any, editor: Any) -> None:
    calls = apps.get_model("gateway.Call").objects
    for batch in _in_batches(calls.exclude(holds=[]).only("holds")):
        for call in batch:
            call.holds = [hold | _parsed(hold["why"]) for hold in call.holds]
        calls.bulk_update(batch, ["holds"], batch_size=100)
    for given in apps.get_model("gateway.StandingApproval").objects.all():
        given.reasons, given.own_reasons = [*map(_key, given.reasons)], [*map(_key, given.own_reasons)]
        given.save(update_fields=["reasons", "own_reasons"])


def keep_turns(apps: Any, editor: Any) -> None:
    """Of the writes whose outcome is open."""
    use, turn = apps.get_model("gateway.FactUse"), apps.get_model("gateway.Turn")
    still_held = use.objects.filter(call__status__in=("running", "unknown"))
    turn.objects.bulk_create(turn(key=one.key, call_id=one.call_id) for one in still_held)


class Migration(migrations.Migration):
    dependencies = [("gateway", "0016_one_pipeline")]

    operations = [migrations.RunPython(type_reasons), migrations.RunPython(keep_turns)]
