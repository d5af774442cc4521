"""Who may review a call."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from django.utils import timezone

from approvals.models import Approval, QuorumRule
from probes.models import Action, Probe
from probes.units import seconds
from reach_platform.accounts import grants
from reach_platform.accounts.models import User


@dataclass(frozen=True)
class ApprovalReason:
    """One reason for a call to wait. What it leaves unset comes from the action."""

    why: str
    confirm: bool = False
    quorum: int | None = None
    approvers: list[str] | None = None
    escalate: dict[str, Any] | None = None


AGAIN = ApprovalReason("it is meant to be done a second time", confirm=True)


def unchecked_undo(asker: User) -> ApprovalReason:
    why = "later changes cannot be seen, so this undo would overwrite them"
    return ApprovalReason(why, confirm=True, approvers=[grants.label(asker)])


@dataclass(frozen=True)
class ApprovalRequirements:
    needs: list[QuorumRule]
    is_confirmation: bool = False
    escalates_after: timedelta | None = None  # from when it was asked: the next escalation that is to come

    def __str__(self) -> str:
        return " and ".join(map(str, self.needs))

    def unmet(self, *requesters: User | None) -> QuorumRule | None:
        """One that too few people are able to meet."""
        excluded = [] if self.is_confirmation else [person.pk for person in requesters if person]
        return next(
            (need for need in self.needs if need.people(excluding=excluded).count() < need.quorum), None
        )

    def address(self, approval: Approval, *, asked_at: datetime | None = None) -> None:
        approval.ask(self.needs)
        following = asked_at + self.escalates_after if asked_at and self.escalates_after else None
        untold = approval.escalates_at and approval.escalates_at <= timezone.now()  # the sweep tells them
        if following != approval.escalates_at and not untold:
            approval.escalates_at = following
            Approval.objects.filter(pk=approval.pk).update(escalates_at=following)


def approvers_source(action: Action) -> Action | Probe:
    return action if action.own_approvers else action.probe


def _approvers_of(action: Action) -> list[str]:
    source = approvers_source(action)
    return grants.principals(source, "approve") + grants.relative_approvers(source)


def requirements_for(
    action: Action, requester: User | None, holds: list[ApprovalReason], *, waited: timedelta = timedelta(0)
) -> ApprovalRequirements:
    """Every hold must be met, so that a rule can add approvers but never replace the action's own."""
    if requester and all(hold.confirm for hold in holds):
        people = {name for hold in holds for name in hold.approvers or [grants.label(requester)]}
        return ApprovalRequirements([_need([name], 1, None) for name in sorted(people)], is_confirmation=True)
    quorums: dict[tuple[str, ...], int] = {}
    escalated: dict[tuple[str, ...], list[str]] = {}
    to_come = []
    for hold in (hold for hold in holds if not hold.confirm):
        own = hold.approvers is None
        names = tuple(sorted(_approvers_of(action) if hold.approvers is None else hold.approvers))
        least = action.setting("quorum") if own else 1
        quorums[names] = max(quorums.get(names, 1), least, hold.quorum or 1)
        if escalation := hold.escalate or (own and action.setting("escalate")):
            if (after := timedelta(seconds=seconds(escalation["after"]))) <= waited:
                escalated.setdefault(names, []).extend(escalation["to"])
            else:
                to_come.append(after)
    needs = [
        _need(list(dict.fromkeys([*names, *escalated.get(names, ())])), quorum, requester)
        for names, quorum in quorums.items()
    ]
    return ApprovalRequirements(needs, escalates_after=min(to_come, default=None))


def _need(names: list[str], quorum: int, requester: User | None) -> QuorumRule:
    users, groups = grants.existing(names)
    relatives = {
        grants.DEPARTMENT_HEAD: requester and requester.department and requester.department.head_id,
        grants.MANAGER: requester and requester.manager_id,
    }
    users += [person for name, person in relatives.items() if name in names and isinstance(person, int)]
    return QuorumRule(", ".join(names) or "nobody", users, groups, quorum)
