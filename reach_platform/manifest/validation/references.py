"""Validating the other actions that an action names: in its snapshot, its facts and its undo."""

from collections.abc import Iterable

from probes import expressions
from probes.models import Action, Probe
from probes.schema import SchemaError, did_you_mean
from reach_platform.gateway.policy import teams
from reach_platform.gateway.policy.expression_text import fields_in
from reach_platform.gateway.policy.schema import Fact
from reach_platform.gateway.policy.validation import validate_expression
from reach_platform.gateway.undo import records
from reach_platform.manifest.validation.drafts import errors_under, located, refuse_another_teams


def validate_references(action: Action, drafted: dict[str, Action]) -> None:
    """`drafted` holds actions that are about to be saved; any other is looked up."""
    if action.snapshot:
        with errors_under("snapshot"):
            _validate_snapshot(action, drafted)
    if action.undo:
        with errors_under("undo"):
            _validate_undo(action, drafted)
    for name, entry in (action.facts or {}).items():
        with errors_under("facts", name):
            _validate_fact(action, Fact.model_validate(entry), drafted)


def _find_action(name: str, drafted: dict[str, Action], *, user: Action) -> Action:
    """An owner is told of no other team's actions, but may keep a link that an admin made."""
    live = Action.objects.filter(is_active=True, probe__state=Probe.State.ACTIVE)
    if not (found := drafted.get(name)):
        stored = Action.objects.filter(name=user.name).first()
        found = (
            (live if stored and name in stored.linked_actions else teams.in_view(live))
            .filter(name=name)
            .first()
        )
    if found is None:
        known = [*drafted, *teams.in_view(live).values_list("name", flat=True)]
        raise SchemaError(f"there is no action '{name}'.{did_you_mean(name, known)}", "action")
    refuse_another_teams(user, found, "action")
    return found


def _validate_param_names(action: Action, given: Iterable[str]) -> None:
    declared = action.parameters["properties"]
    for name in given:
        if name not in declared and action.parameters_are_known:
            raise SchemaError(
                f"is not a parameter of {action}.{did_you_mean(name, declared)}", "params", name
            )
    for required in set(action.parameters.get("required", [])) - set(given):
        raise SchemaError(f"{action} needs its parameter '{required}'", "params")


def _reader(name: str, drafted: dict[str, Action], *, user: Action, use: str) -> Action:
    if (reader := _find_action(name, drafted, user=user)).is_write:
        raise SchemaError(f"'{name}' is a write, and a {use} only reads", "action")
    return reader


def _validate_snapshot(action: Action, drafted: dict[str, Action]) -> None:
    mapping, ours = action.snapshot["params"], action.parameters["properties"]
    _validate_param_names(_reader(action.snapshot["action"], drafted, user=action, use="snapshot"), mapping)
    for their_name, our_name in mapping.items():
        if our_name not in ours and action.parameters_are_known:
            hint = did_you_mean(our_name, ours)
            raise SchemaError(
                f"'{our_name}' is not a parameter of {action.name}.{hint}", "params", their_name
            )


def _validate_undo(action: Action, drafted: dict[str, Action]) -> None:
    inverse, declared = (
        _find_action(action.undo["action"], drafted, user=action),
        action.parameters["properties"],
    )
    if not inverse.is_write:
        raise SchemaError(f"'{inverse}' only reads, so it cannot undo anything", "action")
    _validate_param_names(inverse, action.undo["params"])
    for name, text in action.undo["params"].items():
        with located("params", name):
            expressions.compiled(text, records.VARIABLES)
        if not action.has_snapshot and any(
            expressions.paths_from(side, text) for side in ("before", "after")
        ):
            raise SchemaError("`before` and `after` need a `snapshot` on this action", "params", name)
        for used, *_ in filter(None, expressions.paths_from("params", text)):
            if used not in declared and action.parameters_are_known:
                raise SchemaError(f"there is no params.{used}.{did_you_mean(used, declared)}", "params", name)


def _validate_fact(action: Action, fact: Fact, drafted: dict[str, Action]) -> None:
    reader = _reader(fact.action, drafted, user=action, use="fact")
    if reader.probe.kind.keeps_sessions:
        raise SchemaError("a browser step reads the agent's own page, so it cannot be a fact", "action")
    if cycle := _path_to(action.name, reader, drafted, seen=set()):
        raise SchemaError(f"these facts form a cycle: {' → '.join([action.name, *cycle])}", "action")
    _validate_param_names(reader, fact.params)
    places = {("params", key): text for key, text in fact.params.items()}
    for place, text in [*places.items(), *([(("each",), fact.each)] if fact.each else [])]:
        with located(*place):
            validate_expression(
                text,
                [action],
                gives="anything",
                more={"item": None} if fact.each and place != ("each",) else None,
            )
        if unready := {path[0] for _, path in fields_in(text)} & {"session", "sources"}:
            raise SchemaError(f"a fact cannot use `{min(unready)}`", *place)


def _path_to(goal: str, action: Action, drafted: dict[str, Action], *, seen: set[str]) -> list[str]:
    """The actions through whose facts `action` comes to `goal`, or none."""
    if action.name == goal:
        return [goal]
    seen.add(action.name)
    for name in {entry["action"] for entry in (action.facts or {}).values()} - seen:
        following = drafted.get(name) or Action.objects.filter(name=name).first()
        if following and (path := _path_to(goal, following, drafted, seen=seen)):
            return [action.name, *path]
    return []
