"""A call's parameters, shaped for a page."""

import hashlib
from collections import defaultdict
from typing import Any

from django.utils.translation import gettext as _

from agent_reach import binary, exact_json
from audit.redaction import MASK, Redactor
from audit.timeline import shown
from reach_platform.gateway.access import config
from reach_platform.gateway.models import Call
from reach_platform.gateway.sources.grounding import origins_of


def param_rows(call: Call, params: dict[str, Any], *, with_origins: bool = False) -> list[dict[str, Any]]:
    origins = _origins(call) if with_origins else {}
    edited = {name for name, value in (call.asked_params or {}).items() if value != call.params[name]}
    asked = Redactor.for_params(call.action.sensitive, call.asked_params)(call.asked_params)
    declared = call.action.parameters.get("properties", {})
    return [
        {
            "name": name,
            "label": _label(name, declared.get(name)),
            "value": _display_value(value),
            "remembered": name in call.remembered,
            "origins": origins.get(name, []),
            "was": name in edited and (MASK if value == MASK else _display_value(asked[name])),
        }
        for name, value in params.items()
    ]


def _label(name: str, schema: Any) -> str:
    """Empty where it would only repeat the name."""
    description = schema.get("description", "") if isinstance(schema, dict) else ""
    return "" if description == name.replace("_", " ") else description


def _origins(call: Call) -> dict[str, list[dict[str, str]]]:
    """For each parameter, where its numbers and dates came from. Values are named only where they differ in that."""
    words = {
        "words": _("from the user's words"),
        "result": _("from an earlier result"),
        "agent": _("from the agent"),
    }
    found: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for value, origin in origins_of(call, config.shared().revision):
        found[value.param][origin].append(shown(value.value)[:40])
    return {
        name: [
            {"kind": origin, "label": words[origin], "values": ", ".join(values) if len(groups) > 1 else ""}
            for origin, values in groups.items()
        ]
        for name, groups in found.items()
    }


def _display_value(value: Any) -> str:
    """Text whose ends would not show is quoted."""
    if binary.is_encoded(value) and value.keys() <= {"base64", "media_type", "filename"}:
        size, digest = (
            len(value["base64"].rstrip("=")) * 3 // 4,
            hashlib.sha256(value["base64"].encode()).hexdigest(),
        )
        names = [str(value[key]) for key in ("filename", "media_type") if key in value]
        return shown(", ".join([*names, _("%d bytes") % size, f"#{digest[:12]}"]))
    plain = isinstance(value, str) and value and value == value.strip()
    return shown(value if plain else exact_json.dumps(value, indent=2))
