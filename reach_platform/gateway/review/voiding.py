"""Bringing waiting calls into line with a change of configuration: new approvers, or an end."""

from collections.abc import Iterable

from django.db import transaction
from django.db.models import Model, Q

from audit.actors import Actor, acting_as
from probes import secret_files
from probes.models import Action, Probe
from reach_platform.accounts.models import Agent, Key, User
from reach_platform.gateway import notifications
from reach_platform.gateway.access import config
from reach_platform.gateway.errors import Problem
from reach_platform.gateway.models import CANCELLABLE, Call, CallQuerySet, Status
from reach_platform.gateway.review import plan_decisions
from reach_platform.gateway.review.digest import (
    digest_matches,
    reauthorize,
    recheck,
    refresh_approvers,
    start_new_round,
)
from reach_platform.gateway.state import end_unsent

_COLUMNS: dict[type, str] = {Probe: "probe", Action: "action", Agent: "agent", Key: "key", User: "user"}
# These can pass before anyone decides, so they deny a call only at its approval.
_PASSING = ("exposure", "no_approver", "withheld", secret_files.UNREADABLE)


def waiting_on(rows: Iterable[Model]) -> CallQuerySet:
    """The calls that have not started, and that a change to these rows could affect."""
    waiting, by_type = Call.objects.filter(status__in=CANCELLABLE), dict[type, list[int]]()
    for row in rows:
        by_type.setdefault(type(row), []).append(row.pk)
    if by_type.keys() - _COLUMNS.keys():
        return waiting
    ways = [Q(**{f"{_COLUMNS[model]}__in": ids}) for model, ids in by_type.items()]
    if User in by_type:  # as a voter, or as the recipient of a message
        ways += [
            Q(**{f"approval__reviews__{role}__in": by_type[User]}) for role in ("reviewer", "on_behalf_of")
        ]
        ways += [Q(probe__type="message")]
    return (
        waiting.filter(pk__in=waiting.filter(Q(*ways, _connector=Q.OR)).values("pk"))
        if ways
        else waiting.none()
    )


def _is_final(problem: Problem | None) -> bool:
    return problem is not None and problem.details.get("reason") not in _PASSING


def count_void(rows: Iterable[Model]) -> int:
    """For a change that is not committed. Policies are left out, since working out a total stores something."""
    changed = config.Config()
    return sum(_is_final(reauthorize(changed, call).problem) for call in waiting_on(rows))


def end_void_calls(rows: Iterable[Model], *, actor: Actor) -> int:
    """After the change has committed. Returns how many it ended."""
    plan_decisions.end_void(_is_final, actor=actor)
    ended = 0
    for call_id in list(waiting_on(rows).values_list("pk", flat=True)):
        today = config.latest()
        with transaction.atomic(), acting_as(actor):
            call = Call.objects.locked().get(pk=call_id)
            ended += call.status in CANCELLABLE and _end_if_void(today, call, actor)
    return ended


def _end_if_void(today: config.Config, call: Call, actor: Actor) -> bool:
    checked = recheck(today, call)
    if checked.problem and _is_final(checked.problem):
        end_unsent(call, Status.DENIED, checked.problem, actor=actor.label, body=checked.as_body())
        return True
    if call.approval and call.status == Status.PENDING_APPROVAL:
        refresh_approvers(call, checked.action, checked.decision.reasons if checked.decision else ())
        # A vote that has lapsed does not come back, and a change of configuration must not send a write.
        revived = call.approval.note_lapsed_votes()
        if (revived or call.approval.is_met()) and digest_matches(call, checked.action):
            start_new_round(call, checked.action)
            notifications.notify_approvers(call)
    elif call.approval:
        refresh_approvers(
            call, checked.action
        )  # a new reason is the worker's to find, which asks people again
        call.approval.note_lapsed_votes()
    return False
