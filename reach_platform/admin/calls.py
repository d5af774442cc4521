from typing import Any

from django.contrib import admin, messages
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext as _

from approvals.models import Approval
from audit import snapshots, story
from audit.models import Event, Snapshot
from audit.reading import in_order
from reach_platform.accounts.models import User
from reach_platform.admin.approvals import labelled
from reach_platform.admin.roles import RecordAdmin, actor, person, report, require_admin
from reach_platform.admin.sites import site
from reach_platform.gateway import catalogue, recovery, reviews
from reach_platform.gateway.models import CANCELLABLE, Call, Status

_MOST_CHANGES = 200


def _may_see_snapshot(user: User, call: Call, source: str) -> bool:
    """A snapshot is read on the gateway's authority, so it may hold more than its requester may read."""
    if user.sees_everything:
        return True
    if user != call.user:
        return Approval.objects.concerning(user).filter(call=call).exists()
    listing = catalogue.find(call.agent, user, source)
    return bool(listing and listing.granted)


def _side(value: Any) -> str:
    return "" if value is snapshots.ABSENT else story.shown(value, indent=2)


def _snapshot(user: User, call: Call) -> dict[str, Any] | None:
    versions = snapshots.versions(str(call.id))
    before, after = versions.get(Snapshot.Stage.BEFORE), versions.get(Snapshot.Stage.AFTER)
    if before is None or not _may_see_snapshot(user, call, before.source):
        return None
    compared = snapshots.changes_of(str(call.id))
    changes = compared or []
    return {
        "changes": [(story.shown(c.path), _side(c.before), _side(c.after)) for c in changes[:_MOST_CHANGES]],
        "more": max(len(changes) - _MOST_CHANGES, 0),
        "compared": compared is not None,
        "sides": [
            (label, _side(version.error["message"] if version.error else version.data))
            for label, version in ((_("Before"), before), (_("After"), after))
            if version
        ],
    }


@admin.register(Call, site=site)
class CallAdmin(RecordAdmin):
    open_to_everyone = True
    list_display = ["created_at", "action_name", "user", "agent", "status", "duration_ms"]
    list_filter = ["status"]
    list_select_related = ["user", "agent"]
    search_fields = ["=trace_id", "=action_name", "=user__username"]

    def own_rows(self, rows: Any, user: User) -> QuerySet[Call]:
        return rows.visible_to(user)

    def change_view(self, request: HttpRequest, object_id: str, *args: Any, **kwargs: Any) -> HttpResponse:
        user, call = person(request), self.row_or_404(request, object_id)
        events = in_order(Event.objects.filter(call_id=str(call.id)))
        return self.page(
            request,
            "call",
            call,
            call=call,
            params=labelled(call, call.redactor(call.params)),
            error=call.error and story.shown(call.redactor(call.error["message"])),
            steps=[story.tell(event, private=user.sees_everything) for event in events],
            snapshot=_snapshot(user, call),
            may_cancel=call.status in CANCELLABLE and (user == call.user or user.is_superuser),
            may_resolve=call.status == Status.UNKNOWN and user.is_superuser,
        )

    def do_cancel(self, request: HttpRequest, call: Call) -> None:
        if call.user != request.user:
            require_admin(request)
        report(request, reviews.cancel(call_id=call.id, actor=actor(request)), _("The call is cancelled."))

    def do_resolve(self, request: HttpRequest, call: Call) -> None:
        require_admin(request)
        finding, comment = request.POST.get("took_effect"), request.POST.get("comment", "")
        if finding in ("yes", "no") and recovery.resolve(
            call_id=call.id,
            took_effect=finding == "yes",
            comment=comment[: reviews.LONGEST_COMMENT],
            actor=actor(request),
        ):
            messages.success(request, _("The outcome is recorded."))
        else:
            messages.error(request, _("Only a call whose outcome is unknown can be resolved."))
