from typing import Any

from django.db import migrations
from django.db.models import F, Q
from django.utils import timezone


def end_stand_ins_of_disabled_people(apps: Any, schema_editor: Any) -> None:
    disabled = Q(person__is_active=False) | Q(stand_in__is_active=False)
    apps.get_model("approvals.Absence").objects.filter(disabled, ends_at__gt=timezone.now()).delete()


def narrow(apps: Any, schema_editor: Any) -> None:
    """Text was free and a number was capped without being named. Only a cap with another value shows a choice."""
    now = timezone.now()
    votes, absences = (apps.get_model(f"approvals.{name}").objects for name in ("Review", "Absence"))
    waiting = votes.filter(approval__call__status__in=("pending_approval", "queued")).values("standing")
    live = apps.get_model("gateway.StandingApproval").objects.filter(
        Q(expires_at__gt=now) | Q(pk__in=waiting), withdrawn_at=None
    )
    for given in live:
        call, reviewer = given.call, given.reviewer
        asked = call.asked_params or call.params
        caps = {name: cap for name, cap in given.caps.items() if cap not in (call.params[name], asked[name])}
        given.fixed = {name: value for name, value in call.params.items() if name not in caps}
        given.caps, given.free, given.own_reasons = caps, [], given.reasons

        vote = votes.filter(approval=call.approval_id, reviewer=reviewer).earliest("created_at")
        if person := vote.on_behalf_of:
            absence = (
                absences.filter(person=person, stand_in=reviewer, starts_at__lte=now)
                .order_by("ends_at")
                .last()
            )
            given.on_behalf_of = person
            given.expires_at = min(given.expires_at, absence.ends_at if absence else now)
        # After another person's edit, the call no longer has the values that this one agreed to.
        if call.edited_by not in ("", reviewer.username) or not (
            reviewer.is_active and given.requester.is_active
        ):
            given.withdrawn_at = now
        given.save()


def mark_edits(apps: Any, schema_editor: Any) -> None:
    votes = apps.get_model("approvals.Review").objects
    votes.filter(approval__call__edited_by=F("reviewer__username"), standing=None).update(edited=True)


class Migration(migrations.Migration):
    dependencies = [("gateway", "0014_standing_seats"), ("approvals", "0003_vote_qualifiers")]

    operations = [
        migrations.RunPython(end_stand_ins_of_disabled_people),
        migrations.RunPython(narrow),
        migrations.RunPython(mark_edits),
    ]
