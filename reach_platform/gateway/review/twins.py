"""Other calls that ask the same, as a warning to whoever decides."""

from datetime import timedelta
from uuid import UUID

from django.db.models import Exists, OuterRef
from django.utils import timezone

from reach_platform.accounts.models import User
from reach_platform.gateway.models import UNFINISHED, Call, Status

LIVE = (*UNFINISHED, Status.SUCCEEDED, Status.UNKNOWN)


def twins_known_to(user: User, calls: list[Call]) -> dict[UUID, list[Call]]:
    """For each call, those of the last week, newest first.

    A requester chooses the parameters, and could so ask about anybody's calls. They get only those that they may open.
    """
    recent = (
        Call.objects.like(*calls)
        .filter(updated_at__gt=timezone.now() - timedelta(days=7), status__in=(*LIVE, Status.REJECTED))
        .annotate(is_visible=Exists(Call.objects.visible_to(user).filter(pk=OuterRef("pk"))))
        .select_related("user")
        .only("user", "status", "error", "updated_at", "fingerprint", "edited_fingerprint", "likeness")
    )
    found = list(recent.order_by("-updated_at"))
    return {
        call.pk: [
            twin
            for twin in found
            if twin.pk != call.pk and twin.is_like(call) and (twin.is_visible or call.user_id != user.pk)
        ]
        for call in calls
    }
