"""What to put under `needs_source` and `trusted_fields`, guessed from names. A person confirms it."""

import re
from collections.abc import Iterator
from typing import Any

from audit.field_paths import parse_document
from probes.models import Action
from reach_platform.gateway.shaping.data import shape_data

_PARTIES = "to|cc|bcc|from|sender|recipient|receiver|payee|participant|attendee|assignee|member|owner|author|user|email"
_THINGS = "id|uuid|sku|number|iban|account|channel|phone"
_SAYS_WHO_OR_WHAT = re.compile(
    rf"(?:.* )?(?:{_PARTIES}|{_THINGS}|username|url|host|path|repository|branch|password)s?"
)
_SET_BY_THE_SYSTEM = re.compile(rf"(?:.* )?(?:{_PARTIES}|{_THINGS}|login|username)s?")
_DEEPEST, _MOST = 4, 20


def _in_words(name: str) -> str:
    return re.sub(r"[-_]+|(?<=[a-z])(?=[A-Z])", " ", name).strip().lower()


def needs_source(parameters: dict[str, Any]) -> list[str]:
    """An `enum` leaves an attacker no choice that the admin has not made."""
    return [
        name
        for name, schema in parameters.get("properties", {}).items()
        if _SAYS_WHO_OR_WHAT.fullmatch(_in_words(name))
        and not (isinstance(schema, dict) and "enum" in schema)
    ]


def _paths(data: Any, path: tuple[str, ...] = ()) -> Iterator[str]:
    if isinstance(data, list):
        for item in data[:_MOST]:
            yield from _paths(item, path)
    elif isinstance(data, dict):
        for name, item in data.items() if len(path) < _DEEPEST else ():
            yield from _paths(item, (*path, name))
    elif path and _SET_BY_THE_SYSTEM.fullmatch(_in_words(path[-1])) and re.fullmatch(r"\S{1,100}", str(data)):
        yield ".".join(path)


def trusted_fields(action: Action, sample: Any) -> list[str]:
    """Ids and addresses, never a field that holds a sentence."""
    found: list[str] = []
    shape_data(
        sample,
        action.probe.kind.data_paths,
        lambda data: found.extend(_paths(parse_document(data) if isinstance(data, str) else data)),
    )
    return list(dict.fromkeys(found))[:_MOST]
