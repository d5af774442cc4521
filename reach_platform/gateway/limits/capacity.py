"""The limits that apply to a call: its user's rate, its target's rate, and the calls in flight."""

from audit.sql import Statement
from probes.models import Action, Probe
from reach_platform.accounts.models import User
from reach_platform.gateway.claims import Quota
from reach_platform.gateway.errors import Code
from reach_platform.gateway.limits.rate_limits import Limit, retry_later

MOST_ON_WORKERS = 16  # of a worker's threads, so that one slow probe cannot take them all
_IS_FULL = """SELECT count(*) FROM gateway_call WHERE probe_id = %s AND status = 'running' AND NOT cached
    HAVING count(*) >= %s OR %s AND count(*) FILTER (WHERE on_worker) >= %s"""


def user_limit(action: Action, user: User) -> Limit:
    return Limit(f"user:{user.pk}:{action.pk}", action.setting("user_rate_limit"), f"{user} on {action}")


def vendor_limits(probe: Probe) -> list[Limit]:
    return [
        Limit(f"vendor:{probe.pk}:{rate}", rate, f"the target of {probe}")
        for rate in probe.kind.target_rates()
    ]


def target_limits(action: Action) -> list[Limit]:
    """An action with a limit of its own is counted apart from its probe's other actions."""
    owner = action if action.rate_limit else action.probe
    own = Limit(f"{owner._meta.model_name}:{owner.pk}", action.setting("rate_limit"), str(owner))
    return [own, *vendor_limits(action.probe)]


def room_in_flight(probe: Probe, *, on_worker: bool) -> Quota:
    values = [probe.pk, probe.max_in_flight or probe.kind.most_in_flight, on_worker, MOST_ON_WORKERS]
    message = f"{probe} has too many calls in flight."
    return Quota(
        Statement(_IS_FULL, values), lambda _: retry_later(Code.RATE_LIMITED, message, 1, reason="busy")
    )
