"""The three-way merge of one imported action. Its `imported` key holds digests of what the import wrote."""

import hashlib
from typing import Any

from agent_reach import exact_json

Entry = dict[str, Any]
Part = tuple[str, ...]  # a key, a keyword of `parameters`, or one parameter
# How the request is made. Where nothing says who wrote them, these follow the document.
_REQUEST_KEYS = (
    *("method", "path", "body", "optional_body", "media_type", "body_from"),
    *("locations", "sent_as", "styles", "part_types", "parameters"),
)


def _parts(entry: Entry) -> dict[Part, Any]:
    schema = entry.get("parameters") or {}
    parts: dict[Part, Any] = {(key,): v for key, v in entry.items() if key not in ("parameters", "imported")}
    parts |= {("parameters", key): value for key, value in schema.items() if key != "properties"}
    return parts | {("parameters", "properties", name): v for name, v in schema.get("properties", {}).items()}


def _digest(value: Any) -> str:
    text = exact_json.canonical(value).replace("$${", "${")  # a manifest escapes these
    return hashlib.sha256(text.encode()).hexdigest()[:5]


def stamp(entry: Entry) -> str:
    return "v1-" + "".join(_digest(part) + _digest(value) for part, value in _parts(entry).items())


def merged(current: Entry, fresh: Entry) -> Entry:
    """A part that an admin has changed, added or removed stays so. Every other follows the document."""
    digests = str(current.get("imported", "")).removeprefix("v1-")
    written = {digests[at : at + 5]: digests[at + 5 : at + 10] for at in range(0, len(digests), 10)}
    ours, theirs, result = _parts(current), _parts(fresh), dict[Part, Any]()
    for part in ours | theirs:
        was = written.get(_digest(part))
        if part not in ours:
            keep = was is not None  # the admin removed it
        elif written:
            keep = was != _digest(ours[part])
        else:
            keep = part[0] not in _REQUEST_KEYS or (len(part) == 3 and part in theirs)
        source = ours if keep or part == ("name",) else theirs  # rules and snapshots refer to the name
        if part in source:
            result[part] = source[part]
        if (
            keep
            and len(part) == 3
            and isinstance(ours.get(part), dict)
            and isinstance(theirs.get(part), dict)
        ):
            result[part] = ours[part] if was == _digest(theirs[part]) else theirs[part] | ours[part]
    return _whole(result, required=fresh["parameters"].get("required", [])) | {"imported": fresh["imported"]}


def differences(before: Entry, after: Entry) -> list[str]:
    """Such as `path: /a → /b`, or `+ parameters.note`."""
    old, new, found = _parts(before), _parts(after), list[str]()
    for part in old | new:
        name, was, now = ".".join(dict.fromkeys((part[0], part[-1]))), old.get(part), new.get(part)
        if was == now or (part == ("parameters", "required") and set(was or ()) == set(now or ())):
            continue
        if part in (("method",), ("path",)) and was and now:
            found.append(f"{name}: {was} → {now}")
        else:
            found.append(f"{'+' if part not in old else '-' if part not in new else '~'} {name}")
    return found


def _whole(parts: dict[Part, Any], *, required: list[str]) -> Entry:
    entry: Entry = {part[0]: value for part, value in parts.items() if len(part) == 1}
    schema = {part[1]: value for part, value in parts.items() if len(part) == 2}
    properties = {
        p[2]: value for p, value in parts.items() if len(p) == 3 and p[2] not in entry.get("fixed", ())
    }
    needed = [name for name in dict.fromkeys([*schema.get("required", ()), *required]) if name in properties]
    return entry | {"parameters": schema | {"properties": properties, "required": needed}}
