"""The tables that an action may name, as the caller may see them.

`cached_property` would share one lock among all calls in Python 3.11, and these properties wait for the database.
"""

from dataclasses import dataclass
from itertools import count
from typing import Any
from zoneinfo import ZoneInfo

import sqlalchemy as sa
from sqlalchemy.sql.expression import ClauseList, Grouping
from sqlalchemy.util import memoized_property
from sqlglot import exp

from agent_reach import Request
from probes.kinds.base import invalid, out_of_bounds
from probes.kinds.database.binding import caller_values, split_at_placeholders
from probes.kinds.database.catalog import Catalog
from probes.kinds.database.config import DatabaseAction, names_table
from probes.kinds.database.protection import Place
from probes.kinds.database.rewriting import filter_condition, undeclared_filters
from probes.kinds.database.sessions import Session
from probes.kinds.database.structured.asked import MOST_TABLES
from probes.schema import did_you_mean


def all_tables(session: Session) -> dict[str, Place]:
    """By the name that a model uses: with the schema only where the probe has several."""
    schemas = session.config.schemas
    known = session.protection.relations or (Catalog(session, schemas).relations() if schemas else {})
    return {
        f"{schema}.{name}" if len(schemas) > 1 else name: (schema, name)
        for schema, name in sorted(known)
        if schema in schemas
    }


def bound(value: Any) -> Any:
    """Untyped, so that it passes to the driver unconverted."""
    return sa.bindparam(None, value, sa.types.NullType())


@dataclass(frozen=True)
class ForeignKey:
    columns: list[str]
    place: Place
    to: list[str]


class Tables:
    """Those of one call."""

    def __init__(self, session: Session, action: DatabaseAction, request: Request) -> None:
        self.session, self.action, self.request = session, action, request
        self.inspector, self.zone = sa.inspect(session.connection), ZoneInfo(request.time_zone)
        self.caller, self._numbers = caller_values(request), count(1)

    @property
    def dialect(self) -> str:
        return self.session.config.dialect

    @memoized_property
    def offered(self) -> dict[str, Place]:
        allowed = self.action.allowed_tables
        return {
            label: place
            for label, place in all_tables(self.session).items()
            if not self.session.protection.refusal(*place)
            and (allowed is None or names_table(allowed, *place))
        }

    def find(self, typed: str, parameter: str, name: str | None = None) -> "Source":
        if (number := next(self._numbers)) > MOST_TABLES:
            raise invalid(parameter, f"One call may name at most {MOST_TABLES} tables. Ask in parts.")
        spellings = {place: (place[1], ".".join(place)) for place in self.offered.values()}
        found = [place for place, names in spellings.items() if typed in names] or [
            place for place, names in spellings.items() if typed.casefold() in map(str.casefold, names)
        ]
        if len(found) > 1:
            raise invalid(
                parameter, f"That name is ambiguous. Use one of: {', '.join(map('.'.join, found))}."
            )
        if not found:
            # The same words whether it is denied or absent.
            hint = did_you_mean(typed, self.offered)
            raise out_of_bounds(f"There is no such table within this probe's bounds.{hint}")
        source = Source(self, found[0], name or found[0][1], f"reach_t{number}")
        if self.request.as_fact and self.action.row_filters is None and source.filter_text:
            raise out_of_bounds(undeclared_filters(found[0][1]))
        return source


