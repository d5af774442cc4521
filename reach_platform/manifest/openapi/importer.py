"""A whole document: which operations, under which names."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from pydantic import ValidationError

from agent_reach import exact_json
from probes.kinds.http.config import HttpAction, HttpConfig
from probes.kinds.http.paths import PLACEHOLDER
from probes.kinds.http.probe import HttpProbe
from probes.naming import name_from
from probes.parameters import validate_schema
from probes.schema import SchemaError, did_you_mean, errors_of
from reach_platform.home import UserError
from reach_platform.manifest.openapi.merge import stamp
from reach_platform.manifest.openapi.operations import Operation
from reach_platform.manifest.openapi.schemas import Schemas, UnsupportedOperation
from reach_platform.manifest.openapi.source import Source, read_source

_METHODS = ("get", "head", "post", "put", "patch", "delete", "query", "options", "trace")
_PATH_KEYS = {*_METHODS, "summary", "description", "servers", "parameters", "additionalOperations"}
_MAY_HOLD_SLASHES = re.compile(
    r"path|file(name)?$|branch|^ref|ref$|^tag$|^key$|^project(_id)?$|^basehead$|^archive$", re.I
)


@dataclass(frozen=True)
class Selection:
    """An operation must match each kind that is given, and any one entry of it."""

    tags: Sequence[str] = ()
    paths: Sequence[str] = ()
    operations: Sequence[str] = ()
    methods: Sequence[str] = ()
    trusted: bool = False  # a person has said that outsiders cannot write what the reads return

    def includes(self, method: str, path: str, tags: set[str], names: set[str]) -> bool:
        below = (f"{path}/".startswith(f"/{prefix.strip('/')}/".replace("//", "/")) for prefix in self.paths)
        wanted = ((self.tags, tags), (self.operations, names), (self.methods, {method}))
        return (not self.paths or any(below)) and all(
            not given or {*map(str.casefold, given)} & {*map(str.casefold, own)} for given, own in wanted
        )


@dataclass
class Imported:
    probe: dict[str, Any]
    skipped: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    routes: set[tuple[str, str]] = field(default_factory=set)  # the method and path of every operation


def _probe(probe_id: str, base_url: str) -> HttpProbe:
    if name_from(probe_id) != probe_id or not probe_id or f"{probe_id.lower()}_".startswith("reach_"):
        raise UserError("The id takes 1 to 64 letters, digits, - and _, and cannot start with reach_.")
    try:
        return HttpProbe(probe_id, HttpConfig(base_url=base_url))
    except ValidationError as error:
        raise UserError(f"The base URL is not usable: {errors_of(error)[0].message}.") from None


def _names(probe_id: str, operations: dict[tuple[str, str], Any]) -> dict[tuple[str, str], str]:
    """From the whole document, so that neither a filter nor its order changes a name."""
    plain = {}
    for (method, path), item in operations.items():
        given = isinstance(own := item[method.lower()], dict) and str(own.get("operationId") or "")
        words = given if given and re.search("[A-Za-z0-9]", given) else f"{method.lower()} {path}"
        plain[method, path] = f"{probe_id}_{re.sub('[^A-Za-z0-9_-]+', '_', words).strip('_')}"
    uses = Counter(plain.values())
    return {
        key: name_from(name, identity=" ".join(key) if uses[name] > 1 else None)
        for key, name in plain.items()
    }


def _require_own_server(document: dict[str, Any], item: Any, operation: Any, base_url: str) -> None:
    own = [server["url"].rstrip("/") for server in operation.get("servers") or item.get("servers") or ()]
    if not own or base_url in own or urlsplit(base_url).path in own:
        return
    if {server["url"].rstrip("/") for server in document.get("servers") or ()}.isdisjoint(own):
        raise UnsupportedOperation(
            f"it has a server of its own, {own[0]}. Import it as another probe, with that base URL"
        )


def _action(document: Source, method: str, path: str, item: Any, probe: HttpProbe) -> dict[str, Any]:
    try:
        _require_own_server(document, item, item[method.lower()], probe.config.base_url)
        if method in ("OPTIONS", "TRACE"):
            raise UnsupportedOperation(f"the gateway does not send {method}")
        entry = Operation(document, path, method, item).entry()
        validate_schema(entry["parameters"])
        definition = HttpAction.model_validate(
            {k: v for k, v in entry.items() if k in HttpAction.model_fields}
        )
        probe.validate_action(definition, entry["parameters"])
        if re.search(r"\\u0000|\\ud[89a-f]", text := exact_json.dumps(entry)):
            raise UnsupportedOperation("its text holds NUL or half of a character")
        exact_json.loads_untrusted(f"[[[[{text}]]]]")  # as deep as it will stand in a manifest
    except (ValidationError, SchemaError) as error:
        fault = errors_of(error)[0] if isinstance(error, ValidationError) else error
        raise UnsupportedOperation(f"{'.'.join(map(str, fault.path))}: {fault.message}") from None
    except (RecursionError, ValueError):
        raise UnsupportedOperation("its schemas are nested too deeply") from None
    except (AttributeError, LookupError, TypeError) as error:
        raise UnsupportedOperation(
            f"its description is malformed ({type(error).__name__}: {error})"
        ) from None
    return entry


def _notes(document: dict[str, Any], base_url: str) -> list[str]:
    notes = [
        "Nobody may call these yet: add `allow` and `approvers`, and `auth` if the API needs a credential."
    ]
    servers = document.get("servers")
    server = (
        servers[0].get("url")
        if isinstance(servers, list) and servers and isinstance(servers[0], dict)
        else ""
    )
    prefix = re.sub(r"^\w*:?//[^/]*", "", str(document.get("basePath") or server or "")).rstrip("/")
    if not urlsplit(base_url).path.endswith(prefix):
        notes.append(f"The document puts its paths under {prefix}, which the base URL does not end in.")
    return notes


def slash_notes(actions: list[dict[str, Any]]) -> list[str]:
    places = [
        f"{action['name']} ({name})"
        for action in actions
        for name in PLACEHOLDER.findall(action["path"])
        if _MAY_HOLD_SLASHES.search(name) or "path" in str(action["parameters"]["properties"][name]).lower()
    ]
    advice = "These path parameters may hold slashes, which are refused until the action sets `slashes`"
    return [f"{advice}: {', '.join(places)}."] if places else []


def _operations(document: Source, skipped: list[str]) -> dict[tuple[str, str], Any]:
    operations: dict[tuple[str, str], Any] = {}
    for path, listed in document["paths"].items():
        if path.startswith("x-"):
            continue
        try:
            if not path.startswith("/"):
                raise UnsupportedOperation("a path must start with /")
            item = Schemas(document).resolved(listed)
        except UnsupportedOperation as error:
            skipped.append(f"{path}: {error}")
        else:
            operations |= {(method.upper(), path): item for method in item if method in _METHODS}
            strange = [key for key in item if key not in _PATH_KEYS and not key.startswith("x-")]
            skipped += [f"{key} {path}: not a method, such as get or post" for key in strange]
            others = item.get("additionalOperations") or ()
            skipped += [f"{method} {path}: the gateway does not send {method}" for method in others]
    return operations


def import_openapi(
    file: Path,
    *,
    probe_id: str,
    base_url: str,
    selection: Selection,
    also: Collection[str | tuple[str, str]] = (),
) -> Imported:
    """`also` has names and routes to import whatever the selection says. Raises UserError."""
    probe, document = _probe(probe_id, base_url), read_source(file)
    entry: dict[str, Any] = {"id": probe_id, "type": "http", "base_url": probe.config.base_url, "actions": []}
    imported = Imported(entry, notes=_notes(document, entry["base_url"]))
    operations, known_tags, known_names = _operations(document, imported.skipped), set[str](), set[str]()
    imported.routes = set(operations)
    for (method, path), name in _names(probe_id, operations).items():
        own = operations[method, path][method.lower()]
        own = own if isinstance(own, dict) else {}
        known_tags |= (tags := set(map(str, own["tags"])) if isinstance(own.get("tags"), list) else set())
        known_names |= (
            names := {name, name.removeprefix(f"{probe_id}_"), str(own.get("operationId") or name)}
        )
        if not (selection.includes(method, path, tags, names) or name in also or (method, path) in also):
            continue
        try:
            action = {"name": name} | _action(document, method, path, operations[method, path], probe)
            if method in ("GET", "HEAD", "QUERY") and not selection.trusted:
                action["labels"] = ["untrusted"]
            entry["actions"].append(action | {"imported": stamp(action)})
        except UnsupportedOperation as error:
            label = f" ({own['operationId']})" if own.get("operationId") else ""
            imported.skipped.append(f"{method} {path}{label}: {error}")
    for wanted in selection.operations:
        if wanted.casefold() not in map(str.casefold, known_names):
            raise UserError(f"The document has no operation '{wanted}'.{did_you_mean(wanted, known_names)}")
    if not entry["actions"]:
        hint = did_you_mean(selection.tags[0], known_tags) if selection.tags else ""
        raise UserError(
            "\n".join([f"No operation could be imported, or none matches.{hint}", *imported.skipped])
        )
    imported.notes += slash_notes(entry["actions"])
    return imported
