"""A statement as it runs for one call: under its row filters, and without touching columns that were left out.

Its text is edited in place, because SQL that is generated from a syntax tree can differ from what its author wrote.
"""

from collections.abc import Collection
from typing import Any

from sqlglot import exp

from probes.kinds.base import invalid
from probes.kinds.database.protection import Protection
from probes.kinds.database.statements import Dialect, Statement, name_of, parse
from probes.schema import SchemaError

Edit = tuple[int, int, str]  # start, end, and the text to put there
_BEFORE_FILTER = "SELECT 1 WHERE ("


def _edited(sql: str, edits: list[Edit]) -> str:
    for start, end, text in sorted(edits, reverse=True):
        sql = sql[:start] + text + sql[end:]
    return sql


def _span(first: Any, last: Any) -> tuple[int, int]:
    """Of two identifiers."""
    return first.meta["start"], last.meta["end"] + 1


def _reference(statement: Statement, table: Any) -> str:
    """What the statement calls this table."""
    alias = table.args.get("alias")
    name = alias.this if alias else table.this
    return statement.sql[slice(*_span(name, name))]


def _cannot_filter(table: str, reason: str) -> SchemaError:
    return SchemaError(
        f"the row filter of {table} cannot be applied, because {reason}. "
        "Rewrite the statement, or add `row_filters: false` to let it reach every row",
        "sql",
    )


def undeclared_filters(table: str) -> str:
    return (
        f"It serves as a fact, and {table} has a row filter, under which a sum could pass a cap. "
        "Add `row_filters: true` for the user's own rows, or `row_filters: false` for all rows."
    )


def filter_condition(filters: list[str], reference: str, dialect: Dialect, *, qualify: bool = False) -> str:
    """For a table that the query calls `reference`. A filter may call it by its own name, or by its parent's."""
    conditions = []
    for text in filters:
        sql = f"{_BEFORE_FILTER}{text}\n)"
        tree, edits = parse(sql, dialect).tree, list[Edit]()
        own = {node.alias_or_name.casefold() for node in tree.find_all(exp.Table, exp.Subquery)}
        for column in tree.find_all(exp.Column):
            outermost = column.find_ancestor(exp.Select) is tree
            if column.table and (outermost or column.table.casefold() not in own):
                if not outermost and reference.strip('"`').casefold() in own:
                    raise _cannot_filter(reference, "the filter uses that name for another table")
                edits.append((*_span(column.parts[0], column.args["table"]), reference))
            elif qualify and outermost:
                start, _ = _span(column.this, column.this)
                edits.append((start, start, f"{reference}."))
        conditions.append("(" + _edited(sql, edits).removeprefix(_BEFORE_FILTER))
    return " AND ".join(conditions)


def written_filter(statement: Statement, protection: Protection) -> str:
    """The condition on the table that a write changes, if it has one."""
    table = statement.written_table
    filters = protection.filters_on(*name_of(table))
    if statement.verb == "insert":
        return filter_condition(
            filters, statement.sql[slice(*_span(table.this, table.this))], statement.dialect
        )
    has_other_tables = any(statement.tree.args.get(part) for part in ("from_", "using"))
    return filter_condition(
        filters, _reference(statement, table), statement.dialect, qualify=has_other_tables
    )


def with_row_filters(statement: Statement, protection: Protection) -> Statement:
    """Raises SchemaError. The rows that an INSERT adds are checked as it runs."""
    edits = list[Edit]()
    for table in statement.table_nodes:
        if not (filters := protection.filters_on(*name_of(table))):
            continue
        if statement.joins_what_it_writes and not table.find_ancestor(exp.Select):
            raise _cannot_filter(table.name, "the statement may change several tables")
        if statement.dialect == "postgres" and _is_grouped(table):
            edits += _before_grouping(statement, table, filters)
        elif statement.verb == "select" or table is not statement.written_table:
            edits.append(_as_subquery(statement, table, filters))
        elif statement.verb != "insert":
            edits += _narrowed(statement, written_filter(statement, protection))
        elif not statement.only_inserts:
            raise _cannot_filter(table.name, "on a conflict it could overwrite another person's row")
    try:
        return parse(_edited(statement.sql, edits), statement.dialect)
    except SchemaError:
        raise _cannot_filter("its table", "of how the statement names that table") from None


