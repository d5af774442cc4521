"""How many wrong passwords and codes are allowed."""

import hashlib

from reach_platform.accounts.models import User
from reach_platform.gateway.limits.rate_limits import Limit
from reach_platform.gateway.models import RateUse


def _key_of(username: str) -> str:
    return "guess:" + hashlib.sha256(username.casefold().encode(errors="replace")).hexdigest()[:32]


def limits_on(username: str, address: str) -> list[Limit]:
    """From one address the limit is low; for a name it is higher, so that a stranger cannot easily lock it."""
    return [
        Limit(f"{_key_of(username)}:{address}", "5/5m", ""),
        Limit(_key_of(username), "50/15m", ""),
        Limit(f"guess:{address}", "100/5m", ""),
    ]


def lift_lock(user: User) -> None:
    RateUse.objects.filter(key__startswith=_key_of(user.username)).delete()
