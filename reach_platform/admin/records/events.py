from collections.abc import Iterable
from typing import Any

from django.contrib import admin, messages
from django.db.models import Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy
from django.views.decorators.http import require_POST

from audit import reading, timeline
from audit.models import Event, Kind
from audit.verify import verify
from probes.models import Probe
from reach_platform.accounts.grants import folded
from reach_platform.accounts.models import Agent, User
from reach_platform.admin.base.exports import ExportingAdmin
from reach_platform.admin.base.lists import CappedPaginator, DayRangeFilter, KindFilter, starting
from reach_platform.admin.base.record_admin import person, require_reader
from reach_platform.admin.layout.sites import site
from reach_platform.admin.records import call_search
from reach_platform.gateway.models import Call
from reach_platform.gateway.policy import teams

_MOST_CALLS = 500
# Those that hold nothing of a call, which may be to another team's probe.
_OF_AGENTS = (
    Kind.CONFIG_CHANGED,
    Kind.SESSION_OPENED,
    Kind.ACCESS_REFUSED,
    Kind.AGENT_SUSPENDED,
    Kind.SUSPENSION_LIFTED,
)


def _matching(ways: list[Q]) -> list[Q]:
    """Only those that match at all: with one left, the database reads that index in order."""
    return [way for way in ways if Event.objects.filter(way).exists()]


def _of_calls(request: HttpRequest, term: str) -> list[Q]:
    """By the start of an id, or by what the list of calls finds."""
    call_search.catch_up(request)
    found = list(
        call_search.search(teams.in_view(Call.objects.all()), term).values_list("pk", flat=True)[
            : _MOST_CALLS + 1
        ]
    )
    if found[_MOST_CALLS:]:
        messages.warning(
            request, _("Only the events of the newest %d matching calls are found.") % _MOST_CALLS
        )
    ids = [Q(**starting(column, term.lower())) for column in ("call_id", "trace_id") if len(term) >= 6]
    return [*ids, Q(call_id__in=[str(pk) for pk in found[:_MOST_CALLS]])]


@admin.register(Event, site=site)
class EventAdmin(ExportingAdmin):
    list_display = ["seq", "at", "what", "actor", "user", "probe"]
    list_filter = [("at", DayRangeFilter), KindFilter]
    list_filter_submit = True
    search_fields = ["call_id"]
    search_help_text = gettext_lazy("A person, a probe, an order number, or the start of a call or trace id")
    ordering, sortable_by, paginator = ["-seq"], ["seq"], CappedPaginator
    exported_columns = (
        "seq",
        "at",
        "kind",
        "actor",
        "call_id",
        "trace_id",
        "user",
        "agent",
        "probe",
        "body",
        "snapshot",
        "hash",
    )

    open_to_owners = True

    def own_rows(self, rows: Any, user: User) -> QuerySet[Event]:
        probes = list(teams.own_rows(Probe.objects.all(), user).values_list("slug", flat=True))
        agents = list(teams.own_rows(Agent.objects.all(), user).values_list("slug", flat=True))
        return rows.filter(Q(probe__in=probes) | Q(agent__in=agents, probe="", kind__in=_OF_AGENTS))

    @admin.display(description=gettext_lazy("event"))
    def what(self, event: Event) -> str:
        return timeline.headline(event)

    def get_search_results(self, request: HttpRequest, queryset: Any, search_term: str) -> tuple[Any, bool]:
        if not (term := search_term.strip()):
            return queryset, False
        people = User.objects.filter(pk__in=call_search.people_by_name().get(folded(term), [])[:5])
        names = [reading.involving(name) for name in {term, *people.values_list("username", flat=True)}]
        ways = _matching([*names, Q(probe=term)]) or _matching(_of_calls(request, term))
        return queryset.filter(Q(*ways, _connector=Q.OR)) if ways else queryset.none(), False

    def exported(self, request: HttpRequest, rows: QuerySet[Event]) -> Iterable[dict[str, Any]]:
        """A body can hold what the company's rules read, so an owner gets the rest."""
        left_out = () if person(request).sees_everything else ("body", "snapshot")
        events = map(reading.exported, reading.in_order(rows))
        return ({name: value for name, value in event.items() if name not in left_out} for event in events)

    def get_urls(self) -> list[Any]:
        return [self.route("verify/", require_POST(self._verify)), *super().get_urls()]

    def _verify(self, request: HttpRequest) -> HttpResponse:
        require_reader(request)
        report = verify()
        for level, lines in ((messages.ERROR, report.faults), (messages.WARNING, report.warnings)):
            for line in lines:
                messages.add_message(request, level, line)
        if not report.faults:
            messages.success(request, _("The chain is whole: %d events verified.") % report.events)
        return redirect("admin:audit_event_changelist")

    def change_view(self, request: HttpRequest, object_id: str, *args: Any, **kwargs: Any) -> HttpResponse:
        event = self.row_or_404(request, object_id)
        header = [(name, timeline.shown(value)) for name, value in event.header().items() if value]
        facts = [
            *header,
            *timeline.tell(event, private=person(request).sees_everything).facts,
            ("digest", event.digest),
            ("hash", event.hash),
        ]
        # Facts are read before their call is stored, and a call that they fail is never stored.
        stored = event.call_id and Call.objects.filter(pk=event.call_id).exists()
        return self.page(request, "facts", event, facts=facts, call_id=stored and event.call_id)
