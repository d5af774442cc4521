"""`ID_tables` and `ID_select`. Every identifier in a query is one that the database itself reported."""

from typing import Any

import sqlalchemy as sa
from sqlalchemy.sql.expression import ClauseList, Grouping
from sqlglot import exp

from agent_reach import Request
from probes.kinds.base import invalid, out_of_bounds
from probes.kinds.database.binding import split_at_placeholders
from probes.kinds.database.config import DatabaseAction, names_table
from probes.kinds.database.rewriting import filter_condition, undeclared_filters
from probes.kinds.database.select_schema import Select
from probes.kinds.database.sessions import Session
from probes.schema import did_you_mean

_MOST_SURVEYED = 200
_JSON_TYPES = ((sa.Boolean, "boolean"), (sa.Integer, "integer"), (sa.Numeric, "number"), (sa.Float, "number"))
_COMPARISONS = {
    "=": lambda column, value: column == value,
    "!=": lambda column, value: column != value,
    "<": lambda column, value: column < value,
    "<=": lambda column, value: column <= value,
    ">": lambda column, value: column > value,
    ">=": lambda column, value: column >= value,
}


def _tables(session: Session) -> dict[str, tuple[str, str]]:
    """By the name that a model uses: with the schema only where the probe has several."""
    inspector, config = sa.inspect(session.connection), session.config
    return {
        f"{schema}.{name}" if len(config.schemas) > 1 else name: (schema, name)
        for schema in config.schemas
        if config.dialect == "postgres" or schema in inspector.get_schema_names()
        for name in sorted([*inspector.get_table_names(schema), *inspector.get_view_names(schema)])
    }


def _offered(session: Session, action: DatabaseAction) -> dict[str, tuple[str, str]]:
    return {
        label: place
        for label, place in _tables(session).items()
        if not session.protection.refusal(*place)
        and (action.allowed_tables is None or names_table(action.allowed_tables, *place))
    }


def _columns(session: Session, schema: str, name: str) -> dict[str, Any]:
    reflected = sa.inspect(session.connection).get_columns(name, schema)
    escaped = "``" if session.config.dialect == "mysql" else "`"  # reflection leaves that one doubled
    return {column["name"].replace(escaped, "`"): column["type"] for column in reflected}


def list_tables(session: Session, action: DatabaseAction, params: dict[str, Any]) -> dict[str, Any]:
    matching = [
        pair
        for pair in _offered(session, action).items()
        if params.get("search", "").casefold() in pair[0].casefold()
    ]
    tables, limit = [], max(session.config.row_limit, 100)
    for label, place in matching[:limit]:
        masked = session.protection.secret_in(*place)
        columns = [
            {"name": name, "type": type(kind).__name__.lower()}
            | ({"masked": True} if name.casefold() in masked else {})
            for name, kind in _columns(session, *place).items()
        ]
        tables.append({"name": label, "columns": columns})
    return {"tables": tables, "truncated": len(matching) > limit}


def survey(session: Session) -> dict[str, Any]:
    """Each table that `allowed_tables` could name, with its key, and its columns with their JSON types."""
    inspector, protection, tables = sa.inspect(session.connection), session.protection, []
    places = {label: place for label, place in _tables(session).items() if not protection.is_denied(*place)}
    views = [label for label, place in places.items() if protection.is_view(*place)]
    for label, (schema, name) in list(places.items())[:_MOST_SURVEYED]:
        masked = protection.masked_in(schema, name)
        columns = [
            {
                "name": column["name"],
                "type": next(
                    (kind for base, kind in _JSON_TYPES if isinstance(column["type"], base)), "string"
                ),
                "is_set_by_database": bool(
                    column.get("computed") or column.get("identity") or column.get("autoincrement") is True
                ),
                "required": not column["nullable"] and column.get("default") is None,
                "has_default": column.get("default") is not None,
            }
            for column in inspector.get_columns(name, schema)
            if column["name"].casefold() not in masked
        ]
        key = inspector.get_pk_constraint(name, schema)["constrained_columns"]
        tables.append(
            {
                "label": label,
                "schema": schema,
                "name": name,
                "key": key,
                "columns": columns,
                "is_view": label in views,
            }
        )
    return {"tables": tables, "all": list(places), "views": views}


def _find_table(session: Session, action: DatabaseAction, typed: str) -> tuple[str, str]:
    known = _offered(session, action)
    spellings = {place: (place[1], ".".join(place)) for place in known.values()}
    found = [place for place, names in spellings.items() if typed in names] or [
        place for place, names in spellings.items() if typed.casefold() in map(str.casefold, names)
    ]
    if len(found) > 1:
        raise invalid("table", f"That name is ambiguous. Use one of: {', '.join(map('.'.join, found))}.")
    if not found:
        # The same words whether it is denied or absent.
        raise out_of_bounds(f"There is no such table within this probe's bounds.{did_you_mean(typed, known)}")
    return found[0]


