from collections.abc import Iterable
from typing import Any

from django.contrib import admin, messages
from django.db.models import Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from audit import snapshots, timeline
from audit.models import Event, Kind
from audit.reading import in_order
from reach_platform.accounts.models import User
from reach_platform.admin.base.exports import ExportingAdmin
from reach_platform.admin.base.lists import CappedPaginator, DayRangeFilter
from reach_platform.admin.base.record_admin import actor, person, report, require_admin, url_of
from reach_platform.admin.base.wording import error_text
from reach_platform.admin.layout.sites import site
from reach_platform.admin.records.call_search import search
from reach_platform.admin.review.parameters import param_rows
from reach_platform.admin.review.previews import rules_for, snapshot_for, undo_for
from reach_platform.gateway.calls import idempotency
from reach_platform.gateway.calls.call_request import LONGEST
from reach_platform.gateway.calls.serializers import timestamp
from reach_platform.gateway.calls.undo import undo_for_person
from reach_platform.gateway.errors import Problem
from reach_platform.gateway.jobs import recovery
from reach_platform.gateway.models import CANCELLABLE, Call, Status
from reach_platform.gateway.review import decisions
from reach_platform.gateway.summaries import headline_of, leading_params

_NOTICES = (Kind.NOTICE_REQUESTED, Kind.NOTICE_SENT, Kind.NOTICE_FAILED)


def _approvers(call: Call) -> str:
    """Those whose vote decided it, or counts so far."""
    votes = call.approval.reviews.all() if call.approval else ()
    return ", ".join(
        vote.reviewer.username for vote in votes if call.approval and vote.digest == call.approval.digest
    )


def _changes(call: Call) -> list[dict[str, str]]:
    found = snapshots.changes_of(str(call.id)) if call.write else None
    return [{"field": c.path, "from": c.text_of(c.before), "to": c.text_of(c.after)} for c in found or ()]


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
    list_display = [
        "created_at",
        "action_name",
        "parameters",
        "user",
        "agent",
        "status",
        "decided_by",
        "duration_ms",
    ]
    list_filter_submit = True
    list_select_related = ["user", "agent"]
    search_fields = ["trace_id"]
    search_help_text = gettext_lazy(
        "A user, agent, probe or action, a parameter such as order_id=7, or the start of an id"
    )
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
        "decided_by",
        "changes",
    )

    @admin.display(description=gettext_lazy("Parameters"))
    def parameters(self, call: Call) -> str:
        return ", ".join(leading_params(call)[:3])

    @admin.display(description=gettext_lazy("Decided by"))
    def decided_by(self, call: Call) -> str:
        return _approvers(call)

    def get_list_filter(self, request: HttpRequest) -> list[Any]:
        return [
            ("created_at", DayRangeFilter),
            "status",
            *(["agent", "probe"] if person(request).sees_everything else []),
        ]

    def get_search_results(self, request: HttpRequest, queryset: Any, search_term: str) -> tuple[Any, bool]:
        found = search(queryset, search_term).prefetch_related("action", "approval__reviews__reviewer")
        return found.defer("result", "facts", "context"), False

    def exported(self, rows: QuerySet[Call]) -> Iterable[dict[str, Any]]:
        for call in _newest_first(rows.select_related("action", "probe")):
            names = (call.user.username, call.agent.slug, call.probe.slug, call.action_name)
            outcome = (
                call.status,
                call.error and call.error["code"],
                call.duration_ms,
                _approvers(call),
                _changes(call),
            )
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
        steps = [
            timeline.tell(event, private=user.sees_everything)
            for event in sorted(events, key=lambda event: event.seq)
        ]
        undo_call = idempotency.undo_of(call) if call.write else None
        return self.page(
            request,
            "call",
            call,
            call=call,
            params=param_rows(call, call.redactor(call.params)),
            error=call.error
            and timeline.shown(error_text(call.error["code"], call.redactor(call.error["message"]))),
            headline=headline_of(call),
            steps=[step for step in steps if step.event.kind not in _NOTICES],
            notices=[step for step in steps if step.event.kind in _NOTICES],
            undo=undo_for(user, call),
            undo_call=undo_call,
            may_undo=call.undoable and not undo_call and (user == call.user or user.is_superuser),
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

    def do_undo(self, request: HttpRequest, call: Call) -> HttpResponse | None:
        if call.user != request.user:
            require_admin(request)
        answer = undo_for_person(
            person(request), call, reason=request.POST.get("reason", "")[: LONGEST["reason"]]
        )
        if isinstance(answer, Problem):
            messages.error(request, error_text(answer.code, call.redactor(answer.message)))
            return None
        return redirect(url_of(answer))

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
