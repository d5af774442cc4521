"""From stored rows back to manifest entries. No entry holds a secret."""

from typing import Any

from pydantic import BaseModel

from probes.models import Action, Probe
from reach_platform.accounts.models import Agent
from reach_platform.gateway.config_state import State, state_of
from reach_platform.manifest.schema import ActionEntry, AgentEntry, ProbeEntry


def _set_keys(state: State, shape: type[BaseModel]) -> dict[str, Any]:
    return {
        name: state[name]
        for name, field in shape.model_fields.items()
        if state.get(name) not in (None, "", field.default)
    }


def agent_entry(agent: Agent) -> dict[str, Any]:
    return {"id": agent.slug} | _set_keys(state_of(agent), AgentEntry)


def probe_entry(probe: Probe) -> dict[str, Any]:
    settings = {key: value for key, value in _set_keys(state_of(probe), ProbeEntry).items() if value != []}
    return {"id": probe.slug, "type": probe.type} | probe.config | settings


def action_entry(action: Action) -> dict[str, Any]:
    leading = {"name": action.name} | ({"description": action.description} if action.description else {})
    kind, state = action.probe.kind, state_of(action)
    # Left out where it is inferred, so that changing a GET to a POST does not leave it a read.
    if action.effect == kind.effect(kind.definition(action.definition), None):
        del state["effect"]
    return leading | action.definition | _set_keys(state, ActionEntry)
