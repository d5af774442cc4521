import re
from collections.abc import Iterable
from typing import Any
from uuid import UUID

from django.contrib import admin, messages
from django.db.models import Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from audit import timeline
from audit.models import Event
from audit.reading import in_order
from probes.models import Action, Probe
from reach_platform.accounts.models import Agent, User
from reach_platform.admin.base.exports import ExportingAdmin
from reach_platform.admin.base.lists import CappedPaginator, DayRangeFilter, starting
from reach_platform.admin.base.record_admin import actor, person, report, require_admin
from reach_platform.admin.layout.sites import site
from reach_platform.admin.review.approvals import param_rows
from reach_platform.admin.review.previews import rules_for, snapshot_for
from reach_platform.gateway.calls.serializers import timestamp
from reach_platform.gateway.jobs import recovery
from reach_platform.gateway.models import CANCELLABLE, Call, Status
from reach_platform.gateway.review import decisions


def _newest_first(calls: QuerySet[Call]) -> Iterable[Call]:
    """By key, since a server-side cursor does not survive a connection pooler."""
    calls, older = calls.order_by("-created_at", "-id"), Q()
    while batch := list(calls.filter(older)[:200]):
        yield from batch
        last = batch[-1]
        older = Q(created_at__lte=last.created_at) & ~Q(created_at=last.created_at, id__gte=last.id)


@admin.register(Call, site=site)
class CallAdmin(ExportingAdmin):
    open_to_everyone = True
    list_display = ["created_at", "action_name", "user", "agent", "status", "duration_ms"]
    list_filter_submit = True
    list_select_related = ["user", "agent"]
    search_fields = ["trace_id"]
    search_help_text = gettext_lazy("A user, agent, probe or action, or the start of a call or trace id")
    sortable_by, paginator = ["created_at"], CappedPaginator
    exported_columns = (
        "id",
        "trace_id",
        "asked",
        "user",
        "agent",
        "probe",
        "action",
        "params",
        "status",
        "error",
        "duration_ms",
    )

    def get_list_filter(self, request: HttpRequest) -> list[Any]:
        return [
            ("created_at", DayRangeFilter),
            "status",
            *(["agent", "probe"] if person(request).sees_everything else []),
        ]

    def get_search_results(self, request: HttpRequest, queryset: Any, search_term: str) -> tuple[Any, bool]:
        for term in search_term.split()[:5]:
            names: dict[str, Any] = {
                "user": User.objects.filter(username=term),
                "action": Action.objects.filter(name=term),
            }
            names |= {"agent": Agent.objects.filter(slug=term), "probe": Probe.objects.filter(slug=term)}
            ways = [Q(**{column: row}) for column, rows in names.items() for row in rows]
            if re.fullmatch("[0-9a-f]{4,32}", digits := term.lower().replace("-", "")):
                ways += [
                    Q(id__range=(UUID(digits.ljust(32, "0")), UUID(digits.ljust(32, "f")))),
                    Q(**starting("trace_id", digits)),
                ]
            queryset = queryset.filter(Q(*ways, _connector=Q.OR)) if ways else queryset.none()
        return queryset.defer("result"), False

    def exported(self, rows: QuerySet[Call]) -> Iterable[dict[str, Any]]:
        for call in _newest_first(rows.select_related("action", "probe")):
            names = (call.user.username, call.agent.slug, call.probe.slug, call.action_name)
            outcome = (call.status, call.error and call.error["code"], call.duration_ms)
            values = (
                str(call.id),
                call.trace_id,
                timestamp(call.created_at),
                *names,
                call.redactor(call.params),
                *outcome,
            )
            yield dict(zip(self.exported_columns, values, strict=True))

    def own_rows(self, rows: Any, user: User) -> QuerySet[Call]:
        return rows.visible_to(user)

    def change_view(self, request: HttpRequest, object_id: str, *args: Any, **kwargs: Any) -> HttpResponse:
        user, call = person(request), self.row_or_404(request, object_id)
        events = list(in_order(Event.objects.filter(call_id=str(call.id))))
        # A caller chooses its trace id, so only this person's part of the trace is shown.
        around = Event.objects.filter(
            trace_id=call.trace_id, call_id="", user=call.user.username
        ).select_related("body")
        related = (
            self.get_queryset(request)
            .filter(trace_id=call.trace_id)
            .exclude(pk=call.pk)
            .select_related("user")
        )
        events += around.order_by("seq")[:100] if user.sees_everything or user == call.user else []
        return self.page(
            request,
            "call",
            call,
            call=call,
            params=param_rows(call, call.redactor(call.params)),
            error=call.error and timeline.shown(call.redactor(call.error["message"])),
            steps=[
                timeline.tell(event, private=user.sees_everything)
                for event in sorted(events, key=lambda event: event.seq)
            ],
            rules=rules_for(user, call),
            related=related[:20],
            snapshot=snapshot_for(user, call),
            may_cancel=call.status in CANCELLABLE and (user == call.user or user.is_superuser),
            may_resolve=call.status == Status.UNKNOWN and user.is_superuser,
        )

    def do_cancel(self, request: HttpRequest, call: Call) -> None:
        if call.user != request.user:
            require_admin(request)
        report(request, decisions.cancel(call_id=call.id, actor=actor(request)), _("The call is cancelled."))

    def do_resolve(self, request: HttpRequest, call: Call) -> None:
        require_admin(request)
        finding, comment = request.POST.get("took_effect"), request.POST.get("comment", "")
        if finding in ("yes", "no") and recovery.resolve(
            call_id=call.id,
            took_effect=finding == "yes",
            comment=comment[: decisions.LONGEST_COMMENT],
            actor=actor(request),
        ):
            messages.success(request, _("The outcome is recorded."))
        else:
            messages.error(request, _("Only a call whose outcome is unknown can be resolved."))
