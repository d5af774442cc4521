from collections.abc import Iterable
from functools import partial
from typing import Any

from django.contrib import admin, messages
from django.db.models import BooleanField, ExpressionWrapper, Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils.text import Truncator
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy
from unfold.contrib.filters.admin import AutocompleteSelectFilter, ChoicesRadioFilter

from audit import timeline
from audit.models import Event, Kind
from audit.reading import in_order
from audit.receipts import NoReceipt
from probes.models import Probe
from reach_platform.accounts.models import Agent, User
from reach_platform.admin.base.exports import ExportingAdmin
from reach_platform.admin.base.lists import CappedPaginator, DayRangeFilter, InViewFilter
from reach_platform.admin.base.record_admin import (
    actor,
    is_owner,
    person,
    report,
    require_admin,
    require_owner,
    require_reader,
    url_of,
)
from reach_platform.admin.base.wording import error_text
from reach_platform.admin.layout.sites import site
from reach_platform.admin.records import call_export
from reach_platform.admin.records.call_search import (
    ApproverFilter,
    EffectFilter,
    ParameterFilter,
    catch_up,
    search,
)
from reach_platform.admin.records.usage import usage_view
from reach_platform.admin.review import outcomes, votes
from reach_platform.admin.review.parameters import param_rows
from reach_platform.admin.review.previews import rules_for, snapshot_for, undo_for
from reach_platform.gateway.access.request import LONGEST
from reach_platform.gateway.calls.undo import undo_for_person
from reach_platform.gateway.errors import Problem
from reach_platform.gateway.jobs import recovery
from reach_platform.gateway.models import CANCELLABLE, Call, Plan, Status
from reach_platform.gateway.models.calls import of_concern_to
from reach_platform.gateway.pipeline import repeats
from reach_platform.gateway.plans.records import receipt_of
from reach_platform.gateway.policy import teams
from reach_platform.gateway.review import decisions
from reach_platform.gateway.review.undo_values import hide_undo_values
from reach_platform.gateway.summaries import headline_of, summary_of
from reach_platform.gateway.undo import availability

_NOTICES = (Kind.NOTICE_REQUESTED, Kind.NOTICE_SENT, Kind.NOTICE_FAILED)


def _is_whole(call: Call) -> bool:
    return bool(getattr(call, "is_whole", True))


def download_receipt(request: HttpRequest, work: Call | Plan) -> HttpResponse:
    # Events hold what rules and facts saw, which a requester may have no grant for.
    require_reader(request)
    try:
        text = receipt_of(str(work.pk))
    except NoReceipt as error:
        messages.error(request, str(error))
        return redirect(url_of(work))
    disposition = f'attachment; filename="receipt-{work.pk}.json"'
    return HttpResponse(text, "application/json", headers={"Content-Disposition": disposition})


