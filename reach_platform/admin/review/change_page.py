"""The page on which a second person decides a change of configuration."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from django.apps import apps
from django.http import HttpRequest, HttpResponse
from django.urls import reverse
from django.utils.functional import Promise
from django.utils.text import capfirst
from django.utils.translation import gettext as _

from approvals import voting
from approvals.models import Approval
from audit.timeline import shown
from probes.models import Action, Probe
from reach_platform.accounts.models import User
from reach_platform.admin.base.key_names import label_for
from reach_platform.admin.base.record_admin import RecordAdmin, person, url_of
from reach_platform.gateway.config import change_requests, saved_rows
from reach_platform.gateway.config.diff import differences
from reach_platform.gateway.models import Call, ChangeRequest
from reach_platform.gateway.policy import teams


def _text(value: Any) -> str:
    """An empty list can mean the opposite of no list."""
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return shown(", ".join(value)) or _("none")
    return _("not set") if value in (None, "") else shown(value, indent=2)


def _label(model: Any, key: str) -> str:
    """A column that the admin has a name for keeps it. The manifest's words would misname `type` or `name`."""
    names = {field.name: field.verbose_name for field in model._meta.fields}
    return str(capfirst(names[key])) if isinstance(names.get(key), Promise) else label_for(key)


def _fields(model: Any, saved: dict[str, Any]) -> Iterator[tuple[str, str, str]]:
    found = differences(saved["before"], saved["after"])
    if not saved["before"]:  # where null means "inherit", an empty list is a choice
        nullable = [field.name for field in model._meta.fields if field.null]
        found |= {key: {"from": None, "to": []} for key in nullable if saved["after"].get(key) == []}
    for key, values in found.items():
        was, now = values["from"], values["to"]
        if key == "result":
            for part, inner in differences(was or {}, now or {}).items():
                yield label_for(f"result.{part}"), _text(inner["from"]), _text(inner["to"])
        else:
            yield _label(model, key), _text(was), _text(now)


def _row(saved: dict[str, Any], user: User) -> dict[str, Any]:
    model, row = apps.get_model(saved["model"]), saved_rows.stored(saved)
    is_theirs = isinstance(row, (Action, *teams.OWNED)) and teams.manages(user, row)
    is_new_probe = is_theirs and model is Probe and not saved["before"]
    return {
        "name": shown(f"{capfirst(model._meta.verbose_name)} {saved['name']}"),
        "is_new": not saved["before"],
        "link": is_theirs and url_of(row),
        "next_step": is_new_probe and reverse("admin:probes_probe_pick", args=[row.pk]),
        "fields": list(_fields(model, saved)),
    }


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
        rows=[_row(saved, user) for saved in change.rows],
        effect=_effect(change),
        objection=voting.objection_to(approval, reviewer=user, digest=approval.digest),
        may_withdraw=user == change.user and approval.status == Approval.Status.PENDING,
        reviews=[(vote, shown(vote.comment)) for vote in approval.reviews.select_related("reviewer")],
    )
