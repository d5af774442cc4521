"""Checking an action's JSON Schema, and a call's parameters against it."""

import copy
import math
import re
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from decimal import Decimal
from functools import lru_cache
from itertools import islice
from typing import Any

import jsonschema_rs

from agent_reach import ProbeError, exact_json
from probes.naming import aliases_in
from probes.schema import SchemaError, did_you_mean

_MOST_REPORTED = 10
_COMBINING = ("allOf", "anyOf", "oneOf", "then", "else")
TYPES = ("string", "number", "integer", "boolean", "object", "array", "null")
# JSON Schema ignores unknown keywords, so a misspelt `maximum` would silently lift a limit.
_LIMITS = (
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "minLength", "maxLength", "pattern"),
    *("enum", "required", "properties", "minItems", "maxItems", "items", "type", "format", "multipleOf"),
)
_OTHER_KEYWORDS = {"patternProperties", "minProperties", "maxProperties", "propertyNames", "prefixItems"} | {
    "additionalProperties",
    "unevaluatedProperties",
    "dependentRequired",
    "uniqueItems",
    "title",
    "default",
}


@lru_cache(maxsize=4096)
def _validator(schema_text: str) -> Any:
    # Offline, so a remote $ref is never fetched. Masked, so a message never repeats a value.
    schema = exact_json.loads(schema_text)
    return jsonschema_rs.validator_for(schema, validate_formats=True, offline=True, mask="the value")


def validate_schema(schema: dict[str, Any], *, by_hand: bool = True) -> None:
    if by_hand:
        _refuse_misspellings(schema, ())
    try:
        _validator(exact_json.dumps(schema))
    except jsonschema_rs.ValidationError as error:
        raise SchemaError(f"this is not valid JSON Schema: {error.message}", *error.instance_path) from None
    except ValueError as error:
        raise SchemaError(f"this is not valid JSON Schema: {error}") from None
    if schema.get("type") != "object":
        raise SchemaError("must be `object`", "type")
    declared = schema.get("properties", {})
    for index, name in enumerate(schema.get("required", [])):
        if name not in declared:
            raise SchemaError(
                f"'{name}' is not under `properties`.{did_you_mean(name, declared)}", "required", index
            )


def _refuse_misspellings(schema: Any, path: tuple[str, ...]) -> None:
    if not isinstance(schema, dict):
        return
    for key in schema.keys() - {*_LIMITS, *_OTHER_KEYWORDS}:
        if not key.startswith("x-") and (hint := did_you_mean(key, _LIMITS, cutoff=0.75)):
            raise SchemaError(f"unknown JSON Schema keyword.{hint}", *path, key)
    if isinstance(kind := schema.get("type"), str) and kind not in TYPES:
        raise SchemaError(f"must be one of {', '.join(TYPES)}.{did_you_mean(kind, TYPES)}", *path, "type")
    _refuse_misspellings(schema.get("items"), (*path, "items"))
    if isinstance(properties := schema.get("properties"), dict):
        for name, inner in properties.items():
            _refuse_misspellings(inner, (*path, "properties", name))


def normalize_params(schema: dict[str, Any], params: dict[str, Any]) -> dict[str, Any]:
    """What a model meant: declared names for their aliases, 7 for an integer 7.0, and no null where none is allowed."""
    text = exact_json.dumps(schema)
    if names := _declared_names(text):
        params = _renamed(params, names)
    if _holds(params, lambda value: value is None):
        params = copy.deepcopy(params)
        for *parents, name in set(_refused_nulls(_validator(text).iter_errors(params))):
            holder = params
            for step in parents:
                holder = holder[step]
            del holder[name]
    return dict(_with_integers(params, [schema], schema)) if _holds(params, _is_whole_float) else params


def _is_whole_float(value: Any) -> bool:
    return isinstance(value, float | Decimal) and math.isfinite(value) and value == int(value)


def _with_integers(value: Any, schemas: list[Any], root: dict[str, Any]) -> Any:
    """JSON Schema counts 7.0 as an integer, but a target reads /tasks/7.0 as another address."""
    parts = _with_alternatives(schemas, root)
    if isinstance(value, dict):
        return {
            name: _with_integers(item, [s for part in parts for s in _of_property(part, name)], root)
            for name, item in value.items()
        }
    if isinstance(value, list):
        inner = [s for part in parts for key in ("items", "prefixItems") for s in _listed(part.get(key))]
        return [_with_integers(item, inner, root) for item in value]
    if _is_whole_float(value) and any(map(_takes_integers, parts)):
        return int(Decimal(str(value)))  # as written: int(1e23) has other digits
    return value


def alternatives_of(schema: Any, root: dict[str, Any]) -> list[dict[str, Any]]:
    return _with_alternatives([schema], root)