@admin.register(Call, site=site)
class CallAdmin(ExportingAdmin):
    open_to_everyone = True
    list_display = [
        "created_at",
        "what",
        "user",
        "agent",
        "outcome",
        "decided_by",
        "duration_ms",
    ]
    list_filter_submit = True
    list_select_related = ["user", "agent"]
    search_fields = ["trace_id"]
    search_help_text = gettext_lazy(
        "An order number or a name, amount>100, a user or an action, or the start of an id"
    )
    sortable_by, paginator = ["created_at"], CappedPaginator
    exported_columns = call_export.COLUMNS

    @admin.display(description=gettext_lazy("What it did"))
    def what(self, call: Call) -> str:
        return Truncator(summary_of(call)).chars(110) if _is_whole(call) else call.action_name

    @admin.display(description=gettext_lazy("status"))
    def outcome(self, call: Call) -> str:
        return str(call.get_status_display())

    @admin.display(description=gettext_lazy("Decided by"))
    def decided_by(self, call: Call) -> str:
        return votes.voters_of(call) if _is_whole(call) else ""

    def get_list_filter(self, request: HttpRequest) -> list[Any]:
        pickers: list[Any] = [
            (name, AutocompleteSelectFilter) for name in ("action", "user", "agent", "probe")
        ]
        general = [
            ParameterFilter,
            ApproverFilter,
            ("created_at", DayRangeFilter),
            EffectFilter,
            ("status", ChoicesRadioFilter),
        ]
        if not person(request).sees_everything:
            pickers = [(name, InViewFilter) for name in ("action", "agent", "probe") if is_owner(request)]
        return [*pickers, *general]

    def get_changelist_instance(self, request: HttpRequest) -> Any:
        if request.GET.get("q") or request.GET.get("parameter"):
            catch_up(request)
        return super().get_changelist_instance(request)

    def get_search_results(self, request: HttpRequest, queryset: Any, search_term: str) -> tuple[Any, bool]:
        found = search(queryset, search_term).prefetch_related("action", *votes.PREFETCHED)
        return found.defer("result", "facts", "context"), False

    def exported(self, request: HttpRequest, rows: QuerySet[Call]) -> Iterable[dict[str, Any]]:
        return call_export.exported(teams.in_view(rows))

    def own_rows(self, rows: Any, user: User) -> QuerySet[Call]:
        probes, agents = teams.owned_by(user, Probe), teams.owned_by(user, Agent)
        whole = of_concern_to(user) | Q(probe__in=probes)
        # An agent's owner sees that it called another team's probe, and no more.
        return rows.filter(whole | Q(agent__in=agents)).annotate(
            is_whole=ExpressionWrapper(whole, BooleanField())
        )

    def get_queryset(self, request: HttpRequest) -> QuerySet[Any]:
        calls = super().get_queryset(request)
        is_sought = any(request.GET.get(name) for name in ("q", "parameter", "approver"))
        return calls.filter(is_whole=True) if is_sought and not person(request).sees_everything else calls

    def get_urls(self) -> list[Any]:
        return [self.route("usage/", partial(usage_view, self)), *super().get_urls()]

    def do_receipt(self, request: HttpRequest, call: Call) -> HttpResponse:
        return download_receipt(request, call)

    def change_view(self, request: HttpRequest, object_id: str, *args: Any, **kwargs: Any) -> HttpResponse:
        user, call = person(request), self.row_or_404(request, object_id)
        if not _is_whole(call):
            names = ("action_name", "agent", "user", "status", "created_at")
            facts = [(Call._meta.get_field(name).verbose_name, str(getattr(call, name))) for name in names]  # type: ignore[union-attr]
            return self.page(request, "facts", call, facts=facts)
        is_theirs = teams.manages(user, call.probe)
        hide_undo_values(user, call)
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
        if not user.sees_everything:
            steps = [outcomes.without_answers(step, call) for step in steps]
        undo_call = repeats.undo_of(call) if call.write else None
        return self.page(
            request,
            "call",
            call,
            call=call,
            params=param_rows(call, call.redactor(call.params)),
            headline=headline_of(call),
            steps=[step for step in steps if step.event.kind not in _NOTICES],
            notices=[step for step in steps if step.event.kind in _NOTICES],
            undo=undo_for(user, call),
            undo_call=undo_call,
            may_undo=call.undoable
            and not (undo_call or availability.blocker_of(call))
            and (user == call.user or user.is_superuser),
            rules=rules_for(user, call),
            related=[one for one in related[:20] if _is_whole(one)],
            snapshot=snapshot_for(user, call),
            may_cancel=call.status in CANCELLABLE and (user == call.user or is_theirs),
            may_resolve=call.status == Status.UNKNOWN and is_theirs,
            **outcomes.outcome_for(user, call),
        )

    def do_cancel(self, request: HttpRequest, call: Call) -> None:
        if call.user != request.user:
            require_owner(request, call.probe)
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
        require_owner(request, call.probe)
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