@dataclass(eq=False)
class Source:
    """One mention of a table."""

    tables: Tables
    place: Place
    name: str  # what the question calls it
    sql_name: str = "reach_t"

    def _reflected(self, what: str) -> Any:
        return getattr(self.tables.inspector, f"get_{what}")(self.place[1], self.place[0])

    def _spelt(self, names: list[Any]) -> list[str]:
        """SQLite reports a key's columns as its definition wrote them."""
        folded = {name.casefold(): name for name in self.columns}
        return [name if name in self.columns else folded.get(str(name).casefold(), "") for name in names]

    @memoized_property
    def columns(self) -> dict[str, Any]:
        escaped = "``" if self.tables.dialect == "mysql" else "`"  # reflection leaves that one doubled
        return {column["name"].replace(escaped, "`"): column for column in self._reflected("columns")}

    def column_named(self, typed: str) -> str | None:
        found = [name for name in self.columns if name.casefold() == typed.casefold()]
        return typed if typed in self.columns else found[0] if len(found) == 1 else None

    @memoized_property
    def key(self) -> list[str]:
        return [name for name in self._spelt(self._reflected("pk_constraint")["constrained_columns"]) if name]

    @memoized_property
    def unique_keys(self) -> list[list[str]]:
        """Beside the primary key. A partial index is none."""
        indexes = [
            index
            for index in self._reflected("indexes")
            if index["unique"] and not any(key.endswith("_where") for key in index.get("dialect_options", ()))
        ]
        return [
            self._spelt(one["column_names"]) for one in (*indexes, *self._reflected("unique_constraints"))
        ]

    @memoized_property
    def foreign_keys(self) -> list[ForeignKey]:
        """Only those to tables that are offered. `to` is empty for the primary key."""
        offered, found = list(self.tables.offered.values()), []
        options = {"postgresql_ignore_search_path": True}
        for key in self.tables.inspector.get_foreign_keys(self.place[1], self.place[0], **options):
            schema, name = key["referred_schema"] or self.place[0], key["referred_table"]
            alike = [
                one for one in offered if self.tables.dialect == "sqlite" and one[1].lower() == name.lower()
            ]
            if (place := next(iter(alike), (schema, name))) in offered:
                other = Source(self.tables, place, place[1])
                to = other._spelt(key["referred_columns"]) or other.key
                found.append(ForeignKey(self._spelt(key["constrained_columns"]), place, to))
        whole = [one for one in found if all(one.columns + one.to) and len(one.columns) == len(one.to)]
        return [one for number, one in enumerate(whole) if one not in whole[:number]]

    @memoized_property
    def masked(self) -> set[str]:
        return self.tables.session.protection.masked_in(*self.place)

    def is_secret(self, column: str) -> bool:
        """Whether it may only be returned, and only under its own name."""
        protection, request = self.tables.session.protection, self.tables.request
        kept = None if request.as_fact else request.kept_fields
        return bool(
            column.casefold() in protection.secret_in(*self.place)
            or (kept is not None and column.casefold() not in kept)
            # The gateway also masks fields inside a JSON value.
            or (protection.hidden and isinstance(self.columns[column]["type"], sa.JSON))
        )

    @memoized_property
    def filter_text(self) -> str:
        """Its row filter as SQL, which calls the table by its own name."""
        config, protection = self.tables.session.config, self.tables.session.protection
        filters = [] if self.tables.action.row_filters is False else protection.filters_on(*self.place)
        reference = exp.to_identifier(self.place[1], quoted=True).sql(config.dialect)
        return filter_condition(filters, reference, config.dialect)

    @memoized_property
    def filters(self) -> list[Any]:
        if not self.filter_text:
            return []
        parts = list[Any]()
        for place, piece in enumerate(
            split_at_placeholders(f"{self.filter_text}\n", self.tables.session.config.dialect)
        ):
            if place % 2 == 0:
                parts.append(sa.literal_column(piece))
            else:
                value = self.tables.caller[piece]
                for item in (value or [None]) if isinstance(value, list) else [value]:
                    parts += [bound(item), sa.literal_column(",")]
                parts.pop()
        return [Grouping(ClauseList(*parts, operator=None, group_contents=False))]  # type: ignore[arg-type]

    @memoized_property
    def table(self) -> Any:
        """With every row."""
        columns: list[Any] = [sa.column(sa.quoted_name(column, True)) for column in self.columns]
        return sa.table(
            sa.quoted_name(self.place[1], True), *columns, schema=sa.quoted_name(self.place[0], True)
        )

    @memoized_property
    def rows(self) -> Any:
        """Filtered before any join, so that a hidden row is as if it were not there."""
        if not self.filters:
            return self.table.alias(self.sql_name)
        return sa.select(self.table).where(*self.filters).subquery(self.sql_name)