def _with_alternatives(schemas: list[Any], root: dict[str, Any]) -> list[dict[str, Any]]:
    """These schemas, and all that they refer to or combine."""
    found, waiting = dict[int, dict[str, Any]](), list(schemas)
    while waiting:
        part = waiting.pop()
        if isinstance(part, dict) and id(part) not in found:
            found[id(part)] = part
            waiting += [s for key in _COMBINING for s in _listed(part.get(key))]
            waiting.append(_referred(part, root))
    return list(found.values())


def _referred(schema: dict[str, Any], root: dict[str, Any]) -> Any:
    target: Any = root if str(schema.get("$ref")).startswith("#") else None
    for step in str(schema.get("$ref")).split("/")[1:]:
        target = target.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(target, dict) else None
    return target


def _of_property(schema: dict[str, Any], name: str) -> list[Any]:
    if name in schema.get("properties", {}):
        return [schema["properties"][name]]
    return [schema.get("additionalProperties"), *schema.get("patternProperties", {}).values()]


def _takes_integers(schema: dict[str, Any]) -> bool:
    choices = [*schema.get("enum", ()), schema.get("const")]
    return "integer" in _listed(schema.get("type")) or any(type(choice) is int for choice in choices)


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def fit_params(schema: dict[str, Any], values: dict[str, Any]) -> dict[str, Any]:
    """For values that an expression gave. One system's id 7 is another's "7" or 7.0, and must be the same record."""
    declared = schema.get("properties", {})
    return normalize_params(schema, {name: _fit(value, declared.get(name)) for name, value in values.items()})


def _fit(value: Any, schema: Any) -> Any:
    kind = schema.get("type") if isinstance(schema, dict) else None
    if isinstance(value, dict):
        return {name: _fit(item, None) for name, item in value.items()}
    if isinstance(value, list):
        return [_fit(item, None) for item in value]
    if (
        isinstance(value, float)
        and value.is_integer()
        and abs(value) < 2**53
        and kind in ("string", "integer")
    ):
        value = int(value)
    if kind == "string" and type(value) is int:
        return str(value)
    if kind == "integer" and isinstance(value, str) and re.fullmatch("0|-?[1-9][0-9]{0,17}", value):
        return int(value)
    return value.isoformat() if isinstance(value, datetime) else value


@lru_cache(maxsize=4096)
def _declared_names(schema_text: str) -> dict[str, str]:
    return {alias: name for name, alias in aliases_in(exact_json.loads(schema_text)).items()}


def _renamed(value: Any, names: dict[str, str]) -> Any:
    if isinstance(value, dict):
        # Given under both names, the alias stays, and validation refuses it.
        return {
            key if names.get(key) in value else names.get(key, key): _renamed(item, names)
            for key, item in value.items()
        }
    return [_renamed(item, names) for item in value] if isinstance(value, list) else value


def _holds(value: Any, is_sought: Callable[[Any], bool]) -> bool:
    if isinstance(value, dict):
        return any(_holds(item, is_sought) for item in value.values())
    return any(_holds(item, is_sought) for item in value) if isinstance(value, list) else is_sought(value)


def _refused_nulls(errors: Iterable[Any]) -> Iterator[tuple[Any, ...]]:
    for error in errors:
        if error.instance is None and error.instance_path and isinstance(error.instance_path[-1], str):
            yield tuple(error.instance_path)
        else:
            for alternative in getattr(error.kind, "context", ()):
                yield from _refused_nulls(alternative)


def validate_params(schema: dict[str, Any], params: dict[str, Any]) -> None:
    """Raises ProbeError (`invalid_params`) that names what to correct."""
    declared = schema.get("properties", {})
    faults = [
        (name[:64], f"'{name[:64]}' is not a parameter.{did_you_mean(name[:64], declared)}")
        for name in islice((name for name in params if name not in declared), _MOST_REPORTED)
    ]
    faults += [
        (n, f"{n}: the text is not valid Unicode.") for n in declared if not _is_unicode(params.get(n))
    ]
    if not faults:
        errors = _validator(exact_json.dumps(schema)).iter_errors(params)
        faults = [_fault(error) for error in islice(errors, _MOST_REPORTED)]
    if faults:
        raise ProbeError(
            f"Correct the parameters and call again. {' '.join(message for _, message in faults)}",
            code="invalid_params",
            details={"params": list(dict.fromkeys(name for name, _ in faults if name))},
        )


def _fault(error: jsonschema_rs.ValidationError) -> tuple[str, str]:
    path = [str(step) for step in error.instance_path]
    if not path:
        return getattr(error.kind, "property", ""), f"{error.message}."
    return path[0], f"{'.'.join(path)}: {error.message}."


def _is_unicode(value: Any) -> bool:
    """A lone surrogate has no UTF-8 form, so it could not be sent as it was approved."""
    if isinstance(value, dict):
        return all(map(_is_unicode, [*value, *value.values()]))
    if isinstance(value, list):
        return all(map(_is_unicode, value))
    return not isinstance(value, str) or value.encode(errors="ignore").decode() == value
