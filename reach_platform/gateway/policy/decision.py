"""The decision on one call, as its checks build it up."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any
from uuid import UUID

from audit.redaction import Redactor
from probes.models import Action
from probes.outbound import Outcome
from reach_platform.accounts.models import Key, User
from reach_platform.gateway.errors import Problem
from reach_platform.gateway.models import Hit
from reach_platform.gateway.policy.approvers import ApprovalReason, ApprovalRequirements
from reach_platform.gateway.policy.catalogue import ResolvedAction
from reach_platform.gateway.policy.context import PolicyContext
from reach_platform.gateway.policy.engine import PolicyDecision


@dataclass
class Facts:
    """An action's facts, as read for one call."""

    values: dict[str, Any] = field(default_factory=dict)
    sensitive: list[str] = field(default_factory=list)  # the fields that their reads mask
    outcomes: dict[str, Outcome] = field(default_factory=dict)  # by the fingerprint of each read
    last_writes: dict[str, int] = field(default_factory=dict)  # likewise: the latest FactUse before it
    unknown_writes: dict[str, UUID] = field(default_factory=dict)  # likewise: a call that may have changed it


@dataclass
class Decision:
    """What was asked, and what the checks have found so far."""

    key: Key
    user: User
    resolved: ResolvedAction
    params: dict[str, Any]
    utterance: str = ""
    depth: int = 1
    ip: str | None = None
    call_id: UUID | None = None  # set when a stored call is checked again
    asked_at: datetime | None = None  # totals then count only the calls before this
    context: PolicyContext | None = None
    policy: PolicyDecision | None = None
    session_id: UUID | None = None
    session: dict[str, list[str]] | None = None  # what it had seen, where that is already known
    facts: Facts | None = None  # None where they have not been read

    is_undo: bool = False
    restores: bool = False
    in_batch: bool = False
    asked_by: User | None = None  # a signed-in person, in place of the agent
    sensitive: list[str] = field(default_factory=list)  # besides the action's own

    verdicts: list[dict[str, Any]] = field(default_factory=list)
    problem: Problem | None = None
    target: str = ""
    holds: list[ApprovalReason] = field(default_factory=list)
    remembered: list[str] = field(default_factory=list)
    requirements: ApprovalRequirements | None = None  # set when people must agree first
    hits: list[Hit] = field(default_factory=list)  # on limits; they are stored with the call
    stack: str = ""
    fact_error: str = ""

    @property
    def action(self) -> Action:
        return self.resolved.action

    @property
    def runs_on_worker(self) -> bool:
        return self.in_batch or self.action.runs_on_worker

    @property
    def outcome(self) -> str:
        if self.problem:
            return "deny"
        if self.policy and self.policy.is_undecided:  # only where the facts have not been read
            return "depends_on_facts"
        return "pending_approval" if self.requirements else "allow"

    @property
    def matched_rules(self) -> list[dict[str, Any]]:
        if not (self.policy and self.context and self.policy.matches):
            return []
        hidden = [*self.action.sensitive, *self.sensitive, *(self.facts.sensitive if self.facts else ())]
        redact, variables = (
            Redactor.for_params(hidden, [self.params, self.context.facts]),
            self.context.variables(),
        )
        return [match.as_json(variables, redact) for match in self.policy.matches]

    def as_context(self) -> dict[str, Any] | None:
        """For `Call.context`."""
        if not (self.policy and self.context):
            return None
        return self.context.as_json() | {
            "decision": self.policy.outcome,
            "rules": self.matched_rules,
            "sensitive": self.facts.sensitive if self.facts else [],
        }

    def conclude(self, check: str, finding: str | Problem) -> None:
        denied = isinstance(finding, Problem)
        if isinstance(finding, Problem):
            self.problem, finding = finding, finding.code  # the words are in the event's `error`
        verdict = "deny" if denied else "hold" if check in ("risk", "auth level") and self.holds else "pass"
        self.verdicts.append(
            {"check": check, "verdict": verdict, "reason": str(finding), "revision": self.resolved.revision}
        )

    def as_body(self) -> dict[str, Any]:
        action = self.action
        override = {"override_reason": action.setting("override_reason")} if action.overrides else {}
        return (
            {
                "checks": self.verdicts,
                "target": self.target,
                "probe_revision": action.probe.revision,
                "action_revision": action.revision,
                "permission_mode": action.setting("permission_mode"),
                "stack": self.stack,
            }
            | override
            | ({"fact_error": self.fact_error} if self.fact_error else {})
            | ({"rules": rules} if (rules := self.matched_rules) else {})
            | ({"remembered": self.remembered} if self.remembered else {})
        )
