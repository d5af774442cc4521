"""The form with which a person decides, and what its Approve button would do."""

from dataclasses import asdict
from typing import Any

from django import forms
from django.db import transaction
from django.http import QueryDict
from django.utils.translation import gettext as _

from agent_reach import exact_json
from approvals import voting
from approvals.models import Approval, QuorumRule
from audit.signing import sign
from audit.timeline import shown
from reach_platform.accounts.models import User
from reach_platform.admin.base.param_fields import PREFIX, field_for, typed
from reach_platform.admin.base.wording import for_people
from reach_platform.admin.review.standing import StandingForm
from reach_platform.gateway.errors import Problem
from reach_platform.gateway.models import Call
from reach_platform.gateway.review import edits, standing_terms
from reach_platform.gateway.review.amounts import amount_in
from reach_platform.gateway.review.standing_terms import StandingTerms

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


class Ballot:
    """What the form of a request's page holds. Approving runs it only if the pressed button named it."""

    def __init__(self, call: Call, posted: QueryDict) -> None:
        self.call, self.edits = call, EditForm(call, posted)
        self.standing = StandingForm(call, posted) if standing_terms.is_offered(call) else None

    @property
    def faults(self) -> list[str]:
        errors = [*self.edits.errors.values(), *(self.standing.errors.values() if self.standing else ())]
        return [str(fault) for faults in errors for fault in faults]

    @property
    def terms(self) -> StandingTerms | None:
        return self.standing.terms if self.standing else None

    def check_edit(self, approval: Approval) -> edits.CheckedEdit | Problem | None:
        if not self.edits.changes:
            return None
        with transaction.atomic():
            return edits.check_edit(self.call, approval, self.edits.changes)

    def refuse(self, problem: Problem) -> None:
        if self.standing and problem.details.get("params") == ["standing"]:
            self.standing.add_error(None, problem.message)
        elif self.edits.is_valid():
            self.edits.refuse(problem)

    @property
    def seal(self) -> str:
        """Blank for a plain vote. It is keyed, since it goes into an address and an edit may be sensitive."""
        if not (self.edits.changes or self.terms):
            return ""
        return sign("button", exact_json.canonical([self.edits.changes, self.terms and asdict(self.terms)]))


def button_words(ballot: Ballot, approval: Approval, user: User) -> dict[str, str]:
    """What would run, and whether this vote would be the last."""
    if ballot.faults:
        return {"names": "", "seal": "", "consequence": " ".join(ballot.faults)}
    progress: list[tuple[QuorumRule, int]] = approval.progress()
    checked = ballot.check_edit(approval)
    if isinstance(checked, Problem):
        return {"names": "", "seal": "", "consequence": for_people(checked.message)}
    if checked:
        progress = [(need, 0) for need in checked.requirements.needs]
    consequence = "" if ballot.call.question_id else consequence_for(approval, user, progress)
    return {"names": _names(ballot), "seal": ballot.seal, "consequence": consequence}


def consequence_for(
    approval: Approval, user: User, progress: list[tuple[QuorumRule, int]] | None = None
) -> str:
    voter, progress = voting.voter_for(approval, user) or user, progress or approval.progress()
    missing = max((need.quorum - votes - approval.takes(need, voter) for need, votes in progress), default=0)
    if missing > 0:
        return _("After yours, it waits for more votes: %d.") % missing
    return _("No other vote is needed: it runs as soon as you approve.")


def _names(ballot: Ballot) -> str:
    call, changes = ballot.call, ballot.edits.changes
    params = call.params | changes

    def is_named(name: str, value: Any) -> bool:
        moves_money = "funds" in call.action.risks and not isinstance(value, str)
        return bool(amount_in(value)) and (name in call.action.editable or moves_money)

    names = sorted(
        (name for name in params if is_named(name, params[name])), key=lambda n: n not in call.action.editable
    )
    amounts = [name for name in names if name in names[:_MOST_NAMED] or name in changes]
    parts = [f"{name} {shown(params[name])}" for name in amounts]
    parts += [_("%s as edited") % name for name in changes if name not in amounts]
    if ballot.terms:
        parts.append(_("and later calls like it"))
    return ", ".join(parts)
