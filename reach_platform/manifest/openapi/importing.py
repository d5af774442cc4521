"""A whole document: which operations, under which names."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from pydantic import ValidationError

from agent_reach import exact_json
from probes.kinds.http.config import HttpAction, HttpConfig
from probes.kinds.http.probe import HttpProbe
from probes.naming import name_from
from probes.parameters import validate_schema
from probes.shapes import ShapeError, faults_of, near_miss
from reach_platform.home import UserError
from reach_platform.manifest.document import MAX_BYTES, Document
from reach_platform.manifest.openapi.operations import Operation
from reach_platform.manifest.openapi.schemas import Schemas, Unusable

_METHODS = ("get", "head", "post", "put", "patch", "delete", "options", "trace")


@dataclass
class Imported:
    probe: dict[str, Any]
    skipped: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def _read(path: Path) -> dict[str, Any]:
    document: Any
    if path.suffix.lower() != ".json" or path.stat().st_size > MAX_BYTES:
        document = Document(path, None).data
    else:
        try:
            document = json.loads(path.read_bytes(), parse_float=exact_json.number, parse_constant=str)
        except UnicodeDecodeError:
            raise UserError(f"{path.name} is not UTF-8 text. Save it as UTF-8.") from None
        except (ValueError, RecursionError) as error:
            raise UserError(f"{path.name} is not valid JSON: {error}.") from None
    version = isinstance(document, dict) and (document.get("openapi") or document.get("swagger"))
    if not re.match(r"[23](\.|$)", str(version)) or not isinstance(document.get("paths"), dict):
        raise UserError(f"{path.name} is not a Swagger 2.0 or OpenAPI 3 document with `paths`.")
    return dict(document)


def _probe(probe_id: str, base_url: str) -> HttpProbe:
    if name_from(probe_id) != probe_id or not probe_id or f"{probe_id.lower()}_".startswith("reach_"):
        raise UserError("The id takes 1 to 64 letters, digits, - and _, and cannot start with reach_.")
    try:
        return HttpProbe(probe_id, HttpConfig(base_url=base_url))
    except ValidationError as error:
        raise UserError(f"The base URL is not usable: {faults_of(error)[0].message}.") from None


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


def _action(document: dict[str, Any], method: str, path: str, item: Any, probe: HttpProbe) -> dict[str, Any]:
    try:
        entry = Operation(document, path, method, item).entry()
        validate_schema(entry["parameters"])
        definition = HttpAction.model_validate(
            {k: v for k, v in entry.items() if k in HttpAction.model_fields}
        )
        probe.validate_action(definition, entry["parameters"])
        if re.search(r"\\u0000|\\ud[89a-f]", text := exact_json.dumps(entry)):
            raise Unusable("its text holds NUL or half of a character")
        exact_json.loads_untrusted(f"[[[[{text}]]]]")  # as deep as it will stand in a manifest
    except (ValidationError, ShapeError) as error:
        fault = faults_of(error)[0] if isinstance(error, ValidationError) else error
        raise Unusable(f"{'.'.join(map(str, fault.path))}: {fault.message}") from None
    except (RecursionError, ValueError):
        raise Unusable("its schemas are nested too deeply") from None
    except (AttributeError, LookupError, TypeError) as error:
        raise Unusable(f"its description is malformed ({type(error).__name__}: {error})") from None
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


def import_openapi(
    file: Path, *, probe_id: str, base_url: str, tags: Sequence[str] = (), paths: Sequence[str] = ()
) -> Imported:
    """Raises UserError."""
    probe, document = _probe(probe_id, base_url), _read(file)
    entry: dict[str, Any] = {"id": probe_id, "type": "http", "base_url": probe.config.base_url, "actions": []}
    imported, operations = (
        Imported(entry, notes=_notes(document, entry["base_url"])),
        dict[tuple[str, str], Any](),
    )
    for path, listed in document["paths"].items():
        try:
            item = Schemas(document).resolved(listed) if path.startswith("/") else {}
        except Unusable as error:
            imported.skipped.append(f"{path}: {error}")
        else:
            operations |= {(method.upper(), path): item for method in item if method in _METHODS}
    known_tags = set[str]()
    for (method, path), name in _names(probe_id, operations).items():
        own = operations[method, path][method.lower()]
        own = own if isinstance(own, dict) else {}
        known_tags |= (tagged := set(map(str, own["tags"])) if isinstance(own.get("tags"), list) else set())
        if tags and not {tag.casefold() for tag in tags} & {tag.casefold() for tag in tagged}:
            continue
        if paths and not any(
            f"{path}/".startswith(f"/{prefix.strip('/')}/".replace("//", "/")) for prefix in paths
        ):
            continue
        try:
            entry["actions"].append(
                {"name": name} | _action(document, method, path, operations[method, path], probe)
            )
        except Unusable as error:
            label = f" ({own['operationId']})" if own.get("operationId") else ""
            imported.skipped.append(f"{method} {path}{label}: {error}")
    if not entry["actions"]:
        hint = near_miss(tags[0], known_tags) if tags else ""
        raise UserError(
            "\n".join([f"No operation could be imported, or none matches.{hint}", *imported.skipped])
        )
    return imported
