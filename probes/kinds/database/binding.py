"""Giving a statement its values."""

import re
from typing import Any

from agent_reach import Caller, Request, binary, exact_json
from probes.kinds.base import invalid
from probes.kinds.database.statements import Dialect, placeholders
from probes.kinds.values import bytes_of


def caller_values(request: Request) -> dict[str, Any]:
    """In `override` mode there is nobody, so they match no row."""
    caller = request.caller or Caller("")
    return {
        "reach_user": caller.username or None,
        "reach_department": caller.department,
        "reach_email": caller.email or None,
        "reach_groups": list(caller.groups),
        "reach_reports": list(caller.reports),
    }


def split_at_placeholders(sql: str, dialect: Dialect) -> list[str]:
    """Text, name, text, and so on."""
    pieces, position = [], 0
    for name, start, end, _ in placeholders(sql, dialect):
        pieces += [sql[position:start], name]
        position = end
    return [*pieces, sql[position:]]


def bind(
    sql: str, dialect: Dialect, values: dict[str, Any], *, for_driver: bool = True
) -> tuple[str, list[Any]]:
    """The driver's form of a statement, or else the form that `Table.run` takes. No value ever enters its text."""
    mark, percent = ("?", "%") if dialect == "sqlite" else ("%s", "%%")
    if not for_driver:
        mark, percent = "\0", "%"
    text, bound, position = "", list[Any](), 0
    for name, start, end, role in placeholders(sql, dialect):
        value, items = values.get(name), list[Any]()
        if role == "IS":  # only whether it is given; PostgreSQL could not infer a type here
            items, marks = (
                [None if value is None else True],
                f"CAST({mark} AS boolean)" if dialect == "postgres" else mark,
            )
        elif role == "IN" and value == [] and re.search(r"NOT\s+IN\s*\(\s*$", sql[:start], re.I):
            raise invalid(name, f"{name}: give at least one value.")  # SQL has no empty list to exclude
        else:
            items = (value or [None]) if role == "IN" and isinstance(value, list) else [value]
            marks = ", ".join([mark] * len(items))
        items = [bytes_of(name, item) if _is_bytes(item) else item for item in items]
        structured = dict if dialect == "postgres" else dict | list
        bound += [exact_json.dumps(item) if isinstance(item, structured) else item for item in items]
        text += sql[position:start].replace("%", percent) + marks
        position = end
    return text + sql[position:].replace("%", percent), bound


def _is_bytes(value: Any) -> bool:
    """Any other object is bound as JSON."""
    return binary.is_encoded(value) and value.keys() <= {"base64", "media_type"}
