"""The fields that `result` hides, for a probe that could otherwise be made to filter or sort by them."""

from collections.abc import Iterable
from typing import Any

from audit.field_paths import steps_of
from probes.models import Action
from reach_platform.accounts.models import User
from reach_platform.gateway.shaping.results import shaping_for


def hidden_from(user: User, action: Action) -> dict[str, Any]:
    """As fields of a Request."""
    if not (shaping := shaping_for(action, user)):
        return {}
    paths = [steps_of(path) for path in shaping.keep]
    paths += [steps[1:] for steps in paths if steps[0] in shaping.data_paths]
    whole = [steps[0] for steps in paths if len(steps) == 1]
    return {"masked_fields": _last_names(shaping.mask), "kept_fields": whole if shaping.keep else None}


def masked_for_everyone(action: Action) -> list[str]:
    parts = [part for part in (action.probe.result, action.result) if part and not part.get("except_for")]
    return _last_names(name for part in parts for name in part.get("mask", ()))


def _last_names(paths: Iterable[str]) -> list[str]:
    return [steps_of(path)[-1] for path in paths]
