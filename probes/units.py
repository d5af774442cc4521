"""Durations, sizes and rates as people type them. Stored as normalised text, such as `30m` or `10MB`."""

import re
from functools import lru_cache
from typing import Annotated, Any

from pydantic import BeforeValidator

_AMOUNT = r"(\d{1,12}(?:\.\d{1,6})?)\s*([a-z]*)"
_SECONDS = {
    name: factor
    for names, factor in {
        "ms msec millisecond milliseconds": 0.001,
        "s sec secs second seconds": 1,
        "m min mins minute minutes": 60,
        "h hr hrs hour hours": 3600,
        "d day days": 86400,
        "w week weeks": 604800,
    }.items()
    for name in names.split()
}
_BYTES = {"": 1, "b": 1, "byte": 1, "bytes": 1} | {
    prefix + suffix: 1024**power for power, prefix in enumerate("kmg", 1) for suffix in ("", "b", "ib")
}
_LONGEST = 3650 * 86400


@lru_cache(maxsize=1024)
def seconds(text: str) -> float:
    typed = text.strip().lower()
    parts = re.findall(_AMOUNT, typed) if re.fullmatch(rf"(?:(?>{_AMOUNT})\s*){{1,4}}", typed) else []
    if len(parts) == 1 and not parts[0][1]:
        total = float(parts[0][0])
    elif parts and all(unit in _SECONDS for _, unit in parts):
        total = sum(float(amount) * _SECONDS[unit] for amount, unit in parts)
    else:
        raise ValueError("expected a duration such as 10s, 30m, 24h, or a number of seconds")
    if total > _LONGEST:
        raise ValueError("must be at most 3650d")
    return total


@lru_cache(maxsize=1024)
def byte_count(text: str) -> int:
    match = re.fullmatch(_AMOUNT, text.strip().lower())
    if not match or match[2] not in _BYTES:
        raise ValueError("expected a size such as 500KB or 10MB")
    return int(float(match[1]) * _BYTES[match[2]])


@lru_cache(maxsize=1024)
def rate(text: str) -> tuple[int, float]:
    """The number of calls, and the seconds that they may be spread over."""
    match = re.fullmatch(r"(\d{1,9})\s*(?:/|per)\s*(\d*)\s*([a-z]+)", text.strip().lower())
    if not match or match[3] not in _SECONDS or not int(match[1]) or not int(match[2] or 1):
        raise ValueError("expected a rate above zero, such as 5/s or 60/m")
    return int(match[1]), seconds(f"{match[2] or 1}{match[3]}")


def format_duration(total: float) -> str:
    for unit in ("d", "h", "m", "s"):
        count = total / _SECONDS[unit]
        if count and count == int(count) and (unit, count) != ("d", 1):
            return f"{int(count)}{unit}"
    return f"{round(total * 1000)}ms" if total else "0s"


def format_size(count: int) -> str:
    unit = next((u for u in ("gb", "mb", "kb") if count and count % _BYTES[u] == 0), "b")
    return f"{count // _BYTES[unit]}{unit.upper()}"


def _bounded_duration(least: str, most: str) -> BeforeValidator:
    def normalise(value: Any) -> str:
        total = seconds(str(value))
        if not seconds(least) <= total <= seconds(most):
            raise ValueError(f"must be between {least} and {most}")
        return format_duration(total)

    return BeforeValidator(normalise)


def _bounded_size(most: str) -> BeforeValidator:
    def normalise(value: Any) -> str:
        count = byte_count(str(value))
        if not 0 < count <= byte_count(most):
            raise ValueError(f"must be between 1B and {most}")
        return format_size(count)

    return BeforeValidator(normalise)


def _normalise_rate(value: Any) -> str:
    count, period = rate(str(value))
    return f"{count}/{re.sub('^1(?=[a-z])', '', format_duration(period))}"


Duration = Annotated[str, _bounded_duration("0s", "3650d")]
Lifetime = Annotated[str, _bounded_duration("1s", "3650d")]
Timeout = Annotated[str, _bounded_duration("10ms", "10m")]
ResultSize = Annotated[str, _bounded_size("32MB")]
FileSize = Annotated[str, _bounded_size("256MB")]
Rate = Annotated[str, BeforeValidator(_normalise_rate)]
