"""The parameters of `ID_select`: as a model sees them, and as typed values."""

from typing import Any, Literal, Self, get_args

from pydantic import BaseModel, ValidationError, model_validator

from probes.kinds.base import invalid, object_schema, text_schema

Operator = Literal[
    "=", "!=", "<", "<=", ">", ">=", "in", "not_in", "like", "contains", "starts_with", "is_null", "not_null"
]
Function = Literal["count", "sum", "avg", "min", "max"]
_MOST_ITEMS = 100


def _list_of(description: str, item: dict[str, Any]) -> dict[str, Any]:
    closed = {"additionalProperties": False} if item["type"] == "object" else {}
    return {"type": "array", "description": description, "items": item | closed, "maxItems": _MOST_ITEMS}


def _one_of(choices: Any) -> dict[str, Any]:
    return {"type": "string", "enum": list(get_args(choices))}


_NAME = {"type": "string", "maxLength": 300}
SCHEMA = object_schema(
    "table",
    table=text_schema("A table or view", maxLength=300),
    columns=_list_of("The columns to return. Default: all.", _NAME),
    where=_list_of(
        "Conditions that must all hold",
        object_schema(
            "column",
            column=_NAME,
            op=_one_of(Operator),
            value={"description": "A text, number or boolean; a list of them for in and not_in"},
        ),
    ),
    group_by=_list_of("Columns to group by", _NAME),
    aggregates=_list_of(
        "Each is named FUNCTION_COLUMN, or `count` when it counts rows, unless it has an alias",
        object_schema("function", function=_one_of(Function), column=_NAME, alias=_NAME),
    ),
    order_by=_list_of(
        "Columns, or the names of aggregates",
        object_schema("column", column=_NAME, direction=_one_of(Literal["asc", "desc"])),
    ),
    limit={"type": "integer", "minimum": 1, "description": "The most rows to return"},
    offset={"type": "integer", "minimum": 0, "maximum": 10**9, "description": "Rows to skip"},
)


class Condition(BaseModel):
    column: str
    op: Operator = "="
    value: Any = None

    @model_validator(mode="after")
    def _fits_its_operator(self) -> Self:
        listed = self.op in ("in", "not_in")
        if listed != isinstance(self.value, list) or (listed and not 0 < len(self.value) <= 1000):
            raise ValueError(
                "`in` and `not_in` take a list of 1 to 1000 values, and other operators one value"
            )
        if any(isinstance(item, dict | list | None) for item in (self.value if listed else [])):
            raise ValueError("a value is a text, a number or a boolean")
        forgotten = "value" not in self.model_fields_set or (
            self.value is None and self.op not in ("=", "!=")
        )
        if isinstance(self.value, dict) or (forgotten and self.op not in ("is_null", "not_null")):
            raise ValueError("this operator needs a `value`: a text, a number or a boolean")
        return self


class Aggregate(BaseModel):
    function: Function
    column: str | None = None
    alias: str | None = None

    @model_validator(mode="after")
    def _has_its_column(self) -> Self:
        if self.function != "count" and self.column in (None, "*"):
            raise ValueError(f"{self.function} needs a `column`")
        return self

    @property
    def label(self) -> str:
        return self.alias or ("count" if self.column in (None, "*") else f"{self.function}_{self.column}")


class Order(BaseModel):
    column: str
    direction: Literal["asc", "desc"] = "asc"


class Select(BaseModel):
    table: str
    columns: list[str] = []
    where: list[Condition] = []
    group_by: list[str] = []
    aggregates: list[Aggregate] = []
    order_by: list[Order] = []
    limit: int | None = None
    offset: int = 0

    @classmethod
    def read(cls, params: dict[str, Any]) -> "Select":
        try:
            asked = cls.model_validate(params)
        except ValidationError as error:
            fault = error.errors()[0]
            name = str(fault["loc"][0])
            raise invalid(name, f"{name}: {fault['msg'].removeprefix('Value error, ')}.") from None
        if len({total.label for total in asked.aggregates}) < len(asked.aggregates):
            raise invalid("aggregates", "Two aggregates have the same name. Give one an `alias`.")
        return asked
