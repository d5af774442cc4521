"""Calls and plans that a change of people leaves without the approval that they need."""

from collections.abc import Iterator
from functools import cache
from typing import Any

from django.db.models import QuerySet

from approvals.models import Approval, QuorumRule
from reach_platform.gateway import notifications
from reach_platform.gateway.models import Alert, Call, Plan, PlanStatus, Status


def _lacking_people(waiting: QuerySet[Any]) -> Iterator[Any]:
    """Those that wait for more approvers than there are, oldest first."""

    @cache
    def able(users: tuple[int, ...], groups: tuple[int, ...]) -> set[int]:
        return set(QuorumRule("", [*users], [*groups], 1).people(barring=[]).values_list("pk", flat=True))

    def lacks_people(approval: Approval) -> bool:
        return any(
            len(able(tuple(need["users"]), tuple(need["groups"])) - set(approval.barred)) < need["quorum"]
            for need in approval.needs
            if not need.get("confirms")
        )

    waiting = waiting.filter(approval__is_confirmation=False).select_related("approval")
    return (one for one in waiting.order_by("created_at").iterator() if lacks_people(one.approval))


def stranded_calls() -> Iterator[Call]:
    return _lacking_people(Call.objects.filter(status=Status.PENDING_APPROVAL))


def stranded_plans() -> Iterator[Plan]:
    return _lacking_people(Plan.objects.filter(status=PlanStatus.PENDING_APPROVAL))


def calls_short_of_votes() -> Iterator[Call]:
    """Those that were approved and have not started, but whose votes have lapsed."""
    queued = Call.objects.filter(status=Status.QUEUED, approval__isnull=False).select_related("approval")
    for call in queued.prefetch_related("approval__reviews__reviewer__groups").order_by("created_at"):
        if call.approval and not call.approval.is_met():
            yield call


def raise_alerts() -> None:
    _alert(
        stranded_calls(),
        "Too few people can approve {action}. Waiting calls that are stranded: {count}.",
    )
    _alert(
        calls_short_of_votes(),
        "A vote on {action} has lapsed. Approved calls that needed it: {count}.",
    )
    for plan in stranded_plans():
        if not plan.alerts.filter(kind=Alert.Kind.STRANDED).exists():
            message = f"Too few people can approve a plan of {plan.agent} for {plan.user}."
            notifications.raise_alert(Alert.Kind.STRANDED, None, message, plan=plan)


def _alert(calls: Iterator[Call], wording: str) -> None:
    """One for each action, on its oldest call."""
    by_action: dict[str, list[Call]] = {}
    for call in calls:
        by_action.setdefault(call.action_name, []).append(call)
    for action, affected in by_action.items():
        message, oldest = wording.format(action=action, count=len(affected)), affected[0]
        if not Alert.objects.filter(kind=Alert.Kind.STRANDED, call=oldest, message=message).exists():
            notifications.raise_alert(Alert.Kind.STRANDED, oldest.probe, message, call=oldest)
