"""Who may review a call."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from django.utils import timezone

from approvals.models import Approval, QuorumRule
from probes.models import Action, Probe
from probes.units import seconds
from reach_platform.accounts import grants
from reach_platform.accounts.models import User
from reach_platform.gateway.policy.reasons import Reason


@dataclass(frozen=True)
class ApprovalRequirements:
    needs: list[QuorumRule]
    escalates_after: timedelta | None = None  # from when it was asked: the next escalation that is to come

    def __str__(self) -> str:
        return " and ".join(map(str, self.needs))

    @property
    def is_confirmation(self) -> bool:
        return all(need.confirms for need in self.needs)

    def unmet(self, *requesters: User | None) -> QuorumRule | None:
        """One that too few people are able to meet."""
        barred = [person.pk for person in requesters if person]
        return next((need for need in self.needs if need.people(barring=barred).count() < need.quorum), None)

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
    action: Action, requester: User | None, reasons: Sequence[Reason], *, waited: timedelta = timedelta(0)
) -> ApprovalRequirements:
    """Every reason must be met, so a rule can add people but never replace the action's own, nor the user."""
    for_approvers = [reason for reason in reasons if not reason.confirm]
    confirmers = {
        name
        for reason in reasons
        if requester and reason.confirm and not (for_approvers and reason.needs_any_person)
        for name in reason.approvers or [grants.label(requester)]
    }
    needs = [replace(_need([name], 1, None), confirms=True) for name in sorted(confirmers)]
    quorums: dict[tuple[str, ...], int] = {}
    escalated: dict[tuple[str, ...], list[str]] = {}
    to_come = []
    for reason in for_approvers:
        own = reason.approvers is None
        names = tuple(sorted(_approvers_of(action) if reason.approvers is None else reason.approvers))
        least = action.setting("quorum") if own else 1
        quorums[names] = max(quorums.get(names, 1), least, reason.quorum or 1)
        if escalation := reason.escalate or (own and action.setting("escalate")):
            if (after := timedelta(seconds=seconds(escalation["after"]))) <= waited:
                escalated.setdefault(names, []).extend(escalation["to"])
            else:
                to_come.append(after)
    needs += [
        _need(list(dict.fromkeys([*names, *escalated.get(names, ())])), quorum, requester)
        for names, quorum in quorums.items()
    ]
    return ApprovalRequirements(needs, min(to_come, default=None))


def _need(names: list[str], quorum: int, requester: User | None) -> QuorumRule:
    users, groups = grants.existing(names)
    relatives = {
        grants.DEPARTMENT_HEAD: requester and requester.department and requester.department.head_id,
        grants.MANAGER: requester and requester.manager_id,
    }
    users += [person for name, person in relatives.items() if name in names and isinstance(person, int)]
    return QuorumRule(", ".join(names) or "nobody", users, groups, quorum)
