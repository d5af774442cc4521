"""From stored rows back to manifest entries. No entry holds a secret."""

from copy import deepcopy
from functools import reduce
from typing import Any

from pydantic import BaseModel

from probes import secret_files
from probes.models import Action, Probe
from reach_platform.accounts.models import Agent
from reach_platform.gateway.config.diff import State, state_of
from reach_platform.gateway.models import Policy
from reach_platform.gateway.policy import teams
from reach_platform.gateway.policy.engine import entry_of
from reach_platform.manifest.validation.schema import ActionEntry, AgentEntry, ProbeEntry


def _set_keys(state: State, shape: type[BaseModel]) -> dict[str, Any]:
    return {
        name: state[name]
        for name, field in shape.model_fields.items()
        if state.get(name) not in (None, "", field.default)
    }


def agent_entry(agent: Agent) -> dict[str, Any]:
    return {"id": agent.slug} | _set_keys(state_of(agent), AgentEntry)


def policy_entry(policy: Policy) -> dict[str, Any]:
    return entry_of(policy) | ({"owners": owners} if (owners := teams.owners_of(policy)) else {})


def _with_secret_files(entry: dict[str, Any], row: Probe | Agent) -> dict[str, Any]:
    entry = deepcopy(entry)
    for path, reference in secret_files.references(row.secrets).items():
        *parents, name = path.split(".")
        reduce(lambda holder, key: holder.setdefault(key, {}), parents, entry)[name] = reference
    return entry


def _reference(agent: Agent, probe: Probe) -> dict[str, Any] | str:
    only = (agent.uses or {}).get(probe.slug)
    return probe.slug if only is None else {"id": probe.slug, "use": only}


def probe_entry(probe: Probe) -> dict[str, Any]:
    settings = {
        key: value
        for key, value in _set_keys(state_of(probe) | {"agents": probe.shared_with}, ProbeEntry).items()
        if value != [] or key == "labels"
    }
    return {"id": probe.slug, "type": probe.type} | probe.config | settings


def action_entry(action: Action) -> dict[str, Any]:
    leading = {"name": action.name} | ({"description": action.description} if action.description else {})
    kind, state = action.probe.kind, state_of(action)
    # Left out where it is inferred, so that changing a GET to a POST does not leave it a read.
    if action.effect == kind.effect(kind.definition(action.definition), None):
        del state["effect"]
    return leading | action.definition | _set_keys(state, ActionEntry)


def stamped_entry(action: Action) -> dict[str, Any]:
    stamp = getattr(action, "import_stamp", None)
    return action_entry(action) | ({"imported": stamp.digests} if stamp else {})


def _switch(is_active: bool) -> dict[str, Any]:
    return {} if is_active else {"is_active": False}


def action_file(action: Action) -> dict[str, Any]:
    return {"probe": action.probe.slug} | _exported_action(action)


def _exported_action(action: Action) -> dict[str, Any]:
    """A pinned definition belongs to its server, and is not written as if a person had chosen it."""
    served = action.pinned or {}
    entry = stamped_entry(action) | _switch(action.is_active)
    return {key: value for key, value in entry.items() if served.get(key, ...) != value}


def _listed_probe(agent: Agent, probe: Probe) -> dict[str, Any] | str:
    is_ours = teams.in_view(Probe.objects.filter(pk=probe.pk)).exists()
    if probe.slug in (agent.uses or ()) or not is_ours:
        return _reference(agent, probe)
    entry = exported_probe(probe)
    # A manifest can say neither that it is not active nor that it has no actions, so it only refers to it.
    return entry if probe.state == Probe.State.ACTIVE and entry["actions"] else probe.slug


def exported_probe(probe: Probe, *, with_inactive: bool = False) -> dict[str, Any]:
    stored = probe.actions.select_related("import_stamp")
    actions = [_exported_action(action) for action in stored if action.is_active or with_inactive]
    derived = set(probe.kind.config.manifest_only) - {"sandbox"} if probe.type == "custom" else set()
    return {
        key: value
        for key, value in _with_secret_files(probe_entry(probe), probe).items()
        if key not in derived
    } | {"actions": actions}


def manifest_of(agent: Agent) -> dict[str, Any]:
    probes = agent.probes.exclude(state=Probe.State.RETIRED)
    return {
        "version": "v1",
        "agent": _with_secret_files(agent_entry(agent), agent),
        "probes": [_listed_probe(agent, probe) for probe in probes],
    }


def whole_configuration() -> dict[str, Any]:
    """Every agent, probe and policy. What is switched off says so."""
    probes = Probe.objects.exclude(state=Probe.State.RETIRED)
    return {
        "agents": [
            _with_secret_files(agent_entry(agent), agent)
            | {"probes": [_reference(agent, probe) for probe in probes.filter(agents=agent)]}
            | _switch(agent.is_active)
            for agent in Agent.objects.all()
        ],
        "probes": [
            _switch(probe.state == Probe.State.ACTIVE) | exported_probe(probe, with_inactive=True)
            for probe in probes
        ],
        "policies": [policy_entry(policy) | _switch(policy.is_active) for policy in Policy.objects.all()],
    }
