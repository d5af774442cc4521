"""Choosing all that an agent or a session wrote in a span of time, for a plan of undos."""

from datetime import datetime, timedelta
from uuid import UUID, uuid4

from django import forms
from django.core.exceptions import ValidationError
from django.db.models import QuerySet
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils import timezone
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from reach_platform.accounts.models import Agent, Session
from reach_platform.admin.base.record_admin import RecordAdmin, person, require_admin, url_of
from reach_platform.gateway.access.request import LONGEST
from reach_platform.gateway.models import Call
from reach_platform.gateway.plans import undoing
from reach_platform.gateway.summaries import summary_of
from reach_platform.gateway.undo.availability import REASONS, blocker_of

_MOMENT = forms.DateTimeInput({"type": "datetime-local", "step": 1}, format="%Y-%m-%dT%H:%M:%S")


def _plausible(moment: datetime) -> None:
    if not 1900 < moment.year < 9000:  # the extremes overflow in another time zone
        raise ValidationError(forms.DateTimeField.default_error_messages["invalid"])


class SpanForm(forms.Form):
    since = forms.DateTimeField(label=gettext_lazy("From"), widget=_MOMENT, validators=[_plausible])
    until = forms.DateTimeField(label=gettext_lazy("Until"), widget=_MOMENT, validators=[_plausible])


def _owner(request: HttpRequest) -> Agent | Session:
    try:
        if "session" in request.GET:
            return Session.objects.get(pk=request.GET["session"])
        return Agent.objects.get(slug=request.GET.get("agent"))
    except (Agent.DoesNotExist, Session.DoesNotExist, ValidationError):
        raise Http404 from None


def bulk_undo_view(admin: RecordAdmin, request: HttpRequest) -> HttpResponse:
    require_admin(request)
    owner, now = _owner(request), timezone.localtime()
    start = timezone.localtime(owner.created_at) if isinstance(owner, Session) else now - timedelta(hours=1)
    defaults = {
        "since": f"{start:%Y-%m-%dT%H:%M:%S}",
        "until": f"{now + timedelta(seconds=1):%Y-%m-%dT%H:%M:%S}",
    }
    form = SpanForm(defaults | request.GET.dict())
    writes = undoing.writes_of(owner, **form.cleaned_data) if form.is_valid() else Call.objects.none()
    if request.method == "POST":
        return _start(request, owner, writes)
    blockers = {write: blocker_of(write) for write in undoing.newest(writes)}
    return admin.page(
        request,
        "undo_plan",
        None,
        title=_("Undo the writes of %s") % owner,
        form=form,
        method="get",
        hidden={name: request.GET[name] for name in ("agent", "session") if name in request.GET},
        span={name: form.data[name] for name in form.fields},
        submit=_("Show the plan"),
        steps=[
            (write, summary_of(write), blocker and REASONS[blocker]) for write, blocker in blockers.items()
        ],
        undoable=sum(not blocker for blocker in blockers.values()),
        more=writes.count() - len(blockers),
        plan_id=uuid4(),
    )


def _start(request: HttpRequest, owner: Agent | Session, writes: QuerySet[Call]) -> HttpResponse:
    """Only the writes that the page showed. The plan's id was chosen then, so sending it twice starts one plan."""
    try:
        plan_id, listed = UUID(request.POST.get("plan", "")), [*map(UUID, request.POST.getlist("write"))]
    except ValueError:
        raise Http404 from None
    if not (chosen := undoing.newest(writes.filter(pk__in=listed))):
        return redirect(request.get_full_path())
    agent, reason = owner if isinstance(owner, Agent) else owner.agent, request.POST.get("reason", "")
    plan = undoing.undo_writes(
        plan_id, agent, chosen, person=person(request), reason=reason[: LONGEST["reason"]]
    )
    return redirect(url_of(plan))
