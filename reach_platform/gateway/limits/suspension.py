"""Stopping an agent that keeps running into limits and denials, for one user, whatever session it opens."""

from datetime import datetime, timedelta

from django.db import transaction
from django.utils import timezone

from audit.actors import Actor
from audit.chain import record
from audit.models import Kind
from probes.units import seconds
from reach_platform.accounts.models import Agent, User
from reach_platform.gateway import locks
from reach_platform.gateway.errors import Code, Problem
from reach_platform.gateway.limits import rate_limits
from reach_platform.gateway.models import RateUse, Suspension
from reach_platform.gateway.policy.engine import stored_policies

AFTER, FOR = 30, "5m"
COUNTED_CODES = (
    Code.PERMISSION_DENIED,
    Code.POLICY_DENIED,
    Code.OUT_OF_BOUNDS,
    Code.UNKNOWN_ACTION,
    Code.RATE_LIMITED,
)


def refusal(until: datetime) -> Problem:
    message = "This agent is suspended for this user, after too many refused calls. Stop, and tell the user."
    return rate_limits.retry_later(
        Code.RATE_LIMITED, message, (until - timezone.now()).total_seconds(), reason="suspended"
    )


def count_refusal(agent: Agent, user: User) -> None:
    policies, now = stored_policies(), timezone.now()
    most = min((policy.suspend_after for policy in policies if policy.suspend_after), default=AFTER)
    length = max(
        (seconds(policy.suspend_for) for policy in policies if policy.suspend_for), default=seconds(FOR)
    )
    strikes = rate_limits.Limit(f"strike:{agent.pk}:{user.pk}", f"{most}/m", "")
    with transaction.atomic():
        locks.hold(strikes.key)
        if Suspension.objects.filter(agent=agent, user=user, until__gt=now).exists():
            return
        rate_limits.use([strikes])
        if rate_limits.check_limits([strikes]):
            RateUse.objects.filter(key=strikes.key).delete()
            until = Suspension.objects.create(
                agent=agent, user=user, until=now + timedelta(seconds=length)
            ).until
            body = {"reason": f"{most} limits or denials in a minute", "until": until.isoformat()}
            record(Kind.AGENT_SUSPENDED, body, actor="gateway", agent=agent.slug, user=user.username)


def lift(suspension: Suspension, *, actor: Actor) -> None:
    now = timezone.now()
    with transaction.atomic():
        if Suspension.objects.filter(pk=suspension.pk, until__gt=now).update(until=now):
            subjects = {"agent": suspension.agent.slug, "user": suspension.user.username}
            record(Kind.SUSPENSION_LIFTED, {}, actor=actor.label, **subjects)
