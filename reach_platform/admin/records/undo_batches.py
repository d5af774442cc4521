"""Undoing all that an agent or a session wrote in a span of time: the plan, one review, and the report."""

from datetime import datetime, timedelta
from typing import Any
from uuid import UUID, uuid4

from django import forms
from django.contrib import admin, messages
from django.core.exceptions import ValidationError
from django.db.models import QuerySet
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils import timezone
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from approvals.models import Approval
from audit.timeline import shown
from probes.kinds.undo import Blocker
from reach_platform.accounts.models import Agent, Session, User
from reach_platform.admin.base.record_admin import RecordAdmin, actor, person, require_admin, url_of
from reach_platform.admin.base.wording import error_text, for_people
from reach_platform.admin.layout.sites import site
from reach_platform.admin.review.inbox import decide_chosen
from reach_platform.admin.review.parameters import param_rows
from reach_platform.admin.review.previews import snapshot_for
from reach_platform.gateway.access.request import LONGEST
from reach_platform.gateway.calls import undo_batches
from reach_platform.gateway.models import CANCELLABLE, UNFINISHED, Call, Status, UndoBatch
from reach_platform.gateway.review import decisions
from reach_platform.gateway.summaries import summary_of
from reach_platform.gateway.undo.availability import REASONS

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


@admin.register(UndoBatch, site=site)
class UndoBatchAdmin(RecordAdmin):
    open_to_everyone = True
    list_display = ["created_at", "agent", "asked_by", "why"]
    list_select_related = ["agent", "asked_by"]

    @admin.display(description=gettext_lazy("reason"))
    def why(self, batch: UndoBatch) -> str:
        return shown(batch.reason)[:200]

    def own_rows(self, rows: Any, user: User) -> QuerySet[UndoBatch]:
        return rows.filter(pk__in=Call.objects.filter(batch__isnull=False).visible_to(user).values("batch"))

    def get_urls(self) -> list[Any]:
        return [self.route("plan/", self._plan), *super().get_urls()]

    def _plan(self, request: HttpRequest) -> HttpResponse:
        require_admin(request)
        owner, now = _owner(request), timezone.localtime()
        start = (
            timezone.localtime(owner.created_at) if isinstance(owner, Session) else now - timedelta(hours=1)
        )
        defaults = {
            "since": f"{start:%Y-%m-%dT%H:%M:%S}",
            "until": f"{now + timedelta(seconds=1):%Y-%m-%dT%H:%M:%S}",
        }
        form = SpanForm(defaults | request.GET.dict())
        writes = (
            undo_batches.writes_of(owner, **form.cleaned_data) if form.is_valid() else Call.objects.none()
        )
        if request.method == "POST":
            return self._start(request, owner, writes)
        steps = undo_batches.plan(writes)
        return self.page(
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
                (step.write, summary_of(step.write), step.blocker and REASONS[step.blocker]) for step in steps
            ],
            undoable=sum(not step.blocker for step in steps),
            more=writes.count() - len(steps),
            batch_id=uuid4(),
        )

    def _start(self, request: HttpRequest, owner: Agent | Session, writes: QuerySet[Call]) -> HttpResponse:
        """Only the writes that the plan showed. Its id was chosen then, so sending it twice starts one batch."""
        try:
            batch_id, listed = (
                UUID(request.POST.get("batch", "")),
                [*map(UUID, request.POST.getlist("write"))],
            )
        except ValueError:
            raise Http404 from None
        if (batch := UndoBatch.objects.filter(pk=batch_id).first()) is None:
            agent, reason = owner if isinstance(owner, Agent) else owner.agent, request.POST.get("reason", "")
            batch = UndoBatch(
                id=batch_id, agent=agent, asked_by=person(request), reason=reason[: LONGEST["reason"]]
            )
            undo_batches.start(batch, undo_batches.plan(writes.filter(pk__in=listed)))
        return redirect(url_of(batch))

    def change_view(self, request: HttpRequest, object_id: str, *args: Any, **kwargs: Any) -> HttpResponse:
        user, batch = person(request), self.row_or_404(request, object_id)
        if request.method == "POST":
            decide_chosen(request)
            return redirect(request.path)
        everything = list(
            batch.calls.select_related("action__probe", "approval", "user").order_by("created_at")
        )
        visible = set(batch.calls.visible_to(user).values_list("pk", flat=True))
        theirs = set(Approval.objects.awaiting(user).filter(call__batch=batch).values_list("pk", flat=True))
        undos = {str(call.undoes_id): call for call in everything}
        writes = Call.objects.select_related("action__probe", "user").in_bulk(
            [UUID(entry["call"]) for entry in batch.plan]
        )
        rows = [
            _step(user, writes[UUID(entry["call"])], entry, undo, theirs)
            for entry in batch.plan
            if ((undo := undos.get(entry["call"])) and undo.pk in visible) or user.sees_everything
        ]
        statuses = [call.status for call in everything]
        stopped = any(status not in (*UNFINISHED, Status.SUCCEEDED) for status in statuses)
        following = undo_batches.next_in(batch.pk)
        return self.page(
            request,
            "undo_batch",
            batch,
            rows=rows,
            reason=shown(batch.reason),
            to_decide=bool(theirs),
            undone=statuses.count(Status.SUCCEEDED),
            planned=sum(not entry["blocker"] for entry in batch.plan),
            stopped=stopped or any("refusal" in entry for entry in batch.plan),
            under_way=following and following.status in (Status.QUEUED, Status.RUNNING),
            may_cancel=user.is_superuser and any(status in CANCELLABLE for status in statuses),
        )

    def do_cancel(self, request: HttpRequest, batch: UndoBatch) -> None:
        require_admin(request)
        for call_id in list(batch.calls.filter(status__in=CANCELLABLE).values_list("pk", flat=True)):
            decisions.cancel(call_id=call_id, actor=actor(request))
        messages.success(request, _("The steps that had not started are cancelled."))


def _step(
    user: User, write: Call, entry: dict[str, Any], undo: Call | None, theirs: set[UUID]
) -> dict[str, Any]:
    deciding = undo and undo.approval_id in theirs
    error = undo and undo.error and error_text(undo.error["code"], undo.redactor(undo.error["message"]))
    return {
        "write": write,
        "summary": summary_of(write),
        "undo": undo,
        "deciding": deciding,
        "params": param_rows(undo, undo.for_those_involved(undo.params))
        if undo and deciding and not undo.restores
        else None,
        "snapshot": snapshot_for(user, write, on_behalf_of=undo) if deciding else None,
        "left_out": entry["blocker"] and REASONS[Blocker(entry["blocker"])],
        "problem": shown(error or write.redactor(for_people(entry.get("refusal", "")))),
    }
