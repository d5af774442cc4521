from typing import Any

from django.contrib import admin, messages
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext as _

from audit import story
from audit.models import Event
from audit.reading import in_order
from reach_platform.accounts.models import User
from reach_platform.admin.approvals import labelled
from reach_platform.admin.effects import snapshot_for
from reach_platform.admin.roles import RecordAdmin, actor, person, report, require_admin
from reach_platform.admin.sites import site
from reach_platform.gateway import recovery, reviews
from reach_platform.gateway.models import CANCELLABLE, Call, Status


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
            snapshot=snapshot_for(user, call),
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
