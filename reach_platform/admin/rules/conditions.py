"""The rule builder's conditions, and reading them back from a rule's syntax tree."""

from dataclasses import dataclass, replace
from typing import Any

from django.utils.translation import gettext_lazy as _

from audit.timeline import shown
from probes.cel.errors import ExpressionError
from probes.cel.syntax import Node, parse

OPERATORS = {
    ">": _("%(subject)s is over %(value)s"),
    ">=": _("%(subject)s is at least %(value)s"),
    "<": _("%(subject)s is under %(value)s"),
    "<=": _("%(subject)s is at most %(value)s"),
    "==": _("%(subject)s is %(value)s"),
    "!=": _("%(subject)s is not %(value)s"),
    "in": _("%(subject)s is one of %(value)s"),
    "not_in": _("%(subject)s is none of %(value)s"),
    "includes": _("%(subject)s includes %(value)s"),
    "lacks": _("%(subject)s does not include %(value)s"),
    "absent": _("%(subject)s does not exist"),
    "present": _("%(subject)s exists"),
}
ORDER = (">", ">=", "<", "<=")
# Each of these is true exactly where its partner is false, so also of a value that is left out.
NEGATES = {"!=": "==", "not_in": "in", "lacks": "includes", "absent": "present"}
EMPTY = '[null, "", []]'
FIXED_LISTS = ("user.groups", "session.labels", "session.actions", "action.risk")
_OPPOSITE = NEGATES | {positive: negative for negative, positive in NEGATES.items()}


@dataclass(frozen=True)
class Condition:
    subject: str
    operator: str
    values: tuple[Any, ...] = ()
    other: str = ""  # a second subject, in place of the values

    @property
    def values_in_words(self) -> str:
        return ", ".join(map(shown, self.values))

    def depends_on(self, path: str) -> bool:
        return any(f"{own}.".startswith(f"{path}.") for own in (self.subject, self.other))


def is_field_name(name: Any) -> bool:
    """Whether CEL can write it after a dot."""
    is_word = isinstance(name, str) and name.isascii() and name.isidentifier()
    return is_word and name not in ("in", "null", "true", "false")


def operands(node: Node, operator: str) -> list[Node]:
    """Of a chain such as `a && b && c`, however it is bracketed."""
    if node.kind != operator:
        return [node]
    return [operand for child in node.children for operand in operands(child, operator)]


def read(expression: str) -> list[Condition] | None:
    """None unless it is just such conditions, joined by &&."""
    try:
        tests = operands(parse(expression), "_&&_")
    except ExpressionError:
        return None
    if tests == [parse("true")]:
        return []
    found: list[Condition] = []
    guarded: list[str] = []
    for test in tests:
        if path := _guarded_path(test):
            guarded.append(path)
            continue
        if (condition := _with_alternatives(test)) is None:
            return None
        if condition.operator not in NEGATES:  # it is false without them anyway
            guarded = [path for path in guarded if not condition.depends_on(path)]
        found += [*(Condition(path, "present") for path in dict.fromkeys(guarded)), condition]
        guarded = []
    return found + [Condition(path, "present") for path in dict.fromkeys(guarded)]


def _path(node: Node) -> str:
    """Empty unless it is a subject, as it is or converted to a number."""
    path = (node.children[0] if node.kind == "double" else node).path or ()
    is_subject = (len(path) > 1 or path == ("total",)) and all(map(is_field_name, path))
    return ".".join(map(str, path)) if is_subject else ""


def _guarded_path(node: Node) -> str:
    """Of `has(path)` or `path != null`."""
    match node:
        case Node("has"):
            return _path(node)
        case Node("_!=_", (subject, Node("literal", value=None))):
            return _path(subject)
    return ""


def _missing_path(node: Node) -> str:
    """Of `!has(path)` or `path == null`."""
    match node:
        case Node("!_", (Node("has") as subject,)) | Node("_==_", (subject, Node("literal", value=None))):
            return _path(subject)
    return ""


def _with_alternatives(node: Node) -> Condition | None:
    """Such as `!has(params.note) || params.note != "x"`."""
    *alternatives, last = operands(node, "_||_")
    condition = _condition(last)
    if condition is None or not alternatives:
        return condition
    paths = [_missing_path(alternative) for alternative in alternatives]
    implied = condition.operator in NEGATES and all(path and condition.depends_on(path) for path in paths)
    return condition if implied else None


def _condition(node: Node) -> Condition | None:
    if path := _missing_path(node):
        return Condition(path, "absent")
    match node:
        case Node("!_", (inner,)):
            found = _condition(inner)
            if found and found.operator in _OPPOSITE:
                return replace(found, operator=_OPPOSITE[found.operator])
        case Node("@in", (subject, items)) if items == parse(EMPTY) and _path(subject):
            return Condition(_path(subject), "absent")
        case Node("@in", (Node("literal") as item, holder)) | Node(".contains", (holder, item)):
            return _comparison(holder, "includes", item)
        case Node("exists", (holder, Node("@in", (item, items))), variable):
            if item in (named := Node("name", value=variable), Node("double", (named,))):
                return _comparison(holder, "in", items)
        case Node(
            "_?_:_", (Node("_==_", (Node("type", (holder,)), Node("name", value="string"))), text, items)
        ):
            of_text, of_list = _condition(text), _condition(items)
            if of_text and of_list and of_text.subject == of_list.subject == _path(holder):
                return of_text if of_text.values_in_words == of_list.values_in_words else None
        case Node(kind, (subject, value)) if kind.strip("_@") in OPERATORS:
            if _path(subject) not in FIXED_LISTS:  # a list never equals a text, whatever the words suggest
                return _comparison(subject, kind.strip("_@"), value)
    return None


def _comparison(subject: Node, operator: str, value: Node) -> Condition | None:
    if not _path(subject) or "has" in (subject.kind, value.kind):
        return None
    if other := _path(value):
        return Condition(_path(subject), operator, other=other)
    if (value.kind == "[]") != (operator == "in"):
        return None
    items = value.children if operator == "in" else (value,)
    if not items or any(item.kind != "literal" or isinstance(item.value, bytes | None) for item in items):
        return None
    return Condition(_path(subject), operator, tuple(item.value for item in items))
