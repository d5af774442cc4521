from functools import partial
from typing import Any

from django.contrib import admin, messages
from django.core.exceptions import PermissionDenied
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse, JsonResponse, QueryDict
from django.shortcuts import get_object_or_404, redirect
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from approvals import voting
from approvals.models import Approval, Review
from audit.timeline import shown
from reach_platform.accounts import mfa
from reach_platform.accounts.models import Session, User
from reach_platform.admin.base.lists import CappedPaginator
from reach_platform.admin.base.record_admin import RecordAdmin, actor, person, url_of
from reach_platform.admin.base.wording import for_people
from reach_platform.admin.layout.sites import site
from reach_platform.admin.review import inbox
from reach_platform.admin.review.change_page import change_page
from reach_platform.admin.review.held_values import held_rows
from reach_platform.admin.review.outcomes import outcome_for
from reach_platform.admin.review.parameters import param_rows
from reach_platform.admin.review.plan_page import plan_page
from reach_platform.admin.review.previews import preview_for, rules_for, undo_for
from reach_platform.admin.review.report import report_view
from reach_platform.admin.review.review_form import Ballot, button_words, consequence_for
from reach_platform.admin.review.standing import covered_by
from reach_platform.admin.review.votes import tally_of
from reach_platform.admin.sign_in.mfa import check_address
from reach_platform.gateway.calls.user_turns import start_afresh
from reach_platform.gateway.config import change_requests
from reach_platform.gateway.errors import Code, Problem
from reach_platform.gateway.models import CANCELLABLE, Call, ChangeRequest, Plan, StandingApproval, Status
from reach_platform.gateway.policy.reasons import reasons_of
from reach_platform.gateway.policy.session_history import UNTRUSTED
from reach_platform.gateway.review import plan_decisions, previews
from reach_platform.gateway.review.decisions import VoteOrigin, expire_overdue, review
from reach_platform.gateway.review.holds import why
from reach_platform.gateway.review.twins import LIVE, twins_known_to
from reach_platform.gateway.review.undo_values import hide_undo_values
from reach_platform.gateway.summaries import headline_of


def _others(call: Call, user: User) -> dict[str, Any]:
    """The calls that bear on this decision."""
    twins = twins_known_to(user, [call])[call.pk]
    rejected = [twin for twin in twins if twin.status == Status.REJECTED][:3]
    return {
        "rejections": [
            (twin, twin.error["details"]["by"], shown(twin.error["details"]["comment"])) for twin in rejected
        ],
        "twins": [twin for twin in twins if call.write and twin.status in LIVE][:5],
    }


def _is_whole(approval: Approval) -> bool:
    """A plan or a change of configuration, which is approved as it is."""
    return hasattr(approval, "plan") or hasattr(approval, "change")


def _may_start_afresh(user: User, call: Call) -> bool:
    """A host starts afresh by opening a session. A personal key has nobody to do that but its person."""
    seen = ((call.context or {}).get("session") or {}).get("labels", ())
    return user == call.user and bool(call.key.user_id) and UNTRUSTED in seen