def _as_subquery(statement: Statement, table: Any, filters: list[str]) -> Edit:
    if {part for part, value in table.args.items() if value} - {"this", "db", "catalog", "alias", "joins"}:
        raise _cannot_filter(table.name, "the table has a hint or another modifier")
    if any(column.db and column.table == table.name for column in statement.tree.find_all(exp.Column)):
        raise _cannot_filter(table.name, "a column is named with its schema")
    start, end = _span(table.parts[0], table.this)
    name = statement.sql[slice(*_span(table.this, table.this))]
    rows = f"(SELECT * FROM {statement.sql[start:end]} WHERE {filter_condition(filters, name, statement.dialect)})"
    return start, end, rows if table.alias else f"{rows} AS {name}"


def _is_grouped(table: Any) -> bool:
    """Whether it is the first table of a query with GROUP BY, and every joined row has one of its rows."""
    query = table.parent.parent
    if not (isinstance(table.parent, exp.From) and query.args.get("group")) or table.alias_column_names:
        return False
    return all(join.side in ("", "LEFT") for join in query.args.get("joins") or ())


def _before_grouping(statement: Statement, table: Any, filters: list[str]) -> list[Edit]:
    """A subquery has no primary key, by which PostgreSQL lets a grouped query return the other columns."""
    condition = filter_condition(filters, _reference(statement, table), statement.dialect, qualify=True)
    keywords = statement.keywords_after(table.this.meta["start"])
    end = keywords["GROUP_BY"].start
    if (where := keywords.get("WHERE")) and where.start < end:
        return _joined_with(where.end + 1, end, f"{condition} ")
    return [(end, end, f"WHERE {condition} ")]


def _joined_with(start: int, end: int, condition: str) -> list[Edit]:
    return [(start, start, "("), (end, end, f") AND {condition}")]


def _narrowed(statement: Statement, condition: str) -> list[Edit]:
    if where := statement.spans.get("where"):
        return _joined_with(*where[0], condition)
    end = max(end for name in ("table", "set", "from") for _, end in statement.spans.get(name, ()))
    return [(end, end, f" WHERE {condition}")]


def without_left_out(statement: Statement, given: Collection[str]) -> Statement:
    """Each column that would be set from a parameter that is not `given` is set to itself."""
    edits, absent = list[Edit](), statement.names - set(given)
    if not (absent and statement.assignments):
        return statement
    for pair, (start, end) in zip(statement.assignments, statement.spans["set"], strict=True):
        if not (missing := sorted(_needed(statement, pair.expression, absent))):
            continue
        if isinstance(pair.this, exp.Tuple):
            raise invalid(missing[0], f"{missing[0]}: give a value. It is set together with other columns.")
        column = statement.sql[start:end].partition("=")[0].strip()
        owner = "" if statement.dialect == "mysql" else f"{_reference(statement, statement.written_table)}."
        edits.append((start, end, f"{column} = {owner}{column}"))
    return parse(_edited(statement.sql, edits), statement.dialect)


def _needed(statement: Statement, value: Any, absent: set[str]) -> set[str]:
    """The absent parameters in a value, but for those that it tests for NULL or has a fallback for."""
    if isinstance(value, exp.Placeholder):
        return {value.name} & absent
    parts = statement.inserted_values(value) or list(value.iter_expressions())
    needed = [_needed(statement, part, absent) for part in parts]
    if isinstance(value, exp.Coalesce) and not all(needed):
        return set()
    tested = {test.this.name for test in value.find_all(exp.Is) if isinstance(test.this, exp.Placeholder)}
    return set[str]().union(*needed) - tested
