"""The simple conditions that the rule builder can write as CEL, and read back."""

import json
import re
from dataclasses import dataclass
from typing import Any

from django.utils.translation import gettext_lazy as _

from agent_reach import exact_json

_PATH = r"(?:total|[a-z]+(?:\.[A-Za-z_]\w*)+)"
_TEXT = r'"(?:[^"\\]|\\["\\])*"'
_LITERAL = rf"(?:{_TEXT}|-?\d+(?:\.\d+)?|true|false)"
_LIST = rf"\[{_LITERAL}(?:, {_LITERAL})*\]"
# By operator: its CEL, and its words. The two that test for null come first, so that they are read first.
OPERATORS = {
    "absent": ("{subject} == null", _("%(subject)s does not exist")),
    "present": ("{subject} != null", _("%(subject)s exists")),
    ">": ("{subject} > {value}", _("%(subject)s is over %(value)s")),
    ">=": ("{subject} >= {value}", _("%(subject)s is at least %(value)s")),
    "<": ("{subject} < {value}", _("%(subject)s is under %(value)s")),
    "<=": ("{subject} <= {value}", _("%(subject)s is at most %(value)s")),
    "==": ("{subject} == {value}", _("%(subject)s is %(value)s")),
    "!=": ("{subject} != {value}", _("%(subject)s is not %(value)s")),
    "in": ("{subject} in {list}", _("%(subject)s is one of %(value)s")),
    "not_in": ("!({subject} in {list})", _("%(subject)s is none of %(value)s")),
    "includes": ("{literal} in {subject}", _("%(subject)s includes %(value)s")),
    "lacks": ("!({literal} in {subject})", _("%(subject)s does not include %(value)s")),
}
_PARTS = {
    "subject": f"(?P<subject>{_PATH})",
    "value": f"(?:(?P<value>{_LITERAL})|(?P<other>{_PATH}))",
    "literal": f"(?P<value>{_LITERAL})",
    "list": f"(?P<value>{_LIST})",
}
_PATTERNS = {
    name: re.compile(
        r"(?:has\([\w.]+\) && )?"
        + re.sub(r"\\{(\w+)\\}", lambda part: _PARTS[part[1]], re.escape(cel))
        + "(?: && |$)"
    )
    for name, (cel, _words) in OPERATORS.items()
}


@dataclass(frozen=True)
class Condition:
    subject: str
    operator: str
    value: Any = None
    other: str = ""  # a second subject, in place of the value

    def as_cel(self, *, guarded: bool = False) -> str:
        """`guarded` first tests that an optional parameter is there."""
        written = self.other or _literal(self.value)
        text = OPERATORS[self.operator][0].format(
            subject=self.subject, value=written, literal=written, list=written
        )
        return f"has({self.subject}) && {text}" if guarded else text


def _literal(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_literal, value))}]"
    return json.dumps(value, ensure_ascii=False) if isinstance(value, str) else exact_json.dumps(value)


def is_path(text: str) -> bool:
    return bool(re.fullmatch(_PATH, text, re.ASCII))


def parse(expression: str) -> list[Condition] | None:
    """None unless it is just such conditions, joined by &&."""
    found, position = [], 0
    while position < len(expression) and expression != "true":
        matches = ((name, pattern.match(expression, position)) for name, pattern in _PATTERNS.items())
        operator, match = next((pair for pair in matches if pair[1]), ("", None))
        if match is None or (
            match[0].startswith("has(") and not match[0].startswith(f"has({match['subject']})")
        ):
            return None
        parts, position = match.groupdict(), match.end()
        try:
            value = exact_json.loads(parts["value"]) if parts.get("value") else None
        except ValueError:
            return None
        found.append(Condition(parts["subject"], operator, value, parts.get("other") or ""))
    return found
