"""The page that says who uses what, and what nobody uses."""

from collections import Counter
from datetime import UTC, timedelta
from typing import Any

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.utils import timezone
from django.utils.translation import gettext as _

from probes.models import Action, Probe
from reach_platform.accounts import grants
from reach_platform.accounts.models import Key
from reach_platform.admin.base.config_admin import report_ended_calls
from reach_platform.admin.base.record_admin import (
    RecordAdmin,
    actor,
    person,
    require_owner,
    require_reader_or_owner,
)
from reach_platform.admin.base.wording import length_of
from reach_platform.admin.layout.overview import Chart
from reach_platform.gateway.config import stale
from reach_platform.gateway.config.changes import changing, revoke_key
from reach_platform.gateway.monitoring import unused
from reach_platform.gateway.monitoring.usage import Usage
from reach_platform.gateway.policy import teams

_SPANS, _MOST_ROWS = (7, 30, 90), 100


def usage_view(admin: RecordAdmin, request: HttpRequest) -> HttpResponse:
    require_reader_or_owner(request)
    if request.method == "POST":
        with stale.based_on(None):  # withdrawing works however old the page is
            _withdraw(request)
        return redirect(request.get_full_path())
    groupings = {
        "agent": _("Agent"),
        "user": _("Person"),
        "department": _("Department"),
        "probe": _("Probe"),
        "action": _("Action"),
    }
    span = next((span for span in _SPANS if str(span) == request.GET.get("days")), 30)
    by, user = next((name for name in groupings if name == request.GET.get("by")), "agent"), person(request)
    today = timezone.now().astimezone(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    starts = [today - timedelta(days=back) for back in reversed(range(span))]
    usage = Usage(starts[0], None if user.sees_everything else teams.owned_by(user, Probe))
    rows, days = usage.rows(by), usage.days()
    charts = []
    for title, figure in ((_("Calls"), "calls"), (_("Writes"), "writes"), (_("Denials"), "denied")):
        bars = [(start, int(days.get(start.date(), Counter())[figure])) for start in starts]
        charts.append(Chart(title, sum(value for _start, value in bars), bars))
    context: dict[str, Any] = {
        "by": by,
        "groupings": groupings,
        "heading": groupings[by],
        "days": span,
        "spans": _SPANS,
    }
    return admin.page(
        request,
        "usage",
        None,
        title=_("Usage"),
        charts=charts,
        rows=[row.as_json() | {"wait": length_of(row.mean_wait)} for row in rows[:_MOST_ROWS]],
        more=len(rows[_MOST_ROWS:]),
        grants=[(one, type(one.row).__name__.lower()) for one in unused.unused_grants()[:_MOST_ROWS]],
        keys=unused.unused_keys()[:_MOST_ROWS],
        **context,
    )


def _withdraw(request: HttpRequest) -> None:
    kind, _colon, name = request.POST.get("of", "").partition(":")
    if kind == "key":
        key = get_object_or_404(Key, prefix=name)
        require_owner(request, key.agent)
        revoke_key(key, actor=actor(request))
    else:
        with changing(actor(request)) as changes:
            row: Any = (
                get_object_or_404(Probe, slug=name)
                if kind == "probe"
                else get_object_or_404(Action, name=name)
            )
            require_owner(request, row)
            changes.watch(row)
            row.save()  # for its history
            grants.set_principals(
                row, "call", set(grants.principals(row, "call")) - {request.POST.get("principal")}
            )
        report_ended_calls(request, changes.ended_calls)
    messages.success(request, _("It is withdrawn."))
