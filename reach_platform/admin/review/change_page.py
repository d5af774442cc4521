"""The page on which a second person decides a change of configuration."""

from collections import Counter
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext as _

from approvals import voting
from approvals.models import Approval
from audit.timeline import shown
from reach_platform.admin.base.key_names import label_for
from reach_platform.admin.base.record_admin import RecordAdmin, person
from reach_platform.gateway.config import change_requests
from reach_platform.gateway.config.diff import differences
from reach_platform.gateway.models import Call, ChangeRequest
from reach_platform.gateway.policy import teams


def _text(value: Any) -> str:
    """An empty list can mean the opposite of no list."""
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return shown(", ".join(value)) or _("none")
    return _("not set") if value in (None, "") else shown(value, indent=2)


def _rows(change: ChangeRequest) -> list[dict[str, Any]]:
    return [
        {
            "name": shown(f"{row['model'].partition('.')[2]} {row['name']}"),
            "is_new": not row["before"],
            "fields": [
                (label_for(key), _text(values["from"]), _text(values["to"]))
                for key, values in differences(row["before"], row["after"]).items()
            ],
        }
        for row in change.rows
    ]


def _effect(change: ChangeRequest) -> list[tuple[str, str, str, int]]:
    words = {
        "allow": _("runs at once"),
        "confirm": _("needs confirmation"),
        "approve": _("needs approval"),
        "deny": _("is denied"),
    }
    changed = change.effect["changed"]
    calls = teams.in_view(Call.objects.filter(pk__in=changed)).values_list("pk", "action_name")
    counted = Counter((name, *changed[str(pk)]) for pk, name in calls)
    return [(name, words[was], words[now], count) for (name, was, now), count in counted.most_common()]


def change_page(admin: RecordAdmin, request: HttpRequest, approval: Approval) -> HttpResponse:
    change_requests.expire_overdue()
    change, user = (
        ChangeRequest.objects.select_related("approval__requester").get(approval=approval),
        person(request),
    )
    approval = change.approval
    return admin.page(
        request,
        "change",
        approval,
        title=_("A change of configuration"),
        change=change,
        rows=_rows(change),
        effect=_effect(change),
        objection=voting.objection_to(approval, reviewer=user, digest=approval.digest),
        may_withdraw=user == change.user and approval.status == Approval.Status.PENDING,
        reviews=[(vote, shown(vote.comment)) for vote in approval.reviews.select_related("reviewer")],
    )
