"""Digests by which the same call is recognised."""

import hashlib
import re
import unicodedata
from decimal import Decimal
from typing import Any

from agent_reach import exact_json

_NUMBER = re.compile(r"[+-]?[0-9]{1,40}(\.[0-9]{1,40})?")
_LEADING_ZEROS = re.compile(r"^0+(?=.)")


def sha256_of(value: Any) -> str:
    return hashlib.sha256(exact_json.canonical(value).encode()).hexdigest()


def fingerprint(action_name: str, params: dict[str, Any]) -> str:
    return sha256_of([action_name, _whole_numbers(params)])


def likeness(action_name: str, params: dict[str, Any]) -> str:
    """The same for parameters that a target may take for the same record. Never use it to drop a call."""
    return sha256_of(["like", action_name, folded(params)])


def folded(value: Any) -> Any:
    """Without differences of case, width, surrounding spaces and leading zeros, or between 7, 7.0 and "7"."""
    if isinstance(value, dict):
        return {name: folded(item) for name, item in value.items()}
    if isinstance(value, list):
        return [folded(item) for item in value]
    if value is None or isinstance(value, bool):
        return value
    text = unicodedata.normalize("NFKC", str(value)).strip().casefold()
    if not _NUMBER.fullmatch(text):
        return _LEADING_ZEROS.sub("", text)
    whole, _, fraction = f"{Decimal(text):f}".partition(".")
    return f"{whole}.{fraction.rstrip('0')}".rstrip(".")


def _whole_numbers(value: Any) -> Any:
    """100 and 100.0 are the same refund."""
    if isinstance(value, dict):
        return {name: _whole_numbers(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_whole_numbers(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
