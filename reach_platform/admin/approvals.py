import re
from datetime import timedelta
from typing import Any

from django import forms
from django.contrib import admin, messages
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.utils import timezone
from django.utils.translation import gettext as _

from agent_reach import exact_json
from approvals import voting
from approvals.models import Approval, Review
from audit.redaction import MASK, Redactor
from audit.story import shown
from reach_platform.accounts.models import User
from reach_platform.admin.effects import preview_for
from reach_platform.admin.lists import Capped
from reach_platform.admin.param_fields import PREFIX, field_for, typed
from reach_platform.admin.roles import RecordAdmin, person, report
from reach_platform.admin.sites import site
from reach_platform.gateway.models import Call, Status
from reach_platform.gateway.reviews import LONGEST_COMMENT, expire_overdue, review


def labelled(call: Call, params: dict[str, Any]) -> list[dict[str, Any]]:
    edited = {name for name, value in (call.asked_params or {}).items() if value != call.params[name]}
    asked = Redactor.for_params(call.action.sensitive, call.asked_params)(call.asked_params)
    declared = call.action.parameters.get("properties", {})
    return [
        {
            "name": name,
            "label": schema.get("description", "") if isinstance(schema := declared.get(name), dict) else "",
            "value": _unmistakable(value),
            "remembered": name in call.remembered,
            "was": name in edited and (MASK if value == MASK else _unmistakable(asked[name])),
        }
        for name, value in params.items()
    ]


def _unmistakable(value: Any) -> str:
    """Text whose ends would not show is quoted."""
    plain = isinstance(value, str) and value and value == value.strip()
    return shown(value if plain else exact_json.dumps(value, indent=2))


def _edit_form(call: Call, data: Any = None) -> forms.Form:
    form = forms.Form(data)
    names = [name for name in call.action.editable if name in call.params and not call.question_id]
    form.fields |= {
        PREFIX + name: field_for(call.action.parameters, name, call.params[name]) for name in names
    }
    return form


def _ran_recently(call: Call) -> QuerySet[Call]:
    """By anyone, through any agent: two colleagues may have asked for the same refund."""
    sent = (Status.QUEUED, Status.RUNNING, Status.SUCCEEDED, Status.UNKNOWN)
    twins = Call.objects.filter(fingerprint=call.fingerprint, status__in=sent).exclude(pk=call.pk)
    return twins.filter(updated_at__gt=timezone.now() - timedelta(days=7)).order_by("-updated_at")[:3]


def _why(hold: str) -> str:
    words = {
        "auth level 2": _("This action always needs the requester's confirmation."),
        "auth level 3": _("This action needs approval."),
        "rule": _("Rule"),
        "remembered values": _("Values taken from memory"),
        "sensitive time window": _("Sensitive time window"),
    }
    return shown(re.sub(f"^({'|'.join(words)})", lambda start: words[start[0]], hold))


@admin.register(Approval, site=site)
class ApprovalAdmin(RecordAdmin):
    open_to_everyone = True
    paginator = Capped
    list_display = ["summary", "requester", "status", "created_at", "expires_at"]
    list_filter = ["status"]
    list_select_related = ["requester"]
    search_fields = ["summary"]

    def own_rows(self, rows: Any, user: User) -> QuerySet[Approval]:
        return rows.concerning(user)

    def change_view(self, request: HttpRequest, object_id: str, *args: Any, **kwargs: Any) -> HttpResponse:
        user, approval = person(request), self.row_or_404(request, object_id)
        expire_overdue(Call.objects.behind(approval.pk))
        call = Call.objects.select_related("action__probe", "agent", "user").behind(approval.pk).get()
        approval.refresh_from_db()
        objection = voting.objection_to(approval, reviewer=user, digest=approval.digest)
        # Those who decide must see what will really be sent. To anyone else this page is a log.
        deciding = approval.status == Approval.Status.PENDING and (not objection or user == call.user)
        reveal = (lambda value: value) if deciding else call.redactor
        return self.page(
            request,
            "approval",
            approval,
            call=call,
            params=labelled(call, reveal(call.params)),
            target=shown(reveal(call.target)),
            reason=shown(reveal(call.reason)),
            utterance=shown(reveal(call.utterance)),
            preview=preview_for(user, call),
            is_question=call.question_id == approval.pk,
            message=shown(reveal(call.params).get("text", "")),
            objection=objection,
            progress=approval.progress(),
            holds=[_why(hold["why"]) for hold in call.holds],
            form=_edit_form(call),
            twins=_ran_recently(call) if deciding and call.write else [],
            reviews=[(vote, shown(vote.comment)) for vote in approval.reviews.select_related("reviewer")],
        )

    def do_review(self, request: HttpRequest, approval: Approval) -> None:
        decision, comment = request.POST.get("decision"), request.POST.get("comment", "").strip()
        if decision not in Review.Decision.values or len(comment) > LONGEST_COMMENT or "\0" in comment:
            messages.error(request, _("Choose Approve or Deny, with a comment of up to 4000 characters."))
            return
        edits = _edit_form(Call.objects.behind(approval.pk).get(), request.POST)
        if decision == "approve" and not edits.is_valid():
            messages.error(
                request, " ".join(str(fault) for faults in edits.errors.values() for fault in faults)
            )
            return
        answer = review(
            approval_id=approval.id,
            reviewer=person(request),
            decision=Review.Decision(decision),
            digest=request.POST.get("digest", "")[:64],
            comment=comment,
            params=typed(edits) if decision == "approve" else {},
        )
        report(request, answer, _("You approved this.") if decision == "approve" else _("You denied this."))
