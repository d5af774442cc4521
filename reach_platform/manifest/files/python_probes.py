"""Joining a manifest entry with its declaration in the project's `probes/` folder."""

import logging
import re
from functools import lru_cache
from pathlib import Path
from typing import Any

from agent_reach import ProbeError, exact_json
from audit.redaction import Redactor
from probes.kinds.custom_source import digest_of
from probes.kinds.http.paths import is_within
from probes.sandbox import pool
from probes.sandbox.protocol import Job
from probes.schema import SchemaError
from probes.units import byte_count, seconds

logger = logging.getLogger(__name__)

_LOAD_SECONDS = 10


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _common(ours: Any, theirs: Any) -> list[Any]:
    return [item for item in _listed(ours) if item in _listed(theirs)]


def _both(ours: Any, theirs: Any) -> list[Any]:
    return list(dict.fromkeys([*_listed(ours), *_listed(theirs)]))


def _common_paths(ours: Any, theirs: Any) -> list[str]:
    inside = [
        [path for path in _listed(a) if is_within(path, _listed(b))]
        for a, b in ((ours, theirs), (theirs, ours))
    ]
    return _both(*inside)


# Where code and manifest disagree on a boundary, the narrower holds. On anything else, the manifest.
_NARROWER: dict[str, Any] = {
    "allowed_paths": _common_paths,
    **dict.fromkeys(("permissions", "allowed_schemas", "allow_extensions", "allowed_hosts"), _common),
    **dict.fromkeys(("operations", "recipients", "allowed_tools", "allow"), _common),
    **dict.fromkeys(("denied_tables", "masked_columns"), _both),
    **dict.fromkeys(("row_limit", "max_steps"), min),
    **dict.fromkeys(
        ("max_file_size", "max_result_size"), lambda *sizes: min(sizes, key=lambda s: byte_count(str(s)))
    ),
    "timeout": lambda *times: min(times, key=lambda time: seconds(str(time))),
    "read_only": max,
}


def file_declaring(folder: Path, slug: str) -> Path | None:
    """By its text, so that files which no manifest uses are never run."""
    mention = re.compile(rf"""^[^#\n]*\bid\s*=\s*["']{re.escape(slug)}["']""".encode(), re.M)
    files = [
        path
        for path in sorted(folder.glob("*.py"))
        if mention.search(text := path.read_bytes()) and b".probe(" in text
    ]
    if len(files) > 1:
        raise SchemaError(f"both probes/{files[0].name} and probes/{files[1].name} declare it", "id")
    return files[0] if files else None


@lru_cache(maxsize=256)
def _discover(slug: str, config: str, secret: str) -> dict[str, Any]:
    job = Job(
        "discover",
        slug,
        "custom",
        exact_json.loads(config),
        {"secret": secret} if secret else {},
        _LOAD_SECONDS,
    )
    reply = pool.run(job)
    if reply.error:
        raise SchemaError(
            f"its code cannot be loaded. {Redactor(values=[secret])(reply.error['message'])}", "id"
        )
    return dict(reply.result)


def merge_with_declaration(entry: dict[str, Any], path: Path, secret: str) -> dict[str, Any]:
    slug, source = str(entry["id"]), {"file": path.name, "digest": digest_of(path)}
    if "." in path.stem:
        raise SchemaError(f"probes/{path.name} cannot be imported, because its name has a second dot", "id")
    options = {key: entry[key] for key in ("options", "sandbox") if isinstance(entry.get(key), dict)}
    found = _discover(slug, exact_json.dumps(source | options), str(entry.get("secret") or secret))
    if entry.get("type", found["type"]) != found["type"]:
        raise SchemaError(f"probes/{path.name} declares it as {found['type']}", "type")
    declared = {"type": found["type"], "version": found["version"]} | found["keys"]
    declared = {key: value for key, value in declared.items() if value is not None}
    if found["type"] == "custom":
        return declared | entry | source | found["keys"]

    joined = declared | {key: value for key, value in entry.items() if value is not None}
    for key in declared.keys() & entry.keys() & _NARROWER.keys():
        try:
            wanted, joined[key] = joined[key], _NARROWER[key](joined[key], declared[key])
            if joined[key] not in (wanted, [wanted]):
                logger.warning("probes/%s narrows `%s` of %s to %s.", path.name, key, slug, joined[key])
        except (ValueError, TypeError, AttributeError, ProbeError):
            raise SchemaError(f"cannot be compared with its value in probes/{path.name}", key) from None
    if found["described"] and not entry.get("actions"):
        paths = _listed(joined.get("allowed_paths", []))
        if len(paths) != 1 or len(found["described"]) != 1:
            raise SchemaError(
                f"describe() in probes/{path.name} needs one call, and one allowed path in common",
                "allowed_paths",
            )
        joined["actions"] = [{"name": slug, "path": paths[0], **found["described"][0]}]
    return joined
