"""From manifest entries to unsaved rows. The admin's forms are validated here too."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, TypeVar

from pydantic import BaseModel, TypeAdapter, ValidationError

from probes import expressions, secret_files
from probes.expressions import ExpressionError
from probes.kinds import KINDS, kind_named
from probes.models import Action, Level, Mode, Probe
from probes.parameters import validate_schema
from probes.schema import SchemaError, did_you_mean, errors_of
from reach_platform.accounts.grants import Principals
from reach_platform.accounts.models import Agent
from reach_platform.gateway.config.diff import State, columns_of
from reach_platform.gateway.models import Policy
from reach_platform.gateway.outbound.snapshots import ABSENCE_VARIABLES
from reach_platform.gateway.policy import teams
from reach_platform.gateway.policy.validation import validate_expression
from reach_platform.gateway.shaping.hidden_fields import masked_for_everyone
from reach_platform.gateway.summaries import PLACEHOLDER
from reach_platform.manifest.validation.fact_order import in_reading_order
from reach_platform.manifest.validation.schema import (
    ActionEntry,
    AgentEntry,
    ProbeEntry,
    UndoEntry,
    action_schema,
    probe_schema,
)

Row = TypeVar("Row", Agent, Probe, Action, Policy)


class SchemaErrors(Exception):
    def __init__(self, faults: list[SchemaError]) -> None:
        self.faults = faults


@contextmanager
def errors_under(*path: str | int) -> Iterator[None]:
    """Turn any validation error into Faults located below `path`."""
    try:
        yield
    except (ValidationError, SchemaError, SchemaErrors) as error:
        found = errors_of(error) if isinstance(error, ValidationError) else getattr(error, "faults", [error])
        raise SchemaErrors([SchemaError(fault.message, *path, *fault.path) for fault in found]) from None


@contextmanager
def located(*path: str | int) -> Iterator[None]:
    """Likewise for a faulty expression."""
    try:
        yield
    except ExpressionError as error:
        raise SchemaError(str(error), *path) from None


@dataclass(frozen=True)
class Draft(Generic[Row]):
    row: Row
    sets: dict[str, list[str] | None]
    imported: str = ""  # an action's key of that name

    @cached_property
    def state(self) -> State:
        return columns_of(self.row) | {key: names and sorted(set(names)) for key, names in self.sets.items()}


def _columns(entry: BaseModel, shape: type[BaseModel], *skipped: str) -> dict[str, Any]:
    return entry.model_dump(
        include=set(shape.model_fields) - {"allow", "approvers", "owners", *skipped},
        exclude_none=True,
        by_alias=True,
    )


def draft_agent(
    entry: AgentEntry, probes: list[str], uses: dict[str, list[str]] | None = None
) -> Draft[Agent]:
    agent = Agent(slug=entry.id, **_columns(entry, AgentEntry, "id", "acts_for", "events"))
    agent.uses = {probe: sorted(set(names)) for probe, names in uses.items()} if uses else None
    agent.drafted_owners = entry.owners
    if events := entry.events:
        agent.events = {"url": events.url}
        agent.secrets = {"events.secret": events.secret.get_secret_value()} if events.secret else {}
    return Draft(agent, {"acts_for": entry.acts_for, "probes": probes, "owners": entry.owners})


def draft_probe(raw: dict[str, Any]) -> Draft[Probe]:
    with errors_under():
        if not isinstance(kind := raw.get("type"), str) or kind not in KINDS:
            for key in raw if kind is None else ():
                if did_you_mean(key, ["type"], cutoff=0.7):
                    raise SchemaError("unknown key. Did you mean 'type'?", key)
            raise SchemaError(f"must be one of {', '.join(KINDS)}.{did_you_mean(kind, KINDS)}", "type")
        raw, from_files = secret_files.taken_from(raw)
        entry = probe_schema(kind).model_validate(raw)
        config = kind_named(kind).Config.model_validate(
            {k: v for k, v in raw.items() if k not in ProbeEntry.model_fields}
        )
        probe = Probe(
            slug=entry.id, config=config.public(), **_columns(entry, ProbeEntry, "id", "actions", "agents")
        )
        probe.shared_with, probe.drafted_owners = sorted(set(entry.agents)), entry.owners
        for name in from_files.keys() - config.secret_names():
            raise SchemaError("only a secret of this probe can come from a file", *name.split("."))
        probe.secrets = config.secrets() | from_files
        if "recipients" in probe.config:
            with errors_under("recipients"):
                probe.config["recipients"] = TypeAdapter(Principals).validate_python(
                    probe.config["recipients"]
                )
        _require_override_reason(probe.permission_mode, probe.override_reason)
    return Draft(
        probe, {"allow": entry.allow or [], "approvers": entry.approvers or [], "owners": entry.owners}
    )


def draft_action(raw: Any, probe: Probe) -> Draft[Action]:
    kind = probe.kind
    with errors_under():
        entry = action_schema(probe.type).model_validate(raw)
        definition = kind.definition({k: v for k, v in raw.items() if k not in ActionEntry.model_fields})
        action = Action(probe=probe, **_columns(entry, ActionEntry, "parameters", "imported"))
        facts = in_reading_order(entry.facts or {})
        action.facts = {name: fact.model_dump(exclude_defaults=True) for name, fact in facts.items()} or None
        if entry.undo is not None and entry.undo is not False:
            with errors_under("undo"):
                action.undo = UndoEntry.model_validate(entry.undo).model_dump()
        action.definition = definition.model_dump(exclude_unset=True, exclude_none=True)
        default = kind.default_parameters(raw["operation"]) if "operation" in raw else None
        if kind.pins_actions and (pin := _pin_of(action)):
            action.pinned, default = pin, pin["parameters"]
            action.description = action.description or pin["description"]
        action.parameters = {"type": "object", "properties": {}} | (entry.parameters or default or {})
        with errors_under("parameters"):
            validate_schema(action.parameters, by_hand=not action.pinned or action.parameters != default)
        action.parameters["properties"] = action.parameters["properties"] | kind.own_parameters(definition)
        action.effect = kind.effect(definition, entry.effect)
        kind.validate_action(definition, action.parameters)
        kind.validate_masks(definition, masked_for_everyone(action))
        _require_override_reason(action.setting("permission_mode"), action.setting("override_reason"))
        _validate_settings(action)
    return Draft(action, {"allow": entry.allow, "approvers": entry.approvers}, entry.imported or "")


def _pin_of(action: Action) -> dict[str, Any] | None:
    stored = Action.objects.filter(name=action.name, probe__slug=action.probe.slug).first()
    return stored.pinned if stored and stored.definition == action.definition else None


def _require_override_reason(mode: str, reason: str | None) -> None:
    if mode == Mode.OVERRIDE and not (reason or "").strip():
        raise SchemaError("`override` needs an `override_reason`", "permission_mode")


def _validate_settings(action: Action) -> None:
    if action.risks and action.auth_level == Level.IMMEDIATE:
        raise SchemaError("an action with a `risk` cannot be set below 2", "auth_level")
    if action.snapshot and not action.is_write:
        raise SchemaError("only a write has a snapshot", "snapshot")
    if action.undo and not action.is_write:
        raise SchemaError("only a write can be undone", "undo")
    if action.standing_approvals and action.probe.kind.keeps_sessions:
        raise SchemaError(
            "a browser step depends on its page, so each needs its own look", "standing_approvals"
        )
    if action.absent_when:
        if action.is_write:
            raise SchemaError("only a read can find something absent", "absent_when")
        with located("absent_when"):
            expressions.require_condition(action.absent_when, ABSENCE_VARIABLES)
    if action.auto_when:
        with located("auto_when"):
            validate_expression(action.auto_when, [action])
    declared = action.parameters["properties"]
    for name in PLACEHOLDER.findall(action.summary or ""):
        if not {name, name.partition(".")[0]} & declared.keys() and action.parameters_are_known:
            raise SchemaError(f"'{name}' is not a parameter.{did_you_mean(name, declared)}", "summary")
    named = {
        key: [re.split(r"[.\[]", path)[0] for path in getattr(action, key) or ()]
        for key in ("computed", "needs_source")
    }
    for key, names in (named | {"editable": action.editable}).items():
        for index, name in enumerate(names):
            if name not in declared and action.parameters_are_known:
                raise SchemaError(f"'{name}' is not a parameter.{did_you_mean(name, declared)}", key, index)


def validate_notifier(row: Probe | Action, drafted: dict[str, Probe]) -> None:
    if not row.notify_via:
        return
    stored = Probe.objects.filter(type="message").exclude(state=Probe.State.RETIRED)
    known = {
        probe.slug: probe for probe in (*teams.in_view(stored), *drafted.values()) if probe.type == "message"
    }
    is_kept = type(row).objects.filter(notify_via=row.notify_via, **_identity(row)).exists()
    if not (channel := known.get(row.notify_via) or (is_kept and stored.filter(slug=row.notify_via).first())):
        hint = did_you_mean(row.notify_via, known)
        raise SchemaError(f"there is no message probe '{row.notify_via}'.{hint}", "notify_via")
    refuse_another_teams(row, channel, "notify_via")


def _identity(row: Probe | Action) -> dict[str, str]:
    return {"slug": row.slug} if isinstance(row, Probe) else {"name": row.name}


def refuse_another_teams(row: Probe | Action, named: Probe | Action, key: str) -> None:
    if teams.are_apart(teams.owners_of(row), teams.owners_of(named)):
        raise SchemaError(f"'{named}' belongs to another team", key)
