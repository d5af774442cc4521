"""The keys of a policy."""

import ipaddress
import re
from datetime import datetime, timedelta
from typing import Annotated, Literal, Self, get_args
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from probes.schema import Names, OneOrMore, Schema, SchemaError
from probes.units import Lifetime
from reach_platform.accounts.grants import Approvers, Principals

Day = Literal["mon", "tue", "wed", "thu", "fri", "sat", "sun"]
_DAYS: tuple[Day, ...] = get_args(Day)
Quorum = Annotated[int, Field(ge=1, le=100)]
Expression = Annotated[
    str, BeforeValidator(lambda text: str(text).lower() if isinstance(text, bool) else text)
]


def _zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError("expected a time zone such as Asia/Shanghai or UTC") from None
    return name


def _network(text: str) -> str:
    try:
        return str(ipaddress.ip_network(text.strip(), strict=False))
    except ValueError:
        raise ValueError("expected an address, or a network such as 10.0.0.0/8") from None


def _clock(text: str) -> str:
    match = re.fullmatch(r"([01]?\d|2[0-3]|24(?=:00))[:：]([0-5]\d)(:00)?", text.strip())
    if not match:
        raise ValueError("expected a time such as 22:00")
    return f"{int(match[1]):02}:{match[2]}"


Clock = Annotated[str, AfterValidator(_clock)]


class Window(Schema):
    days: Annotated[list[Annotated[Day, BeforeValidator(lambda day: str(day).lower()[:3])]], OneOrMore] = (
        list(_DAYS)
    )
    start: Annotated[Clock, Field(alias="from")] = "00:00"
    end: Annotated[Clock, Field(alias="to")] = "24:00"
    actions: Names | None = None

    def concerns(self, action: str, effect: str) -> bool:
        return effect == "write" if self.actions is None else action in self.actions

    def covers(self, local: datetime) -> bool:
        """By the clock on the wall, so daylight saving needs no care. `days` are those on which it starts."""
        clock = f"{local:%H:%M}"
        today, yesterday = (_DAYS[day.weekday()] in self.days for day in (local, local - timedelta(days=1)))
        if self.start < self.end:
            return today and self.start <= clock < self.end
        return (today and clock >= self.start) or (yesterday and clock < self.end)


class Escalation(Schema):
    after: Lifetime
    to: Annotated[Approvers, Field(min_length=1)]


class Total(Schema):
    sum: str = "1"
    by: str = "0"
    window: Lifetime


class Rule(Schema):
    id: Annotated[str, Field(min_length=1, max_length=100)]
    description: str | None = None
    actions: Annotated[Names, Field(min_length=1)] | None = None
    total: Total | None = None
    when: Expression = "true"
    then: Literal["confirm", "approve", "deny"]
    mode: Literal["enforce", "watch"] = "enforce"
    quorum: Quorum | None = None
    approvers: Approvers | None = None
    escalate: Escalation | None = None

    @model_validator(mode="after")
    def _only_approval_has_approvers(self) -> Self:
        for name in (
            self.model_fields_set & {"quorum", "approvers", "escalate"} if self.then != "approve" else ()
        ):
            raise SchemaError("applies only with `then: approve`", name)
        return self

    @property
    def expressions(self) -> list[str]:
        return [self.when, self.total.sum, self.total.by] if self.total else [self.when]

    def covers(self, action: str) -> bool:
        return self.actions is None or action in self.actions


class Fact(Schema):
    """One of an action's `facts`. The values of `params`, and `each`, are CEL."""

    action: Annotated[str, Field(min_length=1, max_length=64)]
    params: dict[str, Expression] = {}
    each: str | None = None
    lock: bool = True

    @property
    def expressions(self) -> list[str]:
        return [*self.params.values(), *([self.each] if self.each else [])]


class PolicyEntry(Schema):
    id: Annotated[str, Field(min_length=1, max_length=200)]
    timezone: Annotated[str, AfterValidator(_zone)] = "UTC"
    trusted_networks: Annotated[list[Annotated[str, AfterValidator(_network)]], OneOrMore] = []
    sensitive_windows: list[Window] = []
    rules: list[Rule] = []
    suspend_after: Annotated[int, Field(ge=1, le=10**6)] | None = None
    suspend_for: Lifetime | None = None

    def binds(self, action: str) -> bool:
        return True

    def trusts(self, address: str | None) -> bool:
        if not self.trusted_networks or not address:
            return not self.trusted_networks
        ip = ipaddress.ip_address(address)
        ip = getattr(ip, "ipv4_mapped", None) or ip
        return any(ip in ipaddress.ip_network(network) for network in self.trusted_networks)


class OwnedPolicyEntry(PolicyEntry):
    """A policy as files and forms have it."""

    owners: Principals = []


class TeamPolicy(PolicyEntry):
    """A policy with owners, as the engine applies it: only to the actions of their probes."""

    bound: frozenset[str]

    @classmethod
    def of(cls, policy: PolicyEntry, effects: dict[str, str]) -> "TeamPolicy":
        """Each rule is given its actions by name, so that no total counts another team's calls."""
        rules = [
            rule.model_copy(update={"actions": names})
            for rule in policy.rules
            if (names := [name for name in effects if rule.covers(name)])
        ]
        windows = [
            window.model_copy(
                update={"actions": [name for name in effects if window.concerns(name, effects[name])]}
            )
            for window in policy.sensitive_windows
        ]
        kept = {key: getattr(policy, key) for key in ("id", "timezone", "trusted_networks")}
        return cls.model_construct(**kept, rules=rules, sensitive_windows=windows, bound=frozenset(effects))

    def binds(self, action: str) -> bool:
        return action in self.bound
