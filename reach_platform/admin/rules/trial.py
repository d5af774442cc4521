"""What a draft of a policy would change on recent calls."""

from dataclasses import replace
from typing import Any

from django.utils import timezone
from django.utils.translation import gettext as _

from reach_platform.admin.rules.sentences import RECENT
from reach_platform.gateway.models import Call, Policy
from reach_platform.gateway.policy import engine, replay, teams
from reach_platform.gateway.summaries import summary_of

MOST_LISTED = 20
_MOST_REPLAYED = 5000


def try_on_recent_calls(draft: Policy) -> dict[str, Any]:
    """What differs from today's policies, since earlier changes to those are not this rule's doing."""
    oldest = Call.objects.values_list("created_at", flat=True)[_MOST_REPLAYED - 1 : _MOST_REPLAYED].first()
    since = max(filter(None, [oldest, timezone.now() - RECENT]))
    today = {result.id: result for result in replay.replay(engine.stored_policies(), since=since)}
    own = {str(pk) for pk in teams.in_view(replay.calls_since(since)).values_list("pk", flat=True)}
    drafted = replay.replay(engine.policies_with(draft), since=since)
    results = [
        _since(today[result.id], result) for result in drafted if result.id in today and result.id in own
    ]
    changed = [result for result in results if result.changed]
    latest = changed[-MOST_LISTED:][::-1]
    listed = Call.objects.filter(pk__in=[one.id for one in latest]).select_related("action")
    calls = {str(call.pk): call for call in listed}
    return {
        "replayed": len(results),
        "undecided": sum(result.would_be is None for result in results),
        "changing": len(changed),
        "changes": [
            (
                calls[one.id],
                summary_of(calls[one.id]),
                _in_words(one.was, one.needed),
                _in_words(str(one.would_be), one.would_need),
            )
            for one in latest
        ],
    }


def _since(today: replay.Replayed, drafted: replay.Replayed) -> replay.Replayed:
    return replace(drafted, was=today.would_be, needed=today.would_need) if today.would_be else drafted


def _in_words(outcome: str, approvers: str | None) -> str:
    words = {
        "allow": _("runs at once"),
        "confirm": _("needs confirmation"),
        "approve": _("needs approval"),
        "deny": _("is denied"),
    }
    return f"{words[outcome]} ({approvers})" if approvers else words[outcome]
