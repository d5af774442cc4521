"""What users of Agent-Reach import. Nothing here needs Django."""

from agent_reach.app import ReachApp, declare, http_probe
from agent_reach.probe import Caller, Health, Probe, ProbeError, Request

__all__ = ["Caller", "Health", "Probe", "ProbeError", "ReachApp", "Request", "declare", "http_probe"]
