"""From a document's schemas to self-contained JSON Schema 2020-12."""

from collections import Counter
from decimal import Decimal, InvalidOperation
from functools import cache
from typing import Any
from urllib.parse import unquote

from agent_reach import exact_json
from probes.naming import name_from
from probes.parameters import TYPES, validate_schema
from probes.schema import SchemaError
from reach_platform.manifest.openapi.source import Source, parents_of

_NUMBERS = (
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minLength", "maxLength"),
    *("minItems", "maxItems", "minProperties", "maxProperties"),
)
_COPIED = {"description": str, "title": str, "format": str, "enum": list}
_LONGEST_CHAIN = 50
_LOOKUP_SIZE = 10  # what looking at a schema counts for, so that work which writes nothing also ends


class UnsupportedOperation(Exception):
    """Why one operation cannot be imported."""


def is_set(flag: Any) -> bool:
    """Also in quotes, or as YAML 1.1 spells it."""
    return str(flag).lower() in ("true", "yes", "on")


def is_unset(flag: Any) -> bool:
    return isinstance(flag, bool | str) and str(flag).lower() in ("false", "no", "off")


def _as_text(value: Any) -> Any:
    """YAML reads an unquoted 12 or true as a number or a boolean, also among the values of a string."""
    return exact_json.dumps(value) if isinstance(value, int | float | Decimal) else value


def _limit(keyword: str, given: Any) -> Any:
    """None where it limits nothing. One that cannot be read is refused, since calls would go unchecked."""
    if given is None or (keyword.startswith("exclusive") and (is_set(given) or is_unset(given))):
        return None
    try:
        number = Decimal(str(given))
        if number.copy_abs() >= Decimal("1e99"):
            return None
    except InvalidOperation:
        raise UnsupportedOperation(f"the {keyword} {given!r} is not a number") from None
    if isinstance(given, str):
        return int(number) if number == int(number) else exact_json.number(str(number))
    return given


@cache
def _is_usable_pattern(pattern: str) -> bool:
    try:
        validate_schema({"type": "object", "pattern": pattern})
    except SchemaError:
        return False
    return True


