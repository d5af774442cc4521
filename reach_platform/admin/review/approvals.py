import hashlib
import re
from collections import defaultdict
from typing import Any

from django.contrib import admin, messages
from django.core.exceptions import PermissionDenied
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from agent_reach import binary, exact_json
from approvals import voting
from approvals.models import Approval, Review
from audit.redaction import MASK, Redactor
from audit.timeline import shown
from reach_platform.accounts.models import User
from reach_platform.admin.base.lists import CappedPaginator
from reach_platform.admin.base.record_admin import RecordAdmin, person
from reach_platform.admin.layout.sites import site
from reach_platform.admin.review.previews import preview_for, rules_for
from reach_platform.admin.review.review_form import EditForm, button_words
from reach_platform.gateway.calls import idempotency
from reach_platform.gateway.errors import Code, Problem
from reach_platform.gateway.grounding.sources import origins_of
from reach_platform.gateway.models import UNFINISHED, Call, Status
from reach_platform.gateway.policy import engine
from reach_platform.gateway.review import previews
from reach_platform.gateway.review.decisions import LONGEST_COMMENT, expire_overdue, review


def param_rows(call: Call, params: dict[str, Any], *, with_origins: bool = False) -> list[dict[str, Any]]:
    origins = _origins(call) if with_origins else {}
    edited = {name for name, value in (call.asked_params or {}).items() if value != call.params[name]}
    asked = Redactor.for_params(call.action.sensitive, call.asked_params)(call.asked_params)
    declared = call.action.parameters.get("properties", {})
    return [
        {
            "name": name,
            "label": schema.get("description", "") if isinstance(schema := declared.get(name), dict) else "",
            "value": _display_value(value),
            "remembered": name in call.remembered,
            "origins": origins.get(name, []),
            "was": name in edited and (MASK if value == MASK else _display_value(asked[name])),
        }
        for name, value in params.items()
    ]


def _origins(call: Call) -> dict[str, list[dict[str, str]]]:
    """For each parameter, where its numbers and dates came from. Values are named only where they differ in that."""
    words = {
        "words": _("from the user's words"),
        "result": _("from an earlier result"),
        "agent": _("from the agent"),
    }
    found: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for value, origin in origins_of(call):
        found[value.param][origin].append(shown(value.value)[:40])
    return {
        name: [
            {"kind": origin, "label": words[origin], "values": ", ".join(values) if len(groups) > 1 else ""}
            for origin, values in groups.items()
        ]
        for name, groups in found.items()
    }


def _display_value(value: Any) -> str:
    """Text whose ends would not show is quoted."""
    if binary.is_encoded(value) and value.keys() <= {"base64", "media_type", "filename"}:
        size, digest = (
            len(value["base64"].rstrip("=")) * 3 // 4,
            hashlib.sha256(value["base64"].encode()).hexdigest(),
        )
        names = [str(value[key]) for key in ("filename", "media_type") if key in value]
        return shown(", ".join([*names, _("%d bytes") % size, f"#{digest[:12]}"]))
    plain = isinstance(value, str) and value and value == value.strip()
    return shown(value if plain else exact_json.dumps(value, indent=2))


def _others(call: Call, user: User) -> dict[str, Any]:
    """The calls that bear on this decision."""
    twins = idempotency.twins_of(call).select_related("user")
    twins = twins.filter(user=user) if user == call.user else twins
    rejected = twins.filter(status=Status.REJECTED)[:3]
    live = (*UNFINISHED, Status.SUCCEEDED, Status.UNKNOWN)
    return {
        "rejections": [
            (twin, twin.error["details"]["by"], shown(twin.error["details"]["comment"])) for twin in rejected
        ],
        "twins": twins.filter(status__in=live)[:5] if call.write else [],
    }


def _votes(approval: Approval, call: Call) -> dict[str, Any]:
    """Once it has been decided, a vote that counted then stays counted."""
    is_open = approval.status == Approval.Status.PENDING or call.status == Status.QUEUED
    reviews = [
        (vote, shown(vote.comment), approval.counts(vote) if is_open else vote.digest == approval.digest)
        for vote in approval.reviews.select_related("reviewer")
    ]
    passed = approval.status == Approval.Status.APPROVED and not is_open
    progress = [(need, max(votes, need.quorum * passed)) for need, votes in approval.progress()]
    return {"reviews": reviews, "progress": progress}


def _outcome(call: Call) -> dict[str, Any]:
    error, redact = call.error or {}, call.redactor
    told = error.get("details", {}).get("body") if error else call.result
    return {
        "error": error and shown(redact(error["message"])),
        "result": told is not None and shown(redact(told), indent=2)[:4000],
    }


