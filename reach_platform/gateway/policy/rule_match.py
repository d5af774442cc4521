"""A rule that applied to a call, with the values that it used, as approvers and the audit log get it."""

from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from audit.redaction import Redactor
from audit.timeline import shown
from reach_platform.gateway.policy.expression_text import Path, fields_in

AUTO_WHEN = "auto_when"
_LONGEST_VALUE = 500


@dataclass(frozen=True)
class RuleMatch:
    policy: str
    rule: str
    when: str
    then: str
    description: str = ""
    watch: bool = False
    total: Decimal | None = None
    error: str = ""  # why it could not be evaluated

    def as_json(self, variables: dict[str, Any], redact: Redactor) -> dict[str, Any]:
        total = {} if self.total is None else {"total": self.total}
        known = variables | total | {"now": variables["now"].isoformat(timespec="seconds")}
        found = dict(_follow(path, known) for _, path in fields_in(self.when) if path[0] in known)
        values = {
            ".".join(path): shown(_masked(path, value, redact))[:_LONGEST_VALUE]
            for path, value in found.items()
        }
        named = {
            name: getattr(self, name) for name in ("policy", "rule", "when", "then", "description", "watch")
        }
        return named | {"error": redact(self.error), "values": values}


def _follow(path: Path, value: Any) -> tuple[Path, Any]:
    """As far as there is something."""
    for depth, step in enumerate(path):
        if not isinstance(value, dict):
            return path[:depth], value
        value = value.get(step)
    return path, value


def _masked(path: Path, value: Any, redact: Redactor) -> Any:
    """Fields are masked by name, so each name on the way is tried."""
    for name in path[:0:-1]:
        [value] = redact({name: value}).values()
    return value
