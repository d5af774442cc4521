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
from reach_platform.gateway.models.controls import (
    Hit,
    Policy,
    RuleHit,
    Suspension,
    TotalBackfill,
    TotalShare,
    Turn,
)
from reach_platform.gateway.models.deliveries import Delivery
from reach_platform.gateway.models.health import Alert, Check, Standing
from reach_platform.gateway.models.memory import Memory, MemoryMark, Note, Seen
from reach_platform.gateway.models.search import CallNumber, CallWords, SearchMark
from reach_platform.gateway.models.standing import StandingApproval
from reach_platform.gateway.models.undo import UndoBatch, UndoRecord

__all__ = [
    "CANCELLABLE",
    "REACHED_FROM",
    "UNFINISHED",
    "Alert",
    "Call",
    "CallNumber",
    "CallQuerySet",
    "CallWords",
    "Check",
    "Delivery",
    "Hit",
    "IdempotencyKey",
    "Memory",
    "MemoryMark",
    "Note",
    "Notice",
    "Page",
    "Policy",
    "Preview",
    "RuleHit",
    "SearchMark",
    "Seen",
    "Standing",
    "StandingApproval",
    "Status",
    "Suspension",
    "TotalBackfill",
    "TotalShare",
    "Turn",
    "UndoBatch",
    "UndoRecord",
]
