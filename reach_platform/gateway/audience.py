"""Who may review a call."""

from dataclasses import dataclass

from django.contrib.auth.models import Group

from approvals.models import Approval, eligible
from probes.models import Action, Level, Probe
from reach_platform.accounts import grants
from reach_platform.accounts.models import User


@dataclass(frozen=True)
class Audience:
    users: list[User]
    groups: list[Group]
    quorum: int
    is_confirmation: bool = False

    def labels(self) -> list[str]:
        return grants.labels(self.users, self.groups)

    def able(self, requester: User | None) -> int:
        excluded = requester.pk if requester and not self.is_confirmation else None
        return eligible(users=self.users, groups=self.groups, excluding=excluded).count()

    def address(self, approval: Approval) -> None:
        approval.reviewers.set(self.users)
        approval.reviewer_groups.set(self.groups)


def approvers_source(action: Action) -> Action | Probe:
    return action if action.own_approvers else action.probe


def audience_for(action: Action, requester: User | None) -> Audience:
    if action.level == Level.CONFIRM:
        return Audience([requester] if requester else [], [], quorum=1, is_confirmation=True)
    source = approvers_source(action)
    users, groups = grants.holders(source, "approve")
    head = requester and requester.department and requester.department.head
    if source.department_head_approves and head:
        users.append(head)
    return Audience(users, groups, quorum=action.setting("quorum"))
