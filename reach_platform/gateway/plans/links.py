"""Filling a step's parameters from the results of earlier steps."""

import re
from collections.abc import Mapping
from typing import Any

from audit.redaction import MASK
from probes.parameters import fit_params
from reach_platform.gateway.access.stored_results import outcomes_today
from reach_platform.gateway.errors import Code, Problem
from reach_platform.gateway.models import Call, PlanStep
from reach_platform.gateway.review import step_amounts

STEP_ID = r"[A-Za-z0-9_-]{1,64}"
LINK = rf"{STEP_ID}(\.[^.\[\]]+|\[[0-9]+\])*"


def parts_of(link: str) -> list[str]:
    """The step's id, and then the path: `order.lines[0].sku` or `order.lines.0.sku`."""
    return re.findall(r"[^.\[\]]+", link)


def _at(value: Any, path: list[str]) -> Any:
    """Raises LookupError."""
    for part in path:
        if isinstance(value, list) and part.isdecimal() and len(part) < 10:
            value = value[int(part)]
        elif isinstance(value, dict):
            value = value[part]
        else:
            raise LookupError
    return value


def _is_sensitive(source: Call, result: Any, path: list[str]) -> bool:
    try:
        return bool(_at(source.redactor(result), path) != _at(result, path))
    except LookupError:  # something above it is masked whole
        return True


def fill(step: PlanStep, made: Mapping[str, Call]) -> tuple[dict[str, Any], Problem | None]:
    """Its parameters, with those that `made` can fill, as the agent would be shown them. It adds to `step.sensitive`."""
    filled, fault = {}, None
    for name in step.unknown:
        step_id, *path = parts_of(step.links[name])
        if source := made.get(step_id):
            result = (outcomes_today([source])[0] or {}).get("result")
            try:
                filled[name] = _at(result, path)
            except LookupError:
                filled[name] = None
            # A null would be left out, and a missing amount can mean all of it.
            if filled[name] is None or filled[name] == MASK:
                message = f"The result of {step_id} shows no value at {step.links[name]}, which {name} needs."
                fault = fault or Problem(Code.INVALID_PARAMS, message, {"params": [name]})
            elif _is_sensitive(source, result, path) and name not in step.sensitive:
                step.sensitive = [*step.sensitive, name]
    params = step.params | fit_params(step.action.parameters, filled)
    return params, fault or step_amounts.broken_bound(step, params)
