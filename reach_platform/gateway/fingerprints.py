"""Digests by which the same call is recognised."""

import hashlib
from typing import Any

from agent_reach import exact_json


def sha256_of(value: Any) -> str:
    return hashlib.sha256(exact_json.canonical(value).encode()).hexdigest()


def fingerprint(action_name: str, params: dict[str, Any]) -> str:
    return sha256_of([action_name, _whole_numbers(params)])


def _whole_numbers(value: Any) -> Any:
    """100 and 100.0 are the same refund."""
    if isinstance(value, dict):
        return {name: _whole_numbers(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_whole_numbers(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
