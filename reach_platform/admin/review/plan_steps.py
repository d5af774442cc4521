"""A plan's steps, shaped for a page, each as far as the person may see it."""

from datetime import timedelta
from functools import cache
from typing import Any

from django.utils.translation import gettext as _

from approvals.models import QuorumRule, stood_in_for
from audit.timeline import shown
from probes.kinds.undo import Blocker
from probes.models import Action
from reach_platform.accounts.models import User
from reach_platform.admin.base.wording import error_text
from reach_platform.admin.review import previews
from reach_platform.admin.review.held_values import held_rows
from reach_platform.admin.review.parameters import param_rows
from reach_platform.gateway.access import config
from reach_platform.gateway.models import Call, Plan, PlanStep
from reach_platform.gateway.plans.links import parts_of
from reach_platform.gateway.plans.serializers import status_of
from reach_platform.gateway.policy.approvers import requirements_for
from reach_platform.gateway.policy.reasons import Cause, Reason, from_stored, reasons_of
from reach_platform.gateway.review import plan_terms, step_previews
from reach_platform.gateway.review.holds import why
from reach_platform.gateway.review.undo_values import hide_undo_values
from reach_platform.gateway.summaries import headline_of
from reach_platform.gateway.undo.availability import REASONS


class StepRows:
    def __init__(self, plan: Plan, user: User, *, deciding: bool) -> None:
        """While `deciding`, a step's own people see what will really be sent."""
        self.plan, self.user, self.deciding, self.today = plan, user, deciding, config.latest()
        self.calls = plan.calls.select_related("approval").defer("result", "facts", "context").in_bulk()
        self.numbers = {step.name: step.position + 1 for step in plan.all_steps}
        self._voters = [user, *User.objects.filter(pk__in=stood_in_for(user))]
        self._is_named = cache(self._is_named_by)
        self._reviews = cache(self._reviews_action)
        self._may_read = cache(self._requester_may_read)
        each = plan_terms.each_requirement(plan, plan.all_steps, timedelta.max)
        self.needs = {step: found.needs for step, found in zip(plan.all_steps, each, strict=True)}

    def _is_named_by(self, users: tuple[int, ...], groups: tuple[int, ...]) -> bool:
        return any(map(QuorumRule("", [*users], [*groups], 1).includes, self._voters))

    def _is_among(self, needs: list[QuorumRule]) -> bool:
        return any(self._is_named((*need.users,), (*need.groups,)) for need in needs if not need.confirms)

    def _reviews_action(self, action: Action, requester: User) -> bool:
        """Whether they would decide it, if it needed approval."""
        return self._is_among(requirements_for(action, requester, [Reason(Cause.LEVEL)]).needs)

    def _requester_may_read(self, action: Action, source: str) -> bool:
        step = next(step for step in self.plan.all_steps if step.action == action)
        call = step.as_call()
        call.created_at = self.plan.created_at
        return previews.requester_may_see(call, source)

    def all(self) -> list[dict[str, Any]]:
        rows = [self._row(step) for step in self.plan.all_steps]
        final = (row for row in rows if row["why_final"])
        if self.plan.rolls_back and (first := next(final, None)):
            first["no_way_back"] = True
        return rows

    def _row(self, step: PlanStep) -> dict[str, Any]:
        made, action = self.calls.get(step.call_id), step.undoes.action if step.undoes else step.action
        status, is_own = status_of(step, made), self.user == step.user
        is_reviewer = not is_own and (
            self._is_among(self.needs[step]) or self._reviews(step.action, step.user)
        )
        row = {
            "number": step.position + 1,
            "title": action.title or action.name,
            "status": status,
            "label": self._label(step, made, status),
            "risks": action.risks,
            "left_out": step.left_out and REASONS[Blocker(step.left_out)],
            "why_final": step.undo_blocker and REASONS[Blocker(step.undo_blocker)],
            "needs": [need.label for need in self.needs[step]],
        }
        if is_reviewer or is_own or self.user.sees_everything:
            return row | self._details(step, made, is_reviewer=is_reviewer)
        # A linked value may come from a result that their own grants would not give them.
        if not (step.undoes_id or step.links) and self.today.may_call(self.user, step.action):
            call = step.as_call()
            return row | {"title": headline_of(call), "params": param_rows(call, call.redactor(call.params))}
        return row | {"is_hidden": True}

    def _label(self, step: PlanStep, made: Call | None, status: str) -> str:
        if step.left_out:
            return _("left out")
        if status == "undone" or (step.undoes_id and status == "succeeded"):
            return _("Undone")
        return made.get_status_display() if made else _("Skipped") if status == "skipped" else _("Waiting")

    def _details(self, step: PlanStep, made: Call | None, *, is_reviewer: bool) -> dict[str, Any]:
        call, user = step.as_call(), self.user
        call.params, call.sensitive = (made.params, made.sensitive) if made else (call.params, call.sensitive)
        hide_undo_values(user, call)
        is_live = self.deciding and not made and (user == step.user or self._is_among(self.needs[step]))
        reveal, rules = call.for_those_involved if is_live else call.redactor, previews.rules_for(user, call)
        preview, undo = step_previews.preview_of(step), self.calls.get(step.undo_call_id)
        if preview and not (
            is_reviewer or user.sees_everything or self._may_read(step.action, preview.source)
        ):
            preview = None
        is_told = made and made.error and (made.target_failed is None or user.sees_everything)
        return {
            "title": headline_of(_with_blanks(step, call)),
            "call": (made or step.undoes) if user == step.user or user.sees_everything else None,
            "params": None if step.left_out or call.restores else param_rows(call, reveal(call.params)),
            "later": [self._link(step, name) for name in step.links if name not in call.params],
            "target": shown(reveal(step.target)),
            "holds": [why(reason, call, rules) for reason in reasons_of(step)],
            "rules": rules if is_live else [],
            "held": held_rows(call) if is_live and step.held_for else [],
            "preview": previews.shaped(preview) if preview and not made else None,
            "changed": previews.changes_by(step.undoes) if step.undoes and is_live and is_reviewer else None,
            "undo": _undo_words(step) if self.plan.rolls_back and not made else "",
            "undo_approval": undo.approval if undo and not undo.has_ended else None,
            "error": made
            and is_told
            and shown(error_text(made.error["code"], call.redactor(made.error["message"]))),
        }

    def _link(self, step: PlanStep, name: str) -> dict[str, Any]:
        source, *path = parts_of(step.links[name])
        return {
            "name": name,
            "step": self.numbers[source],
            "path": shown(".".join(path)),
            "bound": shown(step.bounds.get(name, "")),
        }


def _with_blanks(step: PlanStep, call: Call) -> Call:
    blank = step.as_call()
    blank.params, blank.sensitive = dict.fromkeys(step.links, "…") | call.params, call.sensitive
    return blank


def _undo_words(step: PlanStep) -> str:
    if not step.undo_terms:
        return ""
    declared, reasons = step.action.undo, from_stored(step.undo_holds)
    words = [
        _("If a later step fails, %s puts it back.") % declared["action"]
        if declared
        else _("If a later step fails, it is put back.")
    ]
    if any(reason.cause == Cause.UNCHECKED_UNDO for reason in reasons):
        words.append(_("Later changes cannot be noticed."))
    if any(not reason.needs_any_person for reason in reasons):
        words.append(_("That needs a decision: this one, if its people are among those who vote here."))
    return " ".join(words)
