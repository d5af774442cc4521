"""The inbox: what waits for a person, and deciding several at once."""

from typing import Any
from uuid import UUID

from django.contrib import messages
from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import redirect
from django.urls import reverse
from django.utils.http import urlencode
from django.utils.translation import gettext as _

from approvals.models import Approval, Review
from reach_platform.accounts import mfa
from reach_platform.accounts.models import User
from reach_platform.admin.base.record_admin import RecordAdmin, person
from reach_platform.admin.base.wording import for_people
from reach_platform.admin.review.parameters import param_rows
from reach_platform.gateway.models import Call
from reach_platform.gateway.review import inbox
from reach_platform.gateway.review.decisions import LONGEST_COMMENT, review_many

PAGE_SIZE, _MOST_AT_ONCE = 50, 200


def _filters(query: QueryDict) -> dict[str, str]:
    return {
        name: query.get(key, "")[:200]
        for name, key in {"search": "q", "action": "action", "risk": "risk"}.items()
    }


def onward_query(query: QueryDict) -> str:
    """It makes a request's page go on to the next one of the same list."""
    return "?" + urlencode(
        {"next": "1"} | {key: str(query[key]) for key in ("q", "action", "risk") if query.get(key)}
    )


def next_address(user: User, query: QueryDict, *, after: Approval) -> str:
    """The following request of the inbox, as it was filtered, or the inbox when there is none."""
    others = inbox.waiting_for(user, **_filters(query)).exclude(pk=after.pk).values_list("pk", flat=True)
    following = others.filter(expires_at__gte=after.expires_at).first() or others.first()
    if following is None:
        return reverse("admin:approvals_approval_inbox")
    return reverse("admin:approvals_approval_change", args=[following]) + onward_query(query)


def _params_of(row: inbox.Row) -> list[dict[str, Any]] | None:
    call = row.work
    return param_rows(call, call.for_those_involved(call.params)) if isinstance(call, Call) else None


def inbox_view(admin: RecordAdmin, request: HttpRequest) -> HttpResponse:
    if request.method == "POST":
        decide_chosen(request)
        return redirect(request.get_full_path())
    user, filters = person(request), _filters(request.GET)
    page: Any = Paginator(inbox.waiting_for(user, **filters), PAGE_SIZE).get_page(request.GET.get("p"))
    return admin.page(
        request,
        "inbox",
        None,
        title=_("Inbox"),
        page=page,
        rows=[(row, _params_of(row)) for row in inbox.rows_of(page.object_list, user)],
        filters=filters,
        actions=inbox.actions_in(inbox.waiting_for(user)),
        risks=[
            ("funds", _("funds")),
            ("export", _("export")),
            ("delete", _("delete")),
            ("external", _("external")),
        ],
        onward=onward_query(request.GET),
    )


def read_decision(request: HttpRequest) -> tuple[Review.Decision, str] | None:
    decision, comment = request.POST.get("decision"), request.POST.get("comment", "").strip()
    if decision not in Review.Decision.values or len(comment) > LONGEST_COMMENT or "\0" in comment:
        messages.error(request, _("Choose Approve or Deny, with a comment of up to 4000 characters."))
        return None
    return Review.Decision(decision), comment


def decide_chosen(request: HttpRequest) -> None:
    """Each chosen value is an approval's id and the digest that the page showed."""
    try:
        pairs = (value.split(":") for value in request.POST.getlist("chosen"))
        chosen = {UUID(approval_id): digest[:64] for approval_id, digest in pairs}
    except ValueError:
        chosen = {}
    if not 0 < len(chosen) <= _MOST_AT_ONCE:
        messages.error(request, _("Select from 1 to %d requests.") % _MOST_AT_ONCE)
    elif given := read_decision(request):
        user, (decision, comment) = person(request), given
        left_out = review_many(
            chosen, reviewer=user, decision=decision, comment=comment, fresh_mfa=mfa.is_fresh(request)
        )
        if done := len(chosen) - len(left_out):
            approved = decision == Review.Decision.APPROVE
            messages.success(request, (_("You approved %d.") if approved else _("You denied %d.")) % done)
        names = Approval.objects.concerning(user).in_bulk(left_out)
        for approval_id, problem in left_out.items():
            named = {"request": names.get(approval_id, approval_id), "why": for_people(problem.message)}
            messages.warning(request, _("Left out: %(request)s. %(why)s") % named)
