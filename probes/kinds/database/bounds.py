"""Holding a statement to its probe's permissions, tables and masks."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from sqlglot import exp

from probes.kinds.base import out_of_bounds
from probes.kinds.database import rewriting
from probes.kinds.database.config import DatabaseAction
from probes.kinds.database.protection import Protection
from probes.kinds.database.statements import Statement, name_of
from probes.schema import SchemaError

Masks = Callable[[str | None, str], set[str]]  # the masked columns of a schema's table


def _refusal(message: str) -> SchemaError:
    return SchemaError(message, "sql")


@contextmanager
def refusing() -> Iterator[None]:
    try:
        yield
    except SchemaError as error:
        raise out_of_bounds(f"This action is outside its probe's bounds: {error.message}.") from None


def masked_in_result(statement: Statement, protection: Protection) -> set[str]:
    """The names in the result that come from a masked column."""
    found = set[str]()
    for node in (statement.tree.args.get("returning") or statement.tree).expressions:
        if node.is_star:
            found |= _masked_for(node, protection.masked_in)
        elif isinstance(node, exp.Column):
            found |= _masked_for(node, protection.masked_in) & {node.name.casefold()}
    return found


def bounded(action: DatabaseAction, statement: Statement, protection: Protection) -> Statement:
    """The statement under its row filters. Raises SchemaError."""
    check_bounds(statement, protection)
    return statement if action.row_filters is False else rewriting.with_row_filters(statement, protection)


def undeclared_filters(action: DatabaseAction, statement: Statement, protection: Protection) -> str:
    """The filtered tables that an action reaches without saying `row_filters`."""
    tables = statement.tables if action.row_filters is None else []
    return ", ".join(sorted({name for schema, name in tables if protection.filters_on(schema, name)}))


def check_bounds(statement: Statement, protection: Protection) -> None:
    """Raises SchemaError. Run on every call too, since the probe or its database may have changed."""
    tree, needed, config = statement.tree, {statement.verb}, protection.config
    if (conflict := tree.args.get("conflict")) and conflict.expressions:
        needed.add("update")
    if str(tree.args.get("alternative")).upper() == "REPLACE":
        needed.add("delete")
    if statement.verb != "select" and tree.find(exp.Select):
        needed.add("select")
    for verb in sorted(needed - set(config.permissions)):
        raise _refusal(f"it needs `{verb}` in the probe's `permissions`")

    for schema, table in statement.tables:
        if reason := protection.refusal(schema, table):
            raise _refusal(reason)
        # PostgreSQL finds a bare name by the search path, which is set to the allowed schemas.
        actual = schema or {"postgres": None, "mysql": config.database, "sqlite": "main"}[config.dialect]
        if config.allowed_schemas is not None and actual and actual not in config.allowed_schemas:
            raise _refusal(f"the schema {actual} is outside `allowed_schemas`")
    if masked := {name for table in statement.tables for name in protection.secret_in(*table)}:
        _check_masked_columns(tree, masked, protection.secret_in)


def _masked_for(node: Any, masks: Masks) -> set[str]:
    """The masked columns of every table that this column or star could belong to."""
    tree, qualifier = node.root(), getattr(node, "table", "").casefold()
    tables = [table for table in tree.find_all(exp.Table) if table.name]
    named = [table for table in tables if table.alias_or_name.casefold() == qualifier]
    # A bare name may mean a table of its own query or of one around it. `old` and `excluded` count as bare.
    around, query = [tree], node
    while query := query.find_ancestor(exp.Select):
        around.append(query)
    visible = [t for t in tables if any((t.find_ancestor(exp.Select) or tree) is query for query in around)]
    sources = named if any(table is other for table in named for other in visible) else visible
    return {name for table in sources for name in masks(*name_of(table))}


def _check_masked_columns(tree: Any, masked: set[str], masks: Masks) -> None:
    """A masked column may be returned under its own name, or written. Any other use could reveal it."""

    def is_returned(node: Any) -> bool:
        holder = node.parent
        top = (holder is tree and isinstance(tree, exp.Select)) or isinstance(holder, exp.Returning)
        return top and node.arg_key == "expressions" and not tree.args.get("distinct")

    def is_assigned(node: Any) -> bool:
        holder = node.parent
        in_set = holder.arg_key == "expressions" and isinstance(holder.parent, exp.Update | exp.OnConflict)
        return isinstance(holder, exp.EQ) and node.arg_key == "this" and in_set

    rows = {name.casefold() for table in tree.find_all(exp.Table) for name in (table.name, table.alias)}
    for column in tree.find_all(exp.Column):
        name = column.name.casefold()
        if name in _masked_for(column, masks) and not is_returned(column) and not is_assigned(column):
            advice = "" if column.table else ". If another table's is meant, qualify it"
            raise _refusal(f"{column.name} is masked, so it can only be returned under its own name{advice}")
        if name in rows and not column.table:
            raise _refusal(f"{column.name} may mean a whole row, with its masked columns. Qualify it")
    for star in tree.find_all(exp.Star):
        node = star.parent if isinstance(star.parent, exp.Column) else star
        if _masked_for(node, masks) and not is_returned(node) and not isinstance(star.parent, exp.Count):
            raise _refusal("* would pass masked columns on. Name the columns")
    for join in tree.find_all(exp.Join):
        if join.method == "NATURAL" or masked & {
            name.name.casefold() for name in join.args.get("using") or ()
        }:
            raise _refusal("this join could compare masked columns")
    if any(
        table.args.get("alias") and table.args["alias"].columns
        for table in tree.find_all(exp.Table)
        if table.name
    ):
        raise _refusal("renaming a table's columns could reveal masked ones")
    keys = [
        key.this if isinstance(key, exp.Ordered) else key
        for part in ("order", "group")
        for key in getattr(tree.args.get(part), "expressions", ())
    ]
    hidden = any(node.is_star or node.name.casefold() in masked for node in tree.expressions)
    if hidden and any(key.is_int for key in keys):
        raise _refusal("a column's position could mean a masked one. Name the column")
