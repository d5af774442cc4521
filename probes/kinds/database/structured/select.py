"""`ID_select`. An inner query joins, filters and totals; outer ones apply `having`, `top` and the order."""

from dataclasses import replace
from typing import Any

import sqlalchemy as sa

from probes.kinds.base import invalid
from probes.kinds.database.structured import arithmetic, periods
from probes.kinds.database.structured.asked import Aggregate, Select, Shown, columns_in
from probes.kinds.database.structured.conditions import Conditions
from probes.kinds.database.structured.scope import Column, Scope, refuse_secret
from probes.kinds.database.structured.sources import Source, Tables
from probes.kinds.database.structured.terms import Term
from probes.kinds.values import distinct_names
from probes.schema import did_you_mean

Sort = tuple[int, str]  # the place of a term, and the direction


class _Query:
    def __init__(self, tables: Tables, asked: Select) -> None:
        self._tables, self._asked = tables, asked
        self._scope = scope = Scope(tables.find(asked.table, "table"), asked.joins)
        self.is_grouped = bool(asked.group_by or asked.aggregates)
        entries = asked.group_by if self.is_grouped else asked.columns
        parameter = "group_by" if self.is_grouped else "columns"
        # What each of the first terms was made from.
        self._origins = [(scope.find(one.column, parameter), one.by) for one in entries]
        self._terms = [self._shown(one, parameter) for one in entries]
        if self.is_grouped:
            self._name_groups_by_columns()
            self._terms += [replace(self._total(one), name=one.label) for one in asked.aggregates]
        elif not entries:
            self._origins = [((source, name), None) for source in scope.sources for name in source.columns]
            self._terms = [scope.term_of(column) for column, _ in self._origins]
        self.shown = list(self._terms)  # later ones serve only to sort

    def _shown(self, entry: Shown, parameter: str) -> Term:
        column = self._scope.find(entry.column, parameter)
        if self.is_grouped or entry.by or entry.name not in (None, column[1]):
            refuse_secret(column, parameter if self.is_grouped else "as" if entry.name else "by")
        term = self._scope.term_of(column)
        term = periods.period_of(self._tables, term, entry.by, parameter) if entry.by else term
        return replace(term, name=entry.name or term.name)

    def _name_groups_by_columns(self) -> None:
        for entry in self._asked.columns:
            if entry.column in (
                *(term.name for term in self._terms),
                *(one.label for one in self._asked.aggregates),
            ):
                continue
            if (origin := (self._scope.find(entry.column, "columns"), entry.by)) not in self._origins:
                raise invalid(
                    "columns", "With `aggregates` or `group_by`, each of `columns` must be in `group_by`."
                )
            place = self._origins.index(origin)
            self._terms[place] = replace(self._terms[place], name=entry.name or self._terms[place].name)

    def _total(self, asked: Aggregate) -> Term:
        scope, dialect = self._scope, self._tables.dialect
        if asked.formula is None:
            term = Term(sa.literal_column("1"), "integer")
        else:
            term = arithmetic.formula(asked.formula, lambda name: scope.term(name, "aggregates"), dialect)
        if asked.function in ("count", "sum", "avg"):
            self._refuse_multiplied(asked)
        if asked.where:
            term = replace(
                term, sql=sa.case((sa.and_(*Conditions(scope, "aggregates")(asked.where)), term.sql))
            )
        return arithmetic.total(asked.function, term, dialect)

    def _fixed_columns(self) -> list[Column]:
        """Those with one value in each group. NULL does not count, since a unique column may hold it twice."""
        grouped = [column for column, by in self._origins if not by]
        tests = [
            test for test in self._asked.where if test.column and test.op == "=" and test.value is not None
        ]
        tested = [self._scope.find(test.column or "", "where") for test in tests]
        return [
            *(one for one in grouped if not one[0].columns[one[1]]["nullable"] or one[1] in one[0].key),
            *tested,
        ]

    def _refuse_multiplied(self, asked: Aggregate) -> None:
        """A formula may use a repeated table, as a line's quantity times its product's price does."""
        scope = self._scope
        used = [scope.find(name, "aggregates")[0] for name in columns_in(asked.formula)] or scope.sources[:1]
        repeaters = [scope.repeater_of(source, self._fixed_columns()) for source in used]
        if all(repeaters) and repeaters[0]:
            raise invalid("aggregates", _how_to_ask(asked, used[0], repeaters[0]))

    def _place_of(self, typed: str, parameter: str) -> int:
        """Of an output by its name or its column. Without groups, any other column is added."""
        names = distinct_names([term.name for term in self.shown])
        places = [place for place, name in enumerate(names) if name == typed] or [
            place for place, name in enumerate(names) if name.casefold() == typed.casefold()
        ]
        if places:
            if places[0] < len(self._origins):
                refuse_secret(self._origins[places[0]][0], parameter)
            return places[0]
        if not self.is_grouped:
            self._terms.append(self._scope.term(typed, parameter))
            return len(self._terms) - 1
        if "." in typed or any(source.column_named(typed) for source in self._scope.sources):
            refuse_secret(column := self._scope.find(typed, parameter), parameter)
            for place, (grouped, _) in enumerate(self._origins):
                if grouped == column:
                    return place
        raise invalid(parameter, f"{parameter}: use one of {', '.join(names)}.{did_you_mean(typed, names)}")

    def _tie_breakers(self) -> list[Sort]:
        """So that pages do not overlap."""
        if self.is_grouped:
            return [(place, "asc") for place in range(len(self._origins))]
        start = len(self._terms)
        keys = [(one, name) for one in self._scope.sources for name in one.key if not one.is_secret(name)]
        self._terms += map(self._scope.term_of, keys)
        return [(place, "asc") for place in range(start, len(self._terms))]

    def _ordered(self, rows: Any, sorts: list[Sort]) -> list[Any]:
        """NULLs come last, in both directions."""
        order = []
        for place, direction in sorts:
            column = rows.c[f"c{place}"]
            key = column.desc() if direction == "desc" else column.asc()
            if not self._terms[place].may_be_null:
                order.append(key)
            else:
                order += [column.is_(None), key] if self._tables.dialect == "mysql" else [key.nulls_last()]
        return order

    def build(self) -> sa.Select[Any]:
        asked, scope = self._asked, self._scope
        sorts: list[Sort] = [
            (self._place_of(key.column, "order_by"), key.direction) for key in asked.order_by
        ]
        per = [self._place_of(name, "top") for name in asked.top.per] if asked.top else []
        sorts += self._tie_breakers()
        labels = [term.sql.label(f"c{place}") for place, term in enumerate(self._terms)]
        inner = (
            sa.select(*labels).select_from(scope.from_clause).where(*Conditions(scope, "where")(asked.where))
        )
        positions: list[Any] = [sa.literal_column(str(place + 1)) for place in range(len(asked.group_by))]
        rows = inner.group_by(*positions).subquery("reach_rows")

        def output(name: str) -> Term:
            place = self._place_of(name, "having")
            return replace(self._terms[place], sql=rows.c[f"c{place}"])

        tests = Conditions(scope, "having", output)(asked.having)
        if asked.top:
            rank = sa.func.row_number().over(
                partition_by=[rows.c[f"c{place}"] for place in per], order_by=self._ordered(rows, sorts)
            )
            rows = sa.select(rows, rank.label("place")).where(*tests).subquery("reach_ranked")
            tests, sorts = [rows.c.place <= asked.top.n], [*((place, "asc") for place in per), *sorts]
        shown = [rows.c[f"c{place}"] for place in range(len(self.shown))]
        return sa.select(*shown).where(*tests).order_by(*self._ordered(rows, sorts))