class _Query:
    def __init__(
        self,
        session: Session,
        place: tuple[str, str],
        filters: list[str],
        caller: dict[str, Any],
        kept: list[str] | None,
    ) -> None:
        schema, name = place
        self._session = session
        self._types = _columns(session, schema, name)
        self._masked = session.protection.masked_in(schema, name)
        self._secret = session.protection.secret_in(schema, name) | {
            column.casefold()
            for column, kind in self._types.items()
            # The gateway also masks fields inside a JSON value.
            if (kept is not None and column.casefold() not in kept)
            or (session.protection.hidden and isinstance(kind, sa.JSON))
        }
        reference = exp.to_identifier(name, quoted=True).sql(session.config.dialect)
        self._filters = [
            self._row_filter(filter_condition([sql], reference, session.config.dialect), caller)
            for sql in filters
        ]
        # Untyped columns, so that values pass to and from the driver unconverted.
        columns: list[Any] = [sa.column(sa.quoted_name(column, True)) for column in self._types]
        self.table = sa.table(sa.quoted_name(name, True), *columns, schema=sa.quoted_name(schema, True))
        self._key = sa.inspect(session.connection).get_pk_constraint(name, schema)["constrained_columns"]

    def _row_filter(self, sql: str, caller: dict[str, Any]) -> Any:
        pieces = split_at_placeholders(f"{sql}\n", self._session.config.dialect)
        parts: list[Any] = [
            sa.bindparam(None, caller[piece], sa.types.NullType()) if place % 2 else sa.literal_column(piece)
            for place, piece in enumerate(pieces)
        ]
        return Grouping(ClauseList(*parts, operator=None, group_contents=False))  # type: ignore[arg-type]

    def column(self, typed: str, parameter: str) -> Any:
        found = (
            [typed] if typed in self._types else [n for n in self._types if n.casefold() == typed.casefold()]
        )
        if len(found) != 1:
            raise invalid(
                parameter, f"{parameter}: there is no such column.{did_you_mean(typed, self._types)}"
            )
        if parameter != "columns" and found[0].casefold() in self._secret:
            raise out_of_bounds(f"{found[0]} is masked, so it cannot be used in `{parameter}`.")
        return self.table.c[found[0]]

    def _bound(self, column: Any, value: Any) -> Any:
        kind = self._types[column.name]
        if not isinstance(value, str | bool) and not isinstance(
            kind, sa.Integer | sa.Numeric | sa.Float | sa.types.NullType
        ):
            value = str(value)  # or MySQL would compare a text column as numbers
        return sa.type_coerce(self._session.value(value), sa.types.NullType())

    def condition(self, name: str, operator: str, value: Any) -> Any:
        column = self.column(name, "where")
        if operator in ("is_null", "not_null") or value is None:
            return column.is_(None) if operator in ("is_null", "=") else column.is_not(None)
        if operator in ("in", "not_in"):
            among = column.in_([self._bound(column, item) for item in value])
            return among if operator == "in" else ~among
        if operator in _COMPARISONS:
            return _COMPARISONS[operator](column, self._bound(column, value))
        text = sa.cast(column, sa.Text)
        if operator == "like":
            return text.like(str(value))
        return (text.icontains if operator == "contains" else text.istartswith)(str(value), autoescape=True)

    def build(self, asked: Select) -> sa.Select[Any]:
        groups = [self.column(name, "group_by") for name in asked.group_by]
        totals = {
            total.label: getattr(sa.func, total.function)(
                *([self.column(total.column, "aggregates")] if total.column not in (None, "*") else [])
            ).label(f"total_{place}")
            for place, total in enumerate(asked.aggregates)
        }
        chosen = [self.column(name, "columns") for name in asked.columns]
        if groups or totals:
            if {column.name for column in chosen} - {column.name for column in groups}:
                raise invalid(
                    "columns", "With `aggregates` or `group_by`, each of `columns` must be in `group_by`."
                )
            chosen = [*groups, *totals.values()]
        order = []
        for key in asked.order_by:
            term = totals[key.column] if key.column in totals else self.column(key.column, "order_by")
            if (groups or totals) and not any(term is item for item in chosen):
                raise invalid("order_by", f"Sort by a grouped column or by one of: {', '.join(totals)}.")
            order.append(term.desc() if key.direction == "desc" else term.asc())
        self.labels = [column.name for column in groups] + list(totals) if groups or totals else None
        stable = (
            groups
            if self.labels
            else [self.table.c[n] for n in self._key if n.casefold() not in self._masked]
        )
        conditions = [self.condition(test.column, test.op, test.value) for test in asked.where]
        query = (
            sa.select(*(chosen or self.table.c)).select_from(self.table).where(*self._filters, *conditions)
        )
        return query.group_by(*groups).order_by(*order, *stable)


def select(
    session: Session, action: DatabaseAction, request: Request, caller: dict[str, Any]
) -> dict[str, Any]:
    asked, protection = Select.read(request.params), session.protection
    place = _find_table(session, action, asked.table)
    if request.as_fact and action.row_filters is None and protection.filters_on(*place):
        raise out_of_bounds(undeclared_filters(place[1]))
    filters = [] if action.row_filters is False else protection.filters_on(*place)
    query = _Query(session, place, filters, caller, None if request.as_fact else request.kept_fields)
    limit = min(asked.limit or session.config.row_limit, session.config.row_limit)
    statement = query.build(asked).limit(limit + 1).offset(asked.offset or None)
    result = session.connection.execute(statement, execution_options={"stream_results": True})
    return session.rows(
        result,
        limit=limit,
        masked=set() if query.labels else protection.masked_in(*place),
        names=query.labels,
    )
