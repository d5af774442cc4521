"""The report on how people decide each action."""

from datetime import timedelta

from django.http import HttpRequest, HttpResponse
from django.utils import timezone
from django.utils.translation import gettext as _

from probes.models import Action
from reach_platform.admin.base.record_admin import RecordAdmin, require_reader_or_owner
from reach_platform.admin.base.wording import length_of
from reach_platform.gateway.policy import teams
from reach_platform.gateway.review import report

_SPANS = (7, 30, 90)


def report_view(admin: RecordAdmin, request: HttpRequest) -> HttpResponse:
    require_reader_or_owner(request)
    days = next((span for span in _SPANS if str(span) == request.GET.get("days")), 30)
    reports = report.by_action(timezone.now() - timedelta(days=days))
    actions = teams.in_view(Action.objects.all()).in_bulk(reports)
    rows = [
        {
            "action": actions[pk],
            "report": found,
            "median": length_of(found.wait(0.5)),
            "slow": length_of(found.wait(0.9)),
        }
        for pk, found in sorted(reports.items(), key=lambda pair: -len(pair[1].waits))
        if pk in actions
    ]
    context = {"rows": rows, "days": days, "spans": _SPANS, "fewest": report.FEWEST_FOR_ADVICE}
    return admin.page(request, "report", None, title=_("Review report"), **context)