class Schemas:
    """For one operation. A schema that is used once is written in place, and others under `$defs`."""

    def __init__(self, document: Source) -> None:
        self._document = document
        self._converted: dict[str, Any] = {}

    def _target(self, reference: Any) -> Any:
        if not str(reference).startswith("#/"):
            raise UnsupportedOperation(f"it refers outside the document, to {reference}")
        node: Any = self._document
        try:
            for step in unquote(reference[2:]).split("/"):
                key = step.replace("~1", "/").replace("~0", "~")
                node = node[int(key) if isinstance(node, list) else key]
        except (LookupError, TypeError, ValueError):
            raise UnsupportedOperation(f"the reference {reference} leads nowhere") from None
        return node

    def resolved(self, node: Any) -> dict[str, Any]:
        for _ in range(_LONGEST_CHAIN):
            self._document.count(_LOOKUP_SIZE + (len(node) if isinstance(node, dict) else 0))
            if not isinstance(node, dict) or "$ref" not in node:
                return node if isinstance(node, dict) else {}
            target = self._target(node["$ref"])
            node = (target if isinstance(target, dict) else {}) | {
                k: v for k, v in node.items() if k != "$ref"
            }
        raise UnsupportedOperation("its references go round in a circle")

    def flattened(self, node: Any, depth: int = 0) -> dict[str, Any]:
        """With `allOf` merged in, so that a body's fields can be parameters."""
        if depth > _LONGEST_CHAIN:
            raise UnsupportedOperation("its allOf includes itself")
        whole = dict(self.resolved(node))
        for part in [self.flattened(inner, depth + 1) for inner in whole.pop("allOf", ())]:
            ours, theirs = whole.get("properties", {}), part.get("properties", {})
            both = {name: {"allOf": [theirs[name], ours[name]]} for name in ours.keys() & theirs.keys()}
            required = [*part.get("required", ()), *whole.get("required", ())]
            self._document.count(len(ours) + len(theirs) + len(required))
            whole = part | whole | {"properties": ours | theirs | both, "required": required}
        return whole

    def _subtypes(self, node: Any) -> dict[str, list[str]]:
        """The schemas that a discriminator can choose in place of this one, with the values that choose each."""
        own = [node["$ref"]] if isinstance(node, dict) and "$ref" in node else parents_of(node)
        below = list(own)
        for reference in below:  # grows as it goes
            self._document.count(len(below))
            below += [child for child in self._document.children.get(reference, ()) if child not in below]
        if len(below) == len(own) and not self._has_discriminator(node):
            return {}
        whole = self.flattened(node)
        if not (rule := whole.get("discriminator")) or whole.keys() & {"oneOf", "anyOf"}:
            return {}
        mapped: dict[str, list[str]] = {}
        for value, target in ((rule.get("mapping") or {}) if isinstance(rule, dict) else {}).items():
            mapped.setdefault(target if "/" in target else self._document.schemas_at + target, []).append(
                value
            )
        # A subtype inherits the mapping, which also names its siblings.
        is_subtype = any(reference in mapped and parents_of(self._target(reference)) for reference in own)
        chosen = dict.fromkeys([*(() if is_subtype else mapped), *below])
        return {
            reference: mapped.get(reference)
            or [
                str(
                    self.resolved({"$ref": reference}).get(
                        "x-discriminator-value", reference.rpartition("/")[2]
                    )
                )
            ]
            for reference in chosen
            if reference not in own
        }

    def _has_discriminator(self, node: Any) -> bool:
        schema = self.resolved(node)
        return any("discriminator" in self.resolved(part) for part in [schema, *schema.get("allOf", ())])

    def with_subtypes(self, node: Any) -> dict[str, Any]:
        """Flattened, and with the fields of its subtypes, each of which says when it applies."""
        whole, subtypes = self.flattened(node), self._subtypes(node)
        if not subtypes:
            return whole
        rule, properties = whole["discriminator"], dict(whole.get("properties", {}))
        selector = rule["propertyName"] if isinstance(rule, dict) else rule
        variants: dict[str, list[tuple[Any, list[str], bool]]] = {}
        for reference, values in subtypes.items():
            subtype = self.flattened({"$ref": reference})
            for name, inner in self.writable(subtype).items():
                variants.setdefault(name, []).append((inner, values, name in (subtype.get("required") or ())))
        for name, uses in variants.items():
            if name in properties or name == selector:
                continue
            shapes = list({repr(inner): inner for inner, _, _ in uses}.values())
            self._document.count(len(repr(shapes)) * len(uses))
            note = (
                f"Only when {selector} is {' or '.join(value for _, values, _ in uses for value in values)}."
            )
            if needing := [value for _, values, required in uses if required for value in values]:
                note += f" Required for {' and '.join(needing)}."
            properties[name] = self._noted(shapes[0] if len(shapes) == 1 else {"anyOf": shapes}, note)
        kinds = ", ".join(value for values in subtypes.values() for value in values)
        properties[selector] = self._noted(
            properties.get(selector, {"type": "string"}), f"Subtypes: {kinds}."
        )
        return whole | {"properties": properties}

    def _noted(self, node: Any, note: str) -> dict[str, Any]:
        description = f"{self.resolved(node).get('description') or ''} {note}".strip()
        return (node if isinstance(node, dict) else {}) | {"description": description}

    def writable(self, node: dict[str, Any]) -> dict[str, Any]:
        """A required field is not hidden by a mark that it only inherits, as a reference does from an id's type."""
        required = node.get("required") if isinstance(node.get("required"), list) else None
        return {
            name: inner
            for name, inner in node.get("properties", {}).items()
            if not self._is_read_only(inner, levels=0 if name in (required or ()) else 8)
        }

    def _is_read_only(self, node: Any, *, levels: int) -> bool:
        schema = self.resolved(node)
        parts = schema.get("allOf", ()) if levels else ()
        return is_set(schema.get("readOnly")) or any(
            self._is_read_only(one, levels=levels - 1) for one in parts
        )

    def _read_only_names(self, node: Any, depth: int = 0) -> set[str]:
        """Of this object and of its allOf parts: one part may require what another marks readOnly."""
        schema = self.resolved(node)
        parts = schema.get("allOf", ()) if depth < 8 else ()
        own = schema.get("properties", {}).keys() - self.writable(schema).keys()
        return set(own).union(*(self._read_only_names(part, depth + 1) for part in parts))

    def convert(self, node: Any, *, is_base: bool = False) -> Any:
        """`is_base` marks a parent in a subtype's allOf, which does not stand for the other subtypes."""
        if not isinstance(node, dict):
            return is_set(node) if is_set(node) or is_unset(node) else {}
        if node.get("allOf") and (hidden := self._read_only_names(node)):
            node = node | {"allOf": [self._without(part, hidden) for part in node["allOf"]]}
        schema = self._plain_keywords(node) | self._inner_schemas(node)
        if "$ref" in node:
            self.resolved(node)
            alone = {"$ref": node["$ref"]}
            is_parent = not is_base and bool(self._subtypes(alone))
            schema["$ref"] = reference = node["$ref"] + ("_or_subtype" if is_parent else "")
            if reference not in self._converted:
                self._converted[reference] = {}
                self._converted[reference] = self.convert(
                    self.with_subtypes(alone) if is_parent else self._target(reference)
                )
        if not (is_set(node.get("nullable")) or is_set(node.get("x-nullable"))):
            return schema
        if "type" not in schema or schema.keys() & {"$ref", "allOf", "anyOf", "const"}:
            return {"anyOf": [schema, {"type": "null"}]}
        kinds = schema["type"] if isinstance(schema["type"], list) else [schema["type"]]
        schema["type"] = list(dict.fromkeys([*kinds, "null"]))
        return schema | ({"enum": list(dict.fromkeys([*schema["enum"], None]))} if "enum" in schema else {})

    def _without(self, part: Any, names: set[str]) -> Any:
        schema = self.resolved(part)
        if names.isdisjoint(schema.get("required") or ()):
            return part
        return schema | {"required": [name for name in schema["required"] if name not in names]}

    def _plain_keywords(self, node: dict[str, Any]) -> dict[str, Any]:
        kind = node.get("type")
        schema = (
            {"type": kind}
            if kind and all(k in TYPES for k in (kind if isinstance(kind, list) else [kind]))
            else {}
        )
        schema |= {
            key: node[key] for key, sort in _COPIED.items() if isinstance(node.get(key), sort) and node[key]
        }
        schema |= {key: node[key] for key in ("const", "default") if key in node}
        if kind == "string":
            schema |= {key: _as_text(schema[key]) for key in ("const", "default") if key in schema}
            schema |= {"enum": [*map(_as_text, schema["enum"])]} if "enum" in schema else {}
        schema |= {key: limit for key in _NUMBERS if (limit := _limit(key, node.get(key))) is not None}
        schema |= {"uniqueItems": True} if is_set(node.get("uniqueItems")) else {}
        for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
            if is_set(node.get(exclusive)) and bound in schema:
                schema[exclusive] = schema.pop(bound)
        if isinstance(node.get("pattern"), str) and _is_usable_pattern(node["pattern"]):
            schema["pattern"] = node["pattern"]
        self._document.count(_LOOKUP_SIZE + len(str(schema)))
        return schema

    def _inner_schemas(self, node: dict[str, Any]) -> dict[str, Any]:
        schema: dict[str, Any] = {
            key: self.convert(node[key]) for key in ("items", "additionalProperties", "not") if key in node
        }
        if node.get("type") == "array":
            schema.setdefault("items", {})  # some vendors' models refuse an array without it
        if writable := self.writable(node):
            schema["properties"] = {name: self.convert(inner) for name, inner in writable.items()}
        if patterns := node.get("patternProperties"):
            schema["patternProperties"] = {
                p: self.convert(s) for p, s in patterns.items() if _is_usable_pattern(p)
            }
            # Or it would refuse the keys that those admit.
            if len(schema["patternProperties"]) < len(patterns):
                schema.pop("additionalProperties", None)
        if isinstance(node.get("required"), list):
            read_only = self._read_only_names(node)
            schema["required"] = [name for name in dict.fromkeys(node["required"]) if name not in read_only]
        # oneOf is loosened: its alternatives often overlap, and are told apart by a discriminator.
        for theirs, ours in (
            ("allOf", "allOf"),
            ("oneOf", "anyOf"),
            ("anyOf", "anyOf"),
            ("prefixItems", "prefixItems"),
        ):
            if node.get(theirs):
                is_base = theirs == "allOf" and (len(node[theirs]) > 1 or "properties" in node)
                schema[ours] = [self.convert(inner, is_base=is_base) for inner in node[theirs]]
        return schema

    def closed(self, root: dict[str, Any]) -> dict[str, Any]:
        uses = Counter[str]()
        for schema in (root, *self._converted.values()):
            _map_references(schema, lambda found: uses.update([found["$ref"]]))
        shared = {
            reference: name_from(
                reference.rpartition("/")[2], identity=None if reference.count("/") < 4 else reference
            )
            for reference, schema in self._converted.items()
            if uses[reference] > 1 and (len(text := str(schema)) > 120 or "$ref" in text)
        }

        def placed(found: dict[str, Any]) -> Any:
            reference, beside = found["$ref"], {key: value for key, value in found.items() if key != "$ref"}
            if reference in shared:
                return beside | {"$ref": f"#/$defs/{shared[reference]}"}
            target = _map_references(self._converted[reference], placed)
            return target | beside if isinstance(target, dict) else target

        definitions = {
            name: _map_references(self._converted[reference], placed) for reference, name in shared.items()
        }
        return _map_references(root, placed) | ({"$defs": definitions} if definitions else {})


def _map_references(schema: Any, change: Any) -> Any:
    if not isinstance(schema, dict):
        return schema
    mapped = dict(schema)
    for key in mapped.keys() & {"items", "additionalProperties", "not"}:
        mapped[key] = _map_references(mapped[key], change)
    for key in mapped.keys() & {"allOf", "anyOf", "prefixItems"}:
        mapped[key] = [_map_references(inner, change) for inner in mapped[key]]
    for key in mapped.keys() & {"properties", "patternProperties"}:
        mapped[key] = {name: _map_references(inner, change) for name, inner in mapped[key].items()}
    return change(mapped) if "$ref" in mapped else mapped
