"""Who may review a call."""

from dataclasses import dataclass

from approvals.models import Approval, QuorumRule
from probes.models import Action, Probe
from reach_platform.accounts import grants
from reach_platform.accounts.models import User


@dataclass(frozen=True)
class ApprovalReason:
    """One reason for a call to wait. What it leaves unset comes from the action."""

    why: str
    confirm: bool = False
    quorum: int | None = None
    approvers: list[str] | None = None


@dataclass(frozen=True)
class ApprovalRequirements:
    needs: list[QuorumRule]
    is_confirmation: bool = False

    def __str__(self) -> str:
        return " and ".join(map(str, self.needs))

    def unmet(self, requester: User | None) -> QuorumRule | None:
        """One that too few people are able to meet."""
        excluded = requester.pk if requester and not self.is_confirmation else None
        return next(
            (need for need in self.needs if need.people(excluding=excluded).count() < need.quorum), None
        )

    def address(self, approval: Approval) -> None:
        approval.ask(self.needs)


def approvers_source(action: Action) -> Action | Probe:
    return action if action.own_approvers else action.probe


def _approvers_of(action: Action) -> list[str]:
    source = approvers_source(action)
    return grants.principals(source, "approve") + [grants.DEPARTMENT_HEAD] * source.department_head_approves


def requirements_for(
    action: Action, requester: User | None, holds: list[ApprovalReason]
) -> ApprovalRequirements:
    """Every hold must be met, so that a rule can add approvers but never replace the action's own."""
    if requester and all(hold.confirm for hold in holds):
        return ApprovalRequirements(
            [QuorumRule(grants.label(requester), [requester.pk], [], 1)], is_confirmation=True
        )
    quorums: dict[tuple[str, ...], int] = {}
    for hold in (hold for hold in holds if not hold.confirm):
        own = hold.approvers is None
        names = tuple(sorted(_approvers_of(action) if hold.approvers is None else hold.approvers))
        least = action.setting("quorum") if own else 1
        quorums[names] = max(quorums.get(names, 1), least, hold.quorum or 1)
    head = requester and requester.department and requester.department.head_id
    needs = []
    for names, quorum in quorums.items():
        users, groups = grants.existing(names)
        heads = [head] if isinstance(head, int) and grants.DEPARTMENT_HEAD in names else []
        needs.append(QuorumRule(", ".join(names) or "nobody", users + heads, groups, quorum))
    return ApprovalRequirements(needs)
