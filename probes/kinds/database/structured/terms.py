"""A value in a query, with what is known of its type, and the values that it is compared with."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any, Literal

import sqlalchemy as sa

from probes.kinds.base import invalid
from probes.kinds.database.cells import mysql_local_time
from probes.kinds.database.structured.sources import Source, Tables

Family = Literal["integer", "decimal", "float", "text", "date", "time", "zoned", "other"]
NUMBERS, DATES = ("integer", "decimal", "float"), ("date", "time", "zoned")
_FAMILIES: dict[Any, Family] = {
    sa.Integer: "integer",
    sa.Float: "float",
    sa.Numeric: "decimal",
    sa.Date: "date",
    sa.DateTime: "time",
    sa.String: "text",
}
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,3})?", re.ASCII)


@dataclass(frozen=True)
class Term:
    sql: Any
    family: Family
    name: str = ""
    may_be_null: bool = True
    source: Source | None = None  # where it is just a column
    is_quotient: bool = False


def family_of(kind: Any, dialect: str) -> Family:
    kind = getattr(kind, "data_type", kind)  # of a domain
    if (
        getattr(kind, "timezone", False)
        if dialect == "postgres"
        else dialect == "mysql" and isinstance(kind, sa.TIMESTAMP)
    ):
        return "zoned" if isinstance(kind, sa.DateTime) else "other"
    return next((family for base, family in _FAMILIES.items() if isinstance(kind, base)), "other")


def typed(tables: Tables, term: Term, value: Any, parameter: str) -> Any:
    """For the driver. MySQL would read any text as some number or date, and compare text with a number as numbers."""
    if term.family in NUMBERS and isinstance(value, str):
        if not _NUMBER.fullmatch(value.strip()):
            raise invalid(parameter, f"{parameter}: {term.name} holds numbers, so give a number.")
        number = Decimal(value.strip())
        value = int(number) if number == int(number) else number
    elif term.family in DATES and not (tables.dialect == "sqlite" and type(value) in (int, float)):
        return _time(tables, term, value, parameter)
    elif term.family == "text" and not isinstance(value, str):
        value = str(value).lower() if isinstance(value, bool) else str(value)
    elif term.family == "other" and tables.dialect == "postgres" and not isinstance(value, str | bool):
        value = str(value)  # the server reads it as the column's type
    return tables.session.value(value)


def _time(tables: Tables, term: Term, value: Any, parameter: str) -> Any:
    if tables.dialect == "postgres" and value in ("infinity", "-infinity"):
        return value
    try:
        moment = datetime.fromisoformat(value)
    except (TypeError, ValueError):
        message = (
            f"{parameter}: give {term.name} a date such as 2025-03-01, or a time such as 2025-03-01T09:30:00."
        )
        raise invalid(parameter, message) from None
    if tables.dialect == "sqlite":
        return value if value[4] == "-" and "W" not in value else moment.isoformat()
    if term.family != "zoned":
        if moment.utcoffset():
            raise invalid(
                parameter, f"{parameter}: {term.name} has no time zone, so give the time without one."
            )
        moment = moment.replace(tzinfo=None)
        return moment.date() if term.family == "date" and moment.time() == datetime.min.time() else moment
    moment = moment if moment.tzinfo else moment.replace(tzinfo=tables.zone)
    if tables.dialect == "postgres":
        return moment
    is_storable = datetime(1970, 1, 2, tzinfo=UTC) < moment < datetime(2038, 1, 1, tzinfo=UTC)
    return mysql_local_time(tables.session.connection, moment) if is_storable else moment.replace(tzinfo=None)
