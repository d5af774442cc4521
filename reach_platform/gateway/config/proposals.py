"""With `REACH_CHANGES=reviewed`, turning a change that was tried into a request for a second person."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from django.conf import settings
from django.db import transaction
from django.db.models import Q
from django.utils import timezone
from django.utils.translation import gettext as _

from agent_reach import exact_json
from approvals.models import Approval, QuorumRule
from audit.actors import Actor, acting_as
from audit.chain import record
from audit.models import Kind
from audit.signing import sign
from probes.models import Action, Level, Probe
from reach_platform.accounts import grants
from reach_platform.accounts.models import Agent, Key, User
from reach_platform.gateway.access.config import Config
from reach_platform.gateway.config import change_notices, narrowing, saved_rows
from reach_platform.gateway.config.change import Change, ChangeRefused
from reach_platform.gateway.models import Call, ChangeRequest, Policy
from reach_platform.gateway.policy import replay, teams

LIFETIME = timedelta(days=7)
_RECENT, _MOST_REPLAYED, _MOST_NAMED = timedelta(days=30), 1000, 3
_BY_LEVEL = {Level.IMMEDIATE: "allow", Level.CONFIRM: "confirm", Level.APPROVE: "approve"}


class WaitsForReview(Exception):
    def __init__(self, request: ChangeRequest, keys: list[Key]) -> None:
        """`keys` work once it is approved. Only now can their tokens be shown."""
        self.request, self.keys = request, keys


def unless_direct(made: list[Change], user: User) -> "Proposal | None":
    """Call it before the change is rolled back. Raises ChangeRefused."""
    others = [change for change in made if not narrowing.is_own_affair(change, user)]
    if settings.REACH_CHANGES == "files":
        if not all(map(narrowing.stops_or_starts, others)):
            raise ChangeRefused(_("Here configuration comes only from files. Change the file, and apply it."))
        return None
    if all(map(narrowing.narrows, others)):
        return None
    calls = list(
        Call.objects.filter(created_at__gt=timezone.now() - _RECENT).only(*_CALL_COLUMNS)[:_MOST_REPLAYED]
    )
    saved = [saved_rows.save(change) for change in made]
    return Proposal(user, made, saved, _common_owners(made), calls, _outcomes(calls))


_CALL_COLUMNS = ("agent", "user", "action_name", "created_at")


def _common_owners(made: list[Change]) -> list[str]:
    """Those who own all of it, and did so before. People and their keys have no owners."""
    lists = []
    for change in made:
        row = change.row.agent if isinstance(change.row, Key) and not change.row.user else change.row
        now = set(teams.owners_of(row)) if isinstance(row, Probe | Action | Agent | Policy) else set()
        lists.append(now.intersection(change.before.get("owners", now)))
    return sorted(set.intersection(*lists))


def _outcomes(calls: list[Call]) -> dict[str, str]:
    """How each would be decided under the configuration that this transaction sees."""
    if not calls:
        return {}
    today, found = Config(), {}
    replayed = {one.id: one for one in replay.replay(today.policies, since=calls[-1].created_at)}
    agents, users = (
        Agent.objects.in_bulk({c.agent_id for c in calls}),
        User.objects.in_bulk({c.user_id for c in calls}),
    )
    decided = Call.objects.filter(pk__in=[call.pk for call in calls], context__isnull=False)
    reached_rules = set(decided.values_list("pk", flat=True))
    for call in calls:
        agent, user, again = agents[call.agent_id], users[call.user_id], replayed.get(str(call.pk))
        action = today.action(agent, call.action_name)
        if not (action and agent.is_active and user.is_active and today.may_call(user, action)):
            found[str(call.pk)] = "deny"
        else:
            by_rules = again.would_be if again and call.pk in reached_rules else None
            found[str(call.pk)] = by_rules or _BY_LEVEL[Level(action.level)]
    return found


@dataclass(frozen=True)
class Proposal:
    user: User
    made: list[Change]
    saved: list[tuple[dict[str, Any], dict[str, Any]]]
    owners: list[str]
    calls: list[Call]
    outcomes: dict[str, str]

    def submit(self) -> ChangeRequest:
        """After the rollback. Raises ChangeRefused."""
        users, groups = grants.existing(self.owners)
        admins = User.objects.filter(is_superuser=True).values_list("pk", flat=True)
        need = QuorumRule(", ".join([*self.owners, "admins"]), sorted({*users, *admins}), groups, 1)
        if not need.people(barring=[self.user.pk]).exists():
            raise ChangeRefused(
                _("This needs a second owner or administrator to approve it, and there is none.")
            )
        rows, hidden = [row for row, _hidden in self.saved], [hidden for _row, hidden in self.saved]
        digest, actor = sign("change", exact_json.canonical(self.saved)), Actor.person(self.user)
        today = _outcomes(self.calls)
        changed = {pk: [was, self.outcomes[pk]] for pk, was in today.items() if was != self.outcomes[pk]}
        waiting = Q(approval__status=Approval.Status.PENDING, approval__expires_at__gt=timezone.now())
        with transaction.atomic(), acting_as(actor):
            if twin := ChangeRequest.objects.filter(
                waiting, approval__requester=self.user, approval__digest=digest
            ):
                return twin[0]
            approval = Approval.objects.create(
                digest=digest,
                summary=self._summary(),
                requester=self.user,
                is_confirmation=False,
                takes_stand_ins=False,
                expires_at=timezone.now() + LIFETIME,
            )
            approval.ask([need])
            request = ChangeRequest(approval=approval, rows=rows, by_admin=self.user.is_superuser)
            request.effect = {"replayed": len(today), "changed": changed}
            request.secrets = {"hidden": exact_json.dumps(hidden)}
            request.save()
            body = {
                "approval": str(approval.pk),
                "digest": digest,
                "changes": [one.as_body() for one in self.made],
            }
            record(Kind.CHANGE_REQUESTED, body, actor=actor.label, user=self.user.username)
            change_notices.notify_reviewers(approval)
        return request

    def _summary(self) -> str:
        names = list(dict.fromkeys(change.name for change in self.made))
        return ", ".join(names[:_MOST_NAMED]) + (
            f" (+{len(names) - _MOST_NAMED})" if names[_MOST_NAMED:] else ""
        )
