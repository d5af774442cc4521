"""What the checks have found of one request. Each check takes one of these, and gives the next."""

from dataclasses import dataclass, field, replace
from typing import Any

from audit.field_paths import FieldPaths
from audit.redaction import Redactor
from probes.models import Action
from reach_platform.accounts.models import User
from reach_platform.gateway.access.config import Config
from reach_platform.gateway.access.request import CallRequest
from reach_platform.gateway.errors import Problem
from reach_platform.gateway.policy.approvers import ApprovalRequirements
from reach_platform.gateway.policy.context import PolicyContext
from reach_platform.gateway.policy.engine import Decision
from reach_platform.gateway.policy.totals import Totals
from reach_platform.gateway.sources.provenance import Provenance


@dataclass(frozen=True)
class Facts:
    """An action's facts, as read for one call."""

    values: dict[str, Any] = field(default_factory=dict)
    sensitive: tuple[str, ...] = ()  # the fields that their reads mask
    turns: tuple[str, ...] = ()  # the keys of those that writes take turns on
    follows_unknown: bool = False  # a write whose outcome is unknown has used one of them
    unmasked: frozenset[str] = frozenset()  # those that hold a masked column's real values

    @property
    def storable(self) -> dict[str, Any]:
        """A masked column is not copied into the gateway's database. Its rules are asked again on a fresh read."""
        return {name: value for name, value in self.values.items() if name not in self.unmasked}


@dataclass(frozen=True)
class Assessment:
    config: Config
    request: CallRequest
    action: Action
    verdicts: tuple[dict[str, Any], ...] = ()
    problem: Problem | None = None  # the first one ends the checks
    notes: dict[str, str] = field(default_factory=dict)  # for the audit log alone
    target: str = ""
    remembered: tuple[str, ...] = ()  # parameters that came from the user's memory
    facts: Facts | None = None  # None where they have not been read
    totals: Totals = field(default_factory=Totals)
    provenance: Provenance = field(default_factory=Provenance)
    context: PolicyContext | None = None
    decision: Decision | None = None
    requirements: ApprovalRequirements | None = None  # set when people must agree first

    @property
    def user(self) -> User:
        return self.request.session.user

    @property
    def params(self) -> dict[str, Any]:
        return self.request.params

    @property
    def sensitive(self) -> list[str]:
        marked = self.request.undo or (self.request.in_plan and self.request.in_plan.step)
        action, names = self.action, FieldPaths.by_last_name(self.action.sensitive)
        derived = action.probe.kind.derived_fields(action.defined, self.params) if names else []
        aliases = [name for field, name in derived if names.matches(field.rpartition(".")[2])]
        return [*action.sensitive, *aliases, *(marked.sensitive if marked else ())]

    @property
    def failed_check(self) -> str | None:
        return self.verdicts[-1]["check"] if self.problem else None

    @property
    def outcome(self) -> str:
        if self.problem:
            return "deny"
        if self.decision and self.decision.is_undecided:  # only where the facts have not been read
            return "depends_on_facts"
        return "pending_approval" if self.requirements else "allow"

    def passed(self, check: str, why: str, *, verdict: str = "pass", **found: Any) -> "Assessment":
        entry = {"check": check, "verdict": verdict, "reason": why, "revision": self.config.revision}
        return replace(self, verdicts=(*self.verdicts, entry), **found)

    def denied(self, check: str, problem: Problem, **found: Any) -> "Assessment":
        # The words are in the event's `error`.
        return self.passed(check, str(problem.code), verdict="deny", problem=problem, **found)

    @property
    def matched_rules(self) -> list[dict[str, Any]]:
        if not (self.decision and self.context and self.decision.matches):
            return []
        hidden = [*self.sensitive, *(self.facts.sensitive if self.facts else ())]
        redact = Redactor.for_params(hidden, [self.params, self.context.facts])
        return [match.as_json(self.context.variables(), redact) for match in self.decision.matches]

    def as_context(self) -> dict[str, Any] | None:
        """For `Call.context`."""
        if not (self.decision and self.context):
            return None
        return self.context.as_json() | {
            "decision": self.decision.outcome,
            "rules": self.matched_rules,
            "sensitive": list(self.facts.sensitive if self.facts else ()),
        }

    def as_body(self) -> dict[str, Any]:
        """For an audit event."""
        action = self.action
        body = {
            "checks": list(self.verdicts),
            "target": self.target,
            "probe_revision": action.probe.revision,
            "action_revision": action.revision,
            "permission_mode": action.setting("permission_mode"),
            "stack": "",
        }
        optional = {
            "override_reason": action.overrides and action.setting("override_reason"),
            "rules": self.matched_rules,
            "remembered": list(self.remembered),
            # Without the values, which may be sensitive and are among the parameters.
            "held_for": [
                {key: one[key] for key in ("param", "source", "call")} for one in self.provenance.held_for
            ],
        }
        return body | self.notes | {name: value for name, value in optional.items() if value}
