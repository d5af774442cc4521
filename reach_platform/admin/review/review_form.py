"""The form with which a person decides, and what its Approve button would do."""

from typing import Any

from django import forms
from django.db import transaction
from django.http import QueryDict
from django.utils.translation import gettext as _

from approvals import voting
from approvals.models import Approval, QuorumRule
from audit.timeline import shown
from reach_platform.accounts.models import User
from reach_platform.admin.base.param_fields import PREFIX, field_for, typed
from reach_platform.admin.base.wording import for_people
from reach_platform.gateway.errors import Problem
from reach_platform.gateway.models import Call
from reach_platform.gateway.review import edits
from reach_platform.gateway.review.amounts import amount_in

_MOST_NAMED = 2


class EditForm(forms.Form):
    def __init__(self, call: Call, posted: QueryDict | None = None) -> None:
        names = edits.editable_in(call)
        fields = {PREFIX + name: field_for(call.action.parameters, name, call.params[name]) for name in names}
        # A field that was left as it was shown has today's value, which another approver may have edited.
        data = posted and {
            name: field.initial if posted.get(name) == posted.get(f"shown.{name}") else posted.get(name)
            for name, field in fields.items()
        }
        super().__init__(data or None)
        self.fields, self.call = fields, call

    @property
    def changes(self) -> dict[str, Any]:
        return edits.changes_in(self.call, typed(self)) if self.is_valid() else {}

    def refuse(self, problem: Problem) -> None:
        """At the field that it is about."""
        named = [PREFIX + name for name in problem.details.get("params", ()) or self.changes]
        message = for_people(problem.message)
        self.add_error(next((name for name in named if name in self.fields), None), message)


def button_words(form: EditForm, approval: Approval, user: User) -> dict[str, str]:
    """The amounts that would run, and whether this vote would be the last."""
    call, changes = form.call, form.changes
    if form.errors:
        return {
            "amounts": "",
            "consequence": " ".join(str(fault) for faults in form.errors.values() for fault in faults),
        }
    progress: list[tuple[QuorumRule, int]] = approval.progress()
    if changes:
        with transaction.atomic():
            checked = edits.check_edit(call, approval, changes)
        if isinstance(checked, Problem):
            return {"amounts": "", "consequence": for_people(checked.message)}
        progress = [(need, 0) for need in checked.requirements.needs]
    seat = voting.seat_of(approval, user) or user
    missing = max((need.quorum - votes - need.includes(seat) for need, votes in progress), default=0)
    if missing > 0:
        consequence = _("After yours, it waits for more votes: %d.") % missing
    else:
        consequence = (
            "" if call.question_id else _("No other vote is needed: it runs as soon as you approve.")
        )
    return {"amounts": _amounts(call, call.params | changes), "consequence": consequence}


def _amounts(call: Call, params: dict[str, Any]) -> str:
    def is_named(name: str, value: Any) -> bool:
        moves_money = "funds" in call.action.risks and not isinstance(value, str)
        return bool(amount_in(value)) and (name in call.action.editable or moves_money)

    names = sorted(
        (name for name in params if is_named(name, params[name])), key=lambda n: n not in call.action.editable
    )
    return ", ".join(f"{name} {shown(params[name])}" for name in names[:_MOST_NAMED])