def _why(hold: str) -> str:
    words = {
        "auth level 2": _("This action always needs the requester's confirmation."),
        "auth level 3": _("This action needs approval."),
        "rule": _("Rule"),
        engine.UNKNOWN_WRITE.why: _(
            "Nobody knows yet whether an earlier write to the same data took effect."
        ),
        "remembered values": _("Values taken from memory"),
        "sensitive time window": _("Sensitive time window"),
    }
    return shown(re.sub(f"^({'|'.join(words)})", lambda start: words[start[0]], hold))


@admin.register(Approval, site=site)
class ApprovalAdmin(RecordAdmin):
    open_to_everyone = True
    paginator = CappedPaginator
    list_display = ["summary", "requester", "outcome", "created_at", "expires_at"]
    list_filter = ["status"]
    list_select_related = ["requester", "call"]
    search_fields = ["summary"]

    def own_rows(self, rows: Any, user: User) -> QuerySet[Approval]:
        return rows.concerning(user)

    @admin.display(description=gettext_lazy("status"), ordering="status")
    def outcome(self, approval: Approval) -> str:
        call = getattr(approval, "call", None)
        return str((call or approval).get_status_display())

    def change_view(self, request: HttpRequest, object_id: str, *args: Any, **kwargs: Any) -> HttpResponse:
        return self._page(request, self.row_or_404(request, object_id))

    def _page(self, request: HttpRequest, approval: Approval, refusal: Problem | None = None) -> HttpResponse:
        """After a vote that was refused, the form keeps what was typed."""
        user = person(request)
        expire_overdue(Call.objects.behind(approval.pk))
        call = Call.objects.select_related("action__probe", "agent", "user").behind(approval.pk).get()
        approval.refresh_from_db()
        objection = voting.objection_to(approval, reviewer=user, digest=approval.digest)
        # Those who decide must see what will really be sent. To anyone else this page is a log.
        deciding = approval.status == Approval.Status.PENDING and (not objection or user == call.user)
        reveal = (lambda value: value) if deciding else call.redactor
        form, is_question = EditForm(call, request.POST), call.question_id == approval.pk
        if refusal and form.is_valid():
            form.refuse(refusal)
        return self.page(
            request,
            "approval",
            approval,
            call=call,
            params=param_rows(call, reveal(call.params), with_origins=deciding),
            rules=rules_for(user, call),
            target=shown(reveal(call.target)),
            reason=shown(reveal(call.reason)),
            utterance=shown(reveal(call.utterance)),
            preview=preview_for(user, call),
            may_refresh=deciding and previews.can_refresh(call),
            is_question=is_question,
            message=shown(reveal(call.params).get("text", "")),
            objection=objection,
            holds=[_why(hold["why"]) for hold in call.holds],
            form=form,
            comment=request.POST.get("comment", ""),
            button={} if objection else button_words(form, approval, user),
            **_votes(approval, call),
            **_others(call, user) if deciding and not is_question else {},
            **_outcome(call) if call.status not in UNFINISHED and not is_question else {},
        )

    def _call_to_decide(self, request: HttpRequest, approval: Approval) -> Call:
        if request.user != approval.requester and not approval.eligible().filter(pk=request.user.pk).exists():
            raise PermissionDenied
        return Call.objects.behind(approval.pk).get()

    def do_refresh(self, request: HttpRequest, approval: Approval) -> None:
        call = self._call_to_decide(request, approval)
        if call.status == Status.PENDING_APPROVAL and previews.refresh(call):
            messages.error(request, _("The preview could not be read."))

    def do_check(self, request: HttpRequest, approval: Approval) -> HttpResponse:
        if voting.objection_to(approval, reviewer=request.user, digest=approval.digest):
            raise PermissionDenied
        form = EditForm(Call.objects.behind(approval.pk).get(), request.POST)
        return JsonResponse(button_words(form, approval, person(request)))

    def do_review(self, request: HttpRequest, approval: Approval) -> HttpResponse | None:
        decision, comment = request.POST.get("decision"), request.POST.get("comment", "").strip()
        if decision not in Review.Decision.values or len(comment) > LONGEST_COMMENT or "\0" in comment:
            messages.error(request, _("Choose Approve or Deny, with a comment of up to 4000 characters."))
            return self._page(request, approval)
        approving, edits = (
            decision == "approve",
            EditForm(Call.objects.behind(approval.pk).get(), request.POST),
        )
        if approving and edits.errors:
            return self._page(request, approval)
        answer = review(
            approval_id=approval.id,
            reviewer=person(request),
            decision=Review.Decision(decision),
            digest=request.POST.get("digest", "")[:64],
            comment=comment,
            params=edits.changes if approving else {},
        )
        if not isinstance(answer, Problem):
            agreed = _("You confirmed this.") if approval.is_confirmation else _("You approved this.")
            messages.success(request, agreed if approving else _("You denied this."))
            return None
        if approving and edits.changes and answer.code not in (Code.STALE_APPROVAL, Code.PERMISSION_DENIED):
            return self._page(request, approval, answer)
        messages.error(request, answer.message)
        return self._page(request, approval)