def _how_to_ask(asked: Aggregate, source: Source, repeater: Source) -> str:
    def key_of(table: Source) -> str:
        return f"{table.name}.{next(iter(table.key or table.columns))}"

    cause = f"aggregates: {asked.label} would be multiplied, because one row of {source.name} "
    cause += f"can be joined to several of {repeater.name}. "
    if asked.function == "count":
        return cause + (
            f"To count {repeater.name}, count the column {key_of(repeater)}. "
            f"To count {source.name}, use count_distinct of {key_of(source)}."
        )
    return cause + (
        f"If {repeater.name} only selects rows, leave it out of `joins` and use `some` in `where`. "
        f"Otherwise total a column of {repeater.name}, or also group by its key, or ask in two calls."
    )


def select(tables: Tables) -> dict[str, Any]:
    session, asked = tables.session, Select.read(tables.request.params)
    if tables.dialect == "sqlite":
        for module in (arithmetic, periods):
            module.teach_sqlite(session.connection.connection.driver_connection)
    query, limit = (
        _Query(tables, asked),
        min(asked.limit or session.config.row_limit, session.config.row_limit),
    )
    statement = query.build().limit(limit + 1).offset(asked.offset or None)
    # Fetching in batches bounds memory, but keeps PostgreSQL from working in parallel, which totals gain from.
    result = session.connection.execute(statement, execution_options={"stream_results": not query.is_grouped})
    names = distinct_names([term.name for term in query.shown])
    # The gateway masks by name, so it would miss a second column of that name, which is renamed here.
    masked = {
        name.casefold()
        for name, term in zip(names, query.shown, strict=True)
        if term.source
        and (
            term.name.casefold() in term.source.masked
            or (name != term.name and term.source.is_secret(term.name))
        )
    }
    found = session.rows(result, limit=limit, masked=masked, names=names)
    for name in (name for name, term in zip(names, query.shown, strict=True) if term.is_quotient):
        for row in found["rows"]:
            row[name] = arithmetic.rounded(row[name])
    return found
