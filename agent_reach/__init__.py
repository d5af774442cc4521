"""What users of Agent-Reach import. Nothing here needs Django."""

from agent_reach.answers import Call, DryRun, Plan, ReachError
from agent_reach.app import ReachApp, declare, http_probe
from agent_reach.client import AsyncClient, Client
from agent_reach.events import Event, verify_event
from agent_reach.probe import Caller, Health, Probe, ProbeError, Request

__all__ = [
    "AsyncClient",
    "Call",
    "Caller",
    "Client",
    "DryRun",
    "Event",
    "Health",
    "Plan",
    "Probe",
    "ProbeError",
    "ReachApp",
    "ReachError",
    "Request",
    "declare",
    "http_probe",
    "verify_event",
]
