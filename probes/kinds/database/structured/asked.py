"""The parameters of the structured actions, as typed values within their limits."""

from collections.abc import Iterator
from decimal import Decimal
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from probes.kinds.base import invalid
from probes.schema import Schema, errors_of

Operator = Literal[
    "=", "!=", "<", "<=", ">", ">=", "in", "not_in", "like", "contains", "starts_with", "is_null", "not_null"
]
Function = Literal["count", "count_distinct", "sum", "avg", "min", "max"]
Period = Literal["hour", "day", "week", "month", "quarter", "year"]
OPERATIONS = ("add", "subtract", "multiply", "divide")
MOST_JOINS, MOST_TABLES, MOST_ROWS = 8, 20, 1000
_MOST_LISTED, _MOST_PARTS, _DEEPEST = 1000, 5000, 16

Name = Annotated[str, Field(min_length=1, max_length=300)]
Values = dict[Name, Any]


class Asked(Schema):
    model_config = ConfigDict(coerce_numbers_to_str=False)

    @classmethod
    def read(cls, params: dict[str, Any]) -> Self:
        for name, value in params.items():
            _refuse_oversized(name, value)
        try:
            return cls.model_validate(params)
        except ValidationError as error:
            fault = errors_of(error)[0]
            place = ".".join(map(str, fault.path))[:200]
            name = str(fault.path[0]) if fault.path else "table"
            raise invalid(name, f"{place or 'This call'}: {fault.message.rstrip('.')}.") from None


def _refuse_oversized(name: str, value: Any) -> None:
    if name in ("rows", "set"):  # data, which the size of a request bounds
        return
    level, count = [value], 0
    for _ in range(_DEEPEST):
        level = [item for one in level if isinstance(one, dict | list) for item in _inside(one)]
        if (count := count + len(level)) > _MOST_PARTS:
            raise invalid(name, f"{name} has over {_MOST_PARTS} values. Ask in parts.")
    if level:
        raise invalid(name, f"{name} is nested over {_DEEPEST} lists and objects deep. Make it flatter.")


def _inside(value: dict[str, Any] | list[Any]) -> Any:
    return value.values() if isinstance(value, dict) else value


class Link(Asked):
    table: Name
    name: Annotated[Name | None, Field(alias="as")] = None
    on: Annotated[list[Name], Field(max_length=16)] = []

    @model_validator(mode="after")
    def _has_pairs(self) -> Self:
        if len(self.on) % 2:
            raise ValueError('`on` is [LEFT, RIGHT], such as ["invoice.customer_id", "customer.customer_id"]')
        return self


class Join(Link):
    type: Literal["inner", "left"] = "inner"


Joins = Annotated[list[Join], Field(max_length=MOST_JOINS)]


class Related(Link):
    joins: Joins = []
    where: list["Condition"] = []


class Condition(Asked):
    column: Name | None = None
    op: Operator = "="
    value: Any = None
    any: list["Condition"] = []
    all: list["Condition"] = []
    some: Related | None = None
    none: Related | None = None

    @model_validator(mode="before")
    @classmethod
    def _has_its_value(cls, data: Any) -> Any:
        """Checked here, since a null `value` is a test for NULL, and is dropped afterwards."""
        is_test = isinstance(data, dict) and data.get("column")
        if is_test and "value" not in data and data.get("op") not in ("is_null", "not_null"):
            raise ValueError("this operator needs a `value`: a text, a number or a boolean")
        return data

    @model_validator(mode="after")
    def _has_one_form(self) -> Self:
        if sum(map(bool, (self.column, self.any, self.all, self.some, self.none))) != 1:
            raise ValueError(
                "a condition is one of {column, op, value}, {any: [conditions]}, {all: [conditions]}, "
                "{some: {table, where}} and {none: {table, where}}"
            )
        listed = self.op in ("in", "not_in")
        if listed != isinstance(self.value, list) or (listed and not 0 < len(self.value) <= _MOST_LISTED):
            raise ValueError(
                f"`in` and `not_in` take a list of 1 to {_MOST_LISTED} values, and other operators one value"
            )
        may_be_null = self.op in ("=", "!=", "is_null", "not_null")
        for item in self.value if listed else [self.value]:
            if isinstance(item, dict | list) or (item is None and not may_be_null):
                raise ValueError("a value is a text, a number or a boolean")
        return self


