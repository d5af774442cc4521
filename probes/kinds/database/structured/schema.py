"""The parameters of the structured actions, as a model sees them. No schema refers to itself, which vendors refuse."""

from typing import Any, get_args

from probes.kinds.base import object_schema, text_schema
from probes.kinds.database.structured.asked import MOST_JOINS, MOST_ROWS, Function, Operator, Period

_NAME = {"type": "string"}
_OBJECT = {"type": "object"}


def _closed(*required: str, **properties: Any) -> dict[str, Any]:
    return object_schema(*required, **properties) | {"additionalProperties": False}


def _list_of(description: str, item: dict[str, Any], most: int = 100) -> dict[str, Any]:
    return {"type": "array", "description": description, "items": item, "maxItems": most}


def _one_of(*choices: str) -> dict[str, Any]:
    return {"type": "string", "enum": list(choices)}


_WHERE = _list_of(
    "Conditions that must all hold. Each is {column, op, value}, {any: [conditions]}, {all: [conditions]}, "
    "or {some: {table, where}} or {none: {table, where}} over related rows.",
    object_schema(
        column=_NAME,
        op=_one_of(*get_args(Operator)),
        value={"description": "A text, number or boolean; a list for in and not_in"},
    ),
)
_SHOWN = {"anyOf": [_NAME, _closed("column", column=_NAME, by=_one_of(*get_args(Period)), **{"as": _NAME})]}

SELECT = object_schema(
    "table",
    table=text_schema("A table or view", maxLength=300),
    joins=_list_of(
        "Each follows its foreign key, unless `on` gives [LEFT, RIGHT]. Then write columns as table.column.",
        _closed(
            "table",
            table=_NAME,
            type=_one_of("inner", "left"),
            on={"type": "array", "items": _NAME},
            **{"as": _NAME},
        ),
        MOST_JOINS,
    ),
    columns=_list_of("The columns to return. Default: all.", _SHOWN),
    where=_WHERE,
    group_by=_list_of("Columns to group by. `by` groups a date.", _SHOWN),
    aggregates=_list_of(
        "Totals of a `column`, or `of` a formula. With joins, count a column of the table that you mean.",
        _closed(
            "function",
            function=_one_of(*get_args(Function)),
            column=_NAME,
            of={
                "description": 'Such as {"multiply": ["price", "quantity"]}. add, subtract and divide nest too.'
            },
            where=_list_of("Only these rows, as in `where`", _OBJECT),
            alias=_NAME,
            **{"as": text_schema("Default: FUNCTION_COLUMN, or count")},
        ),
    ),
    having=_list_of("As `where`, on the names of groups and aggregates", _OBJECT),
    order_by=_list_of(
        "Columns, or the names of groups and aggregates",
        _closed("column", column=_NAME, direction=_one_of("asc", "desc")),
    ),
    top=_closed("n", n={"type": "integer", "minimum": 1}, per={"type": "array", "items": _NAME})
    | {"description": "Keeps the first n rows, by order_by, for each value of `per`"},
    limit={"type": "integer", "minimum": 1, "description": "The most rows to return"},
    offset={"type": "integer", "minimum": 0, "maximum": 10**9, "description": "Rows to skip"},
)

_TABLE = text_schema("The table to change", maxLength=300)
CHANGES = {
    "update": object_schema(
        "table",
        table=_TABLE,
        set=_OBJECT | {"description": "The new value of each column, for all rows that meet `where`"},
        where=_WHERE,
        rows=_list_of("Each row's primary key and new values (instead of set and where)", _OBJECT, MOST_ROWS),
    ),
    "insert": object_schema(
        "table", "rows", table=_TABLE, rows=_list_of("Values by column", _OBJECT, MOST_ROWS)
    ),
    "delete": object_schema("table", "where", table=_TABLE, where=_WHERE),
}
