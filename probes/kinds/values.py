"""From what drivers and users' code return to JSON values, losing no digit."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, is_dataclass
from decimal import Decimal
from typing import Any

from agent_reach import ProbeError, binary, exact_json
from probes.kinds.base import invalid
from probes.units import format_size

_BINARY_TYPES = re.compile(
    r"(image|audio|video|font)/.*|application/(octet-stream|pdf|zip|gzip|msword|x-(tar|gzip|7z.*)"
    r"|vnd\.(ms-excel\..*|openxml.*|oasis.*))"
)


def is_binary_type(media_type: str) -> bool:
    return bool(_BINARY_TYPES.fullmatch(media_type))


def bytes_of(name: str, value: dict[str, Any]) -> bytes:
    try:
        return binary.decode(value)
    except ValueError:
        raise invalid(name, f"{name}: `base64` is not valid Base64.") from None


def plain(value: Any) -> Any:
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float | Decimal):
        return value if math.isfinite(value) else str(value)
    if isinstance(value, bytes | bytearray | memoryview):
        return binary.encode(bytes(value))
    if is_dataclass(value) and not isinstance(value, type):
        return plain(asdict(value))
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [plain(item) for item in value]
    return value.isoformat() if hasattr(value, "isoformat") else str(value)


def distinct_names(names: Sequence[str]) -> list[str]:
    """A row is an object, so a repeated or blank heading would lose a value."""
    taken, chosen = set(names), dict[str, None]()
    for position, name in enumerate(names, 1):
        stem = candidate = name or f"column_{position}"
        count = 1
        while candidate in chosen or (candidate != name and candidate in taken):
            count += 1
            candidate = f"{stem}_{count}"
        chosen[candidate] = None
    return list(chosen)


def too_large(limit: int, **details: Any) -> ProbeError:
    message = f"The answer is larger than {format_size(limit)}. Ask for less."
    return ProbeError(message, code="result_too_large", details=details, callers_fault=True)


def table(names: Sequence[str], rows: Iterable[Sequence[Any]], *, limit: int, size: int) -> dict[str, Any]:
    """Reads one row past `limit`, to know whether it cut, and stops as soon as `size` is passed."""
    columns, kept, used = distinct_names(names), list[dict[str, Any]](), 0
    for row in rows:
        if len(kept) == limit:
            return {"columns": columns, "rows": kept, "truncated": True}
        kept.append(dict(zip(columns, map(plain, row), strict=True)))
        if (used := used + len(exact_json.dumps(kept[-1]))) > size:
            raise too_large(size)
    return {"columns": columns, "rows": kept, "truncated": False}
