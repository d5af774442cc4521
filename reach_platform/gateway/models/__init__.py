from reach_platform.gateway.models.call_details import Notice, Page, Preview
from reach_platform.gateway.models.calls import (
    CANCELLABLE,
    REACHED_FROM,
    UNFINISHED,
    Call,
    CallQuerySet,
    IdempotencyKey,
    Status,
)
from reach_platform.gateway.models.company import ChangeRequest, DayUsage
from reach_platform.gateway.models.controls import (
    Policy,
    RateUse,
    RuleHit,
    Suspension,
    TotalBackfill,
    TotalShare,
    Turn,
)
from reach_platform.gateway.models.deliveries import Delivery
from reach_platform.gateway.models.health import Alert, Check, ProbeHealth
from reach_platform.gateway.models.memory import Memory, MemoryMark, Note, SessionMark, SourceRecord
from reach_platform.gateway.models.plans import OPEN_PLAN, UNDER_WAY, Plan, PlanQuerySet, PlanStatus, PlanStep
from reach_platform.gateway.models.programs import PackPart, Signal, UnmatchedRequest
from reach_platform.gateway.models.search import CallNumber, CallWords, SearchMark
from reach_platform.gateway.models.standing import StandingApproval
from reach_platform.gateway.models.undo import UndoRecord

__all__ = [
    "CANCELLABLE",
    "OPEN_PLAN",
    "REACHED_FROM",
    "UNDER_WAY",
    "UNFINISHED",
    "Alert",
    "Call",
    "CallNumber",
    "CallQuerySet",
    "CallWords",
    "ChangeRequest",
    "Check",
    "DayUsage",
    "Delivery",
    "IdempotencyKey",
    "Memory",
    "MemoryMark",
    "Note",
    "Notice",
    "PackPart",
    "Page",
    "Plan",
    "PlanQuerySet",
    "PlanStatus",
    "PlanStep",
    "Policy",
    "Preview",
    "ProbeHealth",
    "RateUse",
    "RuleHit",
    "SearchMark",
    "SessionMark",
    "Signal",
    "SourceRecord",
    "StandingApproval",
    "Status",
    "Suspension",
    "TotalBackfill",
    "TotalShare",
    "Turn",
    "UndoRecord",
    "UnmatchedRequest",
]
