"""The report on how people decide each action."""

from datetime import timedelta

from django.http import HttpRequest, HttpResponse
from django.utils import timezone
from django.utils.timesince import timesince
from django.utils.translation import gettext as _

from probes.models import Action
from reach_platform.admin.base.record_admin import RecordAdmin, require_reader
from reach_platform.gateway.review import report

_SPANS = (7, 30, 90)


def _length(wait: timedelta | None) -> str:
    if wait is None:
        return "—"
    now = timezone.now()
    return _("%d s") % wait.total_seconds() if wait < timedelta(minutes=2) else timesince(now - wait, now)


def report_view(admin: RecordAdmin, request: HttpRequest) -> HttpResponse:
    require_reader(request)
    days = next((span for span in _SPANS if str(span) == request.GET.get("days")), 30)
    reports = report.by_action(timezone.now() - timedelta(days=days))
    actions = Action.objects.in_bulk(reports)
    rows = [
        {
            "action": actions[pk],
            "report": found,
            "median": _length(found.wait(0.5)),
            "slow": _length(found.wait(0.9)),
        }
        for pk, found in sorted(reports.items(), key=lambda pair: -len(pair[1].waits))
    ]
    context = {"rows": rows, "days": days, "spans": _SPANS, "fewest": report.FEWEST_FOR_ADVICE}
    return admin.page(request, "report", None, title=_("Review report"), **context)