class Shown(Asked):
    column: Name
    name: Annotated[Name | None, Field(alias="as")] = None
    by: Period | None = None


def _as_shown(value: Any) -> Any:
    return {"column": value} if isinstance(value, str) else value


def _formula(value: Any) -> Any:
    if isinstance(value, dict) and len(value) == 1:
        [(operation, operands)] = value.items()
        if operation in OPERATIONS and isinstance(operands, list) and 2 <= len(operands) <= 10:
            return {operation: [*map(_formula, operands)]}
    if isinstance(value, str) or type(value) in (int, float, Decimal):
        return value
    raise ValueError(
        'a formula is a column, a number, or such as {"multiply": ["price", 2]}, '
        f"with one of {', '.join(OPERATIONS)} over 2 to 10 formulas"
    )


def columns_in(formula: Any) -> Iterator[str]:
    if isinstance(formula, str):
        yield formula
    elif isinstance(formula, dict):
        yield from (name for operands in formula.values() for one in operands for name in columns_in(one))


class Aggregate(Asked):
    function: Function
    column: Name | None = None
    of: Annotated[Any, AfterValidator(_formula)] = None
    where: list[Condition] = []
    name: Annotated[Name | None, Field(alias="as")] = None
    alias: Name | None = None

    @model_validator(mode="after")
    def _has_its_column(self) -> Self:
        if self.column and self.of is not None:
            raise ValueError("give `column` or `of`, not both")
        if self.function != "count" and not any(columns_in(self.formula)):
            raise ValueError(f"{self.function} needs a `column`, or `of` with a column in it")
        return self

    @property
    def formula(self) -> Any:
        given = self.column or self.of
        return None if given == "*" else given

    @property
    def label(self) -> str:
        column = f"_{self.formula.rpartition('.')[2]}" if isinstance(self.formula, str) else ""
        return self.name or self.alias or self.function + column


class Order(Asked):
    column: Name
    direction: Literal["asc", "desc"] = "asc"


class Top(Asked):
    n: Annotated[int, Field(ge=1, le=10**9)]
    per: Annotated[list[Name], Field(max_length=100)] = []


class Select(Asked):
    table: Name
    joins: Joins = []
    columns: list[Annotated[Shown, BeforeValidator(_as_shown)]] = []
    where: list[Condition] = []
    group_by: list[Annotated[Shown, BeforeValidator(_as_shown)]] = []
    aggregates: list[Aggregate] = []
    having: list[Condition] = []
    order_by: list[Order] = []
    top: Top | None = None
    limit: int | None = None
    offset: int = 0

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if len({total.label for total in self.aggregates}) < len(self.aggregates):
            raise ValueError("two aggregates have the same name. Give one another with `as`")
        if self.top and not self.order_by:
            raise ValueError("`top` needs `order_by`, which says what comes first")
        if self.having and not (self.group_by or self.aggregates):
            raise ValueError("`having` needs `group_by` or `aggregates`. To test rows, use `where`")
        return self

    def renamed(self) -> dict[str, str]:
        """The columns whose values come back under another name, each with its parameter."""
        totals = (total.formula for total in self.aggregates if total.function != "count")
        found = {name: "aggregates" for formula in totals for name in columns_in(formula)}
        for parameter, entries in (("columns", self.columns), ("group_by", self.group_by)):
            found |= {one.column: parameter for one in entries if one.name or one.by}
        return found

    def derived(self) -> list[tuple[str, str]]:
        """Each of those columns, with the name that it gets."""
        totals = (total for total in self.aggregates if total.function != "count")
        named = [(one.column, one.name) for one in (*self.columns, *self.group_by) if one.name]
        return named + [(name, total.label) for total in totals for name in columns_in(total.formula)]


Rows = Annotated[list[Values], Field(min_length=1, max_length=MOST_ROWS)]


class Change(Asked):
    table: Name
    set: Values = {}
    where: list[Condition] = []
    rows: Rows = []

    @classmethod
    def of(cls, verb: str, params: dict[str, Any]) -> "Change":
        asked = cls.read(params)
        if verb == "update" and (bool(asked.set), bool(asked.where)) != (not asked.rows,) * 2:
            raise invalid("set", "Give either `set` with `where`, or `rows` with their primary keys.")
        if verb == "delete" and not asked.where:
            raise invalid("where", "where: say which rows to delete, with at least one condition.")
        return asked
