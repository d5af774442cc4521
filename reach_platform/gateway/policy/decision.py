"""The decision on one call, as its checks build it up."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any
from uuid import UUID

from probes.models import Action
from reach_platform.accounts.models import Key, User
from reach_platform.gateway.errors import Problem
from reach_platform.gateway.models import Hit
from reach_platform.gateway.policy.approvers import ApprovalReason, ApprovalRequirements
from reach_platform.gateway.policy.catalogue import ResolvedAction
from reach_platform.gateway.policy.context import PolicyContext
from reach_platform.gateway.policy.engine import PolicyDecision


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

    verdicts: list[dict[str, Any]] = field(default_factory=list)
    problem: Problem | None = None
    target: str = ""
    holds: list[ApprovalReason] = field(default_factory=list)
    remembered: list[str] = field(default_factory=list)
    requirements: ApprovalRequirements | None = None  # set when people must agree first
    hits: list[Hit] = field(default_factory=list)  # on limits; they are stored with the call
    stack: str = ""

    @property
    def action(self) -> Action:
        return self.resolved.action

    @property
    def outcome(self) -> str:
        return "deny" if self.problem else "pending_approval" if self.requirements else "allow"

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
            | ({"remembered": self.remembered} if self.remembered else {})
        )