@admin.register(Approval, site=site)
class ApprovalAdmin(RecordAdmin):
    open_to_everyone = True
    paginator = CappedPaginator
    list_display = ["summary", "requester", "outcome", "created_at", "expires_at"]
    list_filter = ["status"]
    list_select_related = ["requester", "call", "plan"]
    search_fields = ["summary", "requester__username", "requester__display_name"]

    def own_rows(self, rows: Any, user: User) -> QuerySet[Approval]:
        return rows.concerning(user)

    @admin.display(description=gettext_lazy("status"), ordering="status")
    def outcome(self, approval: Approval) -> str:
        call = getattr(approval, "call", None) or getattr(approval, "plan", None)
        return str((call or approval).get_status_display())

    def get_urls(self) -> list[Any]:
        views = {"inbox/": inbox.inbox_view, "report/": report_view}
        return [
            *(self.route(address, partial(view, self)) for address, view in views.items()),
            *super().get_urls(),
        ]

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        expire_overdue(Call.objects.all())
        plan_decisions.expire_overdue(Plan.objects.all())
        return super().changelist_view(request, extra_context)

    def change_view(self, request: HttpRequest, object_id: str, *args: Any, **kwargs: Any) -> HttpResponse:
        return self._page(request, self.row_or_404(request, object_id))

    def _page(self, request: HttpRequest, approval: Approval, refusal: Problem | None = None) -> HttpResponse:
        """After a vote that was refused, the form keeps what was typed."""
        if hasattr(approval, "plan"):
            return plan_page(self, request, approval.plan.pk)
        if hasattr(approval, "change"):
            return change_page(self, request, approval)
        user = person(request)
        expire_overdue(Call.objects.behind(approval.pk))
        call = Call.objects.select_related("action__probe", "agent", "user").behind(approval.pk).get()
        hide_undo_values(user, call)
        approval.refresh_from_db()
        objection = voting.objection_to(approval, reviewer=user, digest=approval.digest)
        # Those who decide must see what will really be sent. To anyone else this page is a log.
        deciding = approval.status == Approval.Status.PENDING and (not objection or user == call.user)
        reveal = call.for_those_involved if deciding else call.redactor
        ballot, is_question = Ballot(call, request.POST), call.question_id == approval.pk
        if refusal:
            ballot.refuse(refusal)
        rules, voter = rules_for(user, call), None if objection else voting.voter_for(approval, user)
        return self.page(
            request,
            "approval",
            approval,
            call=call,
            params=param_rows(call, reveal(call.params), with_origins=deciding),
            rules=rules,
            held=held_rows(call) if deciding else [],
            may_start_afresh=_may_start_afresh(user, call),
            title=_("A question for you") if is_question else headline_of(call),
            undo=None if is_question else undo_for(user, call),
            standing=ballot.standing,
            voter=voter if voter != user else None,
            may_cancel=call.status in CANCELLABLE and user == call.user and not is_question,
            onward=inbox.onward_query(request.GET) if request.GET.get("next") else "",
            following=inbox.next_address(user, request.GET, after=approval),
            target=shown(reveal(call.target)),
            reason=shown(reveal(call.reason)),
            utterance=shown(reveal(call.utterance)),
            preview=preview_for(user, call),
            may_refresh=deciding and previews.can_refresh(call),
            is_question=is_question,
            message=shown(reveal(call.params).get("text", "")),
            objection=objection,
            mfa_check=call.action.setting("fresh_mfa")
            and not mfa.is_fresh(request)
            and check_address(url_of(approval)),
            holds=[why(reason, call, rules) for reason in reasons_of(call)],
            confirming=approval.is_for_confirming_by(user),
            form=ballot.edits,
            comment=request.POST.get("comment", ""),
            button={} if objection else button_words(ballot, approval, user),
            **tally_of(approval, call),
            **_others(call, user) if deciding and not is_question else {},
            **{} if is_question else outcome_for(user, call),
        )

    def _call_to_decide(self, request: HttpRequest, approval: Approval) -> Call:
        if request.user != approval.requester and not voting.voters_for(approval, request.user):
            raise PermissionDenied
        return get_object_or_404(Call.objects.behind(approval.pk))

    def do_refresh(self, request: HttpRequest, approval: Approval) -> HttpResponse:
        call = self._call_to_decide(request, approval)
        if call.status == Status.PENDING_APPROVAL and previews.refresh(call):
            messages.error(request, _("The preview could not be read."))
        return self._page(request, approval)

    def do_afresh(self, request: HttpRequest, approval: Approval) -> None:
        call = get_object_or_404(Call.objects.behind(approval.pk))
        if not _may_start_afresh(person(request), call):
            raise PermissionDenied
        start_afresh(Session.objects.get(pk=call.session_id), actor=actor(request))
        messages.success(request, _("Your next calls start afresh. This request stays as it is."))

    def do_withdraw(self, request: HttpRequest, approval: Approval) -> None:
        change = get_object_or_404(ChangeRequest, approval=approval, approval__requester=request.user)
        change_requests.withdraw(change, actor=actor(request))

    def do_check(self, request: HttpRequest, approval: Approval) -> HttpResponse:
        if voting.objection_to(approval, reviewer=request.user, digest=approval.digest):
            raise PermissionDenied
        if _is_whole(approval):
            return JsonResponse(
                {"names": "", "seal": "", "consequence": consequence_for(approval, person(request))}
            )
        ballot = Ballot(Call.objects.behind(approval.pk).get(), request.POST)
        return JsonResponse(button_words(ballot, approval, person(request)))

    def do_review(self, request: HttpRequest, approval: Approval) -> HttpResponse | None:
        if not (given := inbox.read_decision(request)):
            return self._page(request, approval)
        if _is_whole(approval):
            return self._review_whole(request, approval, *given)
        (decision, comment), call = given, Call.objects.behind(approval.pk).get()
        user, digest = person(request), request.POST.get("digest", "")[:64]
        approving = decision == Review.Decision.APPROVE
        ballot = Ballot(call, request.POST if approving else QueryDict())
        if (
            approving
            and digest == approval.digest
            and (page := self._unless_named(request, approval, ballot))
        ):
            return page
        preview = preview_for(user, call)
        answer = review(
            approval_id=approval.id,
            reviewer=user,
            decision=decision,
            digest=digest,
            origin=VoteOrigin("page", preview=bool(preview and "error" not in preview)),
            comment=comment,
            params=ballot.edits.changes,
            standing=ballot.terms,
            fresh_mfa=mfa.is_fresh(request),
        )
        if not isinstance(answer, Problem):
            return _after_vote(request, approval, ballot, approved=approving)
        if ballot.seal and answer.code not in (Code.STALE_APPROVAL, Code.PERMISSION_DENIED):
            return self._page(request, approval, answer)
        messages.error(request, for_people(answer.message))
        return self._page(request, approval)

    def _review_whole(
        self, request: HttpRequest, approval: Approval, decision: Review.Decision, comment: str
    ) -> HttpResponse | None:
        answer = review(
            approval_id=approval.id,
            reviewer=person(request),
            decision=decision,
            digest=request.POST.get("digest", "")[:64],
            origin=VoteOrigin("page", preview=True),
            comment=comment,
            fresh_mfa=mfa.is_fresh(request),
        )
        if isinstance(answer, Problem):
            messages.error(request, for_people(answer.message))
            return self._page(request, approval)
        return _after_vote(request, approval, None, approved=decision == Review.Decision.APPROVE)

    def _unless_named(self, request: HttpRequest, approval: Approval, ballot: Ballot) -> HttpResponse | None:
        """The page again, if the form holds anything but what its button said, as after the browser's Back."""
        if ballot.faults:
            return self._page(request, approval)
        if request.GET.get("named", "") == ballot.seal:
            return None
        if voting.objection_to(approval, reviewer=request.user, digest=approval.digest):
            return None  # the vote is refused for that
        if isinstance(checked := ballot.check_edit(approval), Problem):
            return self._page(request, approval, checked)
        messages.warning(
            request, _("Nothing was decided, since the button did not name what the form holds. It does now.")
        )
        return self._page(request, approval)


def _after_vote(
    request: HttpRequest, approval: Approval, ballot: Ballot | None, *, approved: bool
) -> HttpResponse | None:
    goes_on = request.GET.get("next")
    approval.refresh_from_db()
    if goes_on:
        said = (_("You approved: %s") if approved else _("You denied: %s")) % approval
    elif approved:
        said = (
            _("You confirmed this.")
            if approval.is_for_confirming_by(request.user)
            else _("You approved this.")
        )
    else:
        said = _("You denied this.")
    messages.success(request, said)
    if ballot and ballot.terms:
        given = StandingApproval.objects.filter(call=ballot.call, reviewer=person(request)).latest(
            "created_at"
        )
        messages.success(request, _("You gave a standing approval: %s") % ", ".join(covered_by(given)))
    return redirect(inbox.next_address(person(request), request.GET, after=approval)) if goes_on else None
