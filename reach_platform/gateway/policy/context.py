"""What an expression can see of a call."""

from dataclasses import dataclass, field, replace
from datetime import datetime
from decimal import Decimal
from typing import Any

from probes.models import Action
from reach_platform.accounts import grants
from reach_platform.accounts.models import Agent, User
from reach_platform.gateway.policy.expression_text import reads, runnable

_STORED = (
    "user",
    "agent",
    "action",
    "auth_level",
    "auto_when",
    "ip",
    "totals",
    "session",
    "follows_unknown",
    "restores",
    "remembered",
    "again",
    "unchecked_undo_by",
    "rewound_by",
    "sources",
    "unsourced",
    "is_unexpected",
)


def unread_facts(action: Action, facts: dict[str, Any] | None) -> tuple[str, ...]:
    return tuple(f"facts.{name}" for name in action.fact_names if name not in (facts or ()))


@dataclass(frozen=True)
class PolicyContext:
    """Everything that the policies decide on."""

    params: dict[str, Any]
    user: dict[str, Any]
    agent: str
    action: dict[str, Any]
    auth_level: int
    auto_when: str
    ip: str
    now: datetime
    facts: dict[str, Any] = field(default_factory=dict)
    session: dict[str, list[str]] | None = None  # read only where an expression uses it
    follows_unknown: bool = False  # an earlier write that shares a fact may or may not have happened
    restores: bool = False  # it puts back what a write with these parameters changed
    remembered: list[str] = field(default_factory=list)  # the parameters that came from the user's memory
    again: bool = False  # a second write like an earlier one is meant
    unchecked_undo_by: str = ""  # who asks for an undo that cannot see later changes
    rewound_by: str = ""  # who asks for an undo that always needs a person
    sources: dict[str, list[str]] = field(default_factory=dict)  # of the parameters that were traced
    unsourced: list[str] = field(
        default_factory=list
    )  # the parameters with a value that must have a source, and has none
    is_unexpected: bool = False  # after untrusted text, a write that the user's request does not need
    totals: dict[str, Decimal] = field(default_factory=dict)  # of earlier calls, by `totals.name_of`
    unknown: tuple[str, ...] = ()  # variables and paths that have no value here
    unknown_totals: frozenset[str] = frozenset()  # an earlier call's share is not known

    @classmethod
    def of(
        cls,
        action: Action,
        params: dict[str, Any],
        *,
        user: User,
        agent: Agent,
        ip: str | None,
        now: datetime,
        groups: list[str] | None = None,
        facts: dict[str, Any] | None = None,
        unknown_params: tuple[str, ...] = (),
        **more: Any,
    ) -> "PolicyContext":
        if groups is None:
            groups = grants.group_names(grants.names_of(user)) if user.pk else []
        department = user.department.name if user.department else ""
        real = bool(action.probe.type)  # a stand-in has no kind
        return cls(
            params=params,
            user={"name": user.username, "groups": groups, "department": department, "email": user.email},
            agent=agent.slug,
            action={
                "name": action.name,
                "probe": action.probe.slug,
                "effect": action.effect,
                "risk": action.risks if real else [],
                "labels": action.all_labels,
            },
            auth_level=action.level if real else 1,
            auto_when=action.auto_when,
            ip=ip or "",
            now=now,
            facts=facts or {},
            unknown=(
                *unread_facts(action, facts),
                *(f"{of}.{name}" for name in unknown_params for of in ("params", "sources")),
            ),
            **more,
        )

    @classmethod
    def from_json(cls, stored: dict[str, Any], **others: Any) -> "PolicyContext":
        values = {name: stored[name] for name in _STORED if name in stored}
        values["totals"] = {name: Decimal(amount) for name, amount in stored["totals"].items()}
        return cls(**values, now=datetime.fromisoformat(stored["now"]), **others)

    def with_session(
        self, session: dict[str, list[str]], sources: dict[str, list[str]], **more: Any
    ) -> "PolicyContext":
        """The sources of any other parameter are not known, as in a call that was stored before a rule asked."""
        untraced = tuple(f"sources.{name}" for name in self.params if name not in sources)
        return replace(self, session=session, sources=sources, unknown=self.unknown + untraced, **more)

    def as_json(self) -> dict[str, Any]:
        """Without the parameters and the facts, which the call has."""
        totals = {name: str(amount) for name, amount in self.totals.items()}
        return {name: getattr(self, name) for name in _STORED} | {
            "now": self.now.isoformat(),
            "totals": totals,
        }

    def variables(self) -> dict[str, Any]:
        return {
            "params": self.params,
            "user": self.user,
            "agent": {"id": self.agent},
            "action": self.action,
            "now": self.now,
            "ip": self.ip,
            "facts": self.facts,
            "session": self.session or {"labels": [], "actions": []},
            "sources": self.sources,
        }

    def value_of(self, expression: str, **more: Any) -> Any:
        """Raises ExpressionError."""
        return runnable(expression, self.unknown)(self.variables() | more)

    def lacks_input_of(self, *texts: str) -> bool:
        return any(reads(text, *self.unknown) for text in texts)
