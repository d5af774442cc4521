"""An administrator's SQL: parsed, held to the probe's bounds, and given bound parameters."""

import logging
import re
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import Any

import sqlglot
from sqlglot import exp
from sqlglot.tokens import Token, TokenType

from agent_reach import binary, exact_json
from probes.kinds.base import invalid
from probes.kinds.database.config import DatabaseConfig, Dialect
from probes.kinds.values import bytes_of
from probes.schema import SchemaError

logging.getLogger("sqlglot").setLevel(logging.ERROR)

CALLER_PARAMETERS = ("reach_user", "reach_department")
_VERBS: dict[type, str] = {exp.Insert: "insert", exp.Update: "update", exp.Delete: "delete"}
_CONDITION_OPENERS = ("WHERE", "AND", "OR", "NOT", "WHEN", "HAVING", "L_PAREN")
# These read tables or files by name, past our checks, or have effects that a read-only transaction allows.
_ESCAPES = re.compile(
    r"pg_(read|ls|stat_file|terminate|cancel|notify|advisory|try_advisory|reload|logical)\w*|lo_\w+|dblink\w*"
    r"|(query|table|schema|database|cursor)_to_xml\w*|set_config|ts_stat|load_file|load_extension|get_lock|pragma_\w+"
)


def _refusal(message: str) -> SchemaError:
    return SchemaError(message, "sql")


@dataclass(frozen=True)
class Statement:
    sql: str
    dialect: Dialect
    tree: Any

    @property
    def verb(self) -> str:
        return _VERBS.get(type(self.tree), "select")

    @property
    def names(self) -> set[str]:
        return {node.name for node in self.tree.find_all(exp.Placeholder)}

    @cached_property
    def tables(self) -> list[tuple[str | None, str]]:
        return [(table.db or None, table.name) for table in self.tree.find_all(exp.Table) if table.name]

    def masked(self, config: DatabaseConfig) -> set[str]:
        """The names in the result that come from a masked column."""
        returning = self.tree.args.get("returning")
        found = set[str]()
        for node in (returning or self.tree).expressions:
            if node.is_star:
                found |= _masked_for(node, config)
            elif isinstance(node, exp.Column):
                found |= _masked_for(node, config) & {node.name.casefold()}
        return found

    @property
    def written_table(self) -> Any:
        named = self.tree.this
        return named.this if isinstance(named, exp.Schema) else named

    @property
    def assigned_columns(self) -> list[str]:
        pairs = self.tree.expressions if self.verb == "update" else ()
        return [column.name for pair in pairs for column in pair.this.find_all(exp.Column)]

    @property
    def only_inserts(self) -> bool:
        """As opposed to an upsert, which also overwrites."""
        conflict = self.tree.args.get("conflict")
        replaces = str(self.tree.args.get("alternative")).upper() == "REPLACE"
        return self.verb == "insert" and not (replaces or (conflict and conflict.expressions))

    def returning(self, columns: str) -> str:
        """Its text, with these columns last in its RETURNING."""
        tokens = sqlglot.tokenize(self.sql, dialect=self.dialect)
        last = next(token for token in reversed(tokens) if token.token_type != TokenType.SEMICOLON)
        return (
            f"{self.sql[: last.end + 1]}\n{',' if self.tree.args.get('returning') else 'RETURNING'} {columns}"
        )

    @property
    def changes_one_table(self) -> bool:
        parts = {name for name, value in self.tree.args.items() if value}
        plain = parts <= {"this", "expressions", "where", "returning"}
        table = self.tree.this
        return (
            self.verb in ("update", "delete")
            and plain
            and isinstance(table, exp.Table)
            and not table.args.get("joins")
        )

    @cached_property
    def clauses(self) -> dict[str, list[str]]:
        """Of such a write: the text after UPDATE or FROM, SET and WHERE, split at top-level commas."""
        found: dict[str, list[list[Token]]] = {}
        depth, pieces = 0, list[list[Token]]([[]])
        for token in sqlglot.tokenize(self.sql, dialect=self.dialect):
            kind = token.token_type.name
            depth += (kind in ("L_PAREN", "L_BRACKET")) - (kind in ("R_PAREN", "R_BRACKET"))
            opens = {"UPDATE": "table", "FROM": "table", "SET": "set", "WHERE": "where"}.get(kind, kind)
            if (
                not depth
                and opens in ("table", "set", "where", "RETURNING", "SEMICOLON")
                and opens not in found
            ):
                pieces = found[opens] = [[]]
            elif not depth and kind == "COMMA":
                pieces.append([])
            else:
                pieces[-1].append(token)
        return {
            name: [self.sql[piece[0].start : piece[-1].end + 1] for piece in pieces if piece]
            for name, pieces in found.items()
        }


@lru_cache(maxsize=1024)
def parse(sql: str, dialect: Dialect) -> Statement:
    try:
        trees = [
            tree
            for tree in sqlglot.parse(sql, dialect=dialect)
            if tree and not isinstance(tree, exp.Semicolon)
        ]
    except (sqlglot.errors.SqlglotError, RecursionError) as error:
        raise _refusal(f"this SQL cannot be read: {str(error).splitlines()[0]}") from None
    if len(trees) != 1:
        raise _refusal("give exactly one statement")
    [tree] = trees
    if not isinstance(tree, (exp.Select, exp.SetOperation, *_VERBS)):
        raise _refusal("only SELECT, INSERT, UPDATE and DELETE are allowed")
    if any(node is not tree for node in tree.find_all(exp.Merge, exp.Into, exp.Command, *_VERBS)):
        raise _refusal("a statement cannot hold another that changes data")
    if tree.find(exp.Lock) or tree.find(exp.Parameter) or (dialect == "mysql" and re.search(r"/\*M?!", sql)):
        raise _refusal("locks, variables and executable comments are not allowed. Write parameters as :name")
    # SQLite reads `IN name` as a table, which no check would see.
    if any(test.args.get("field") for test in tree.find_all(exp.In)):
        raise _refusal("put what follows IN in parentheses, as in IN (:ids) or IN (SELECT ...)")
    for function in tree.find_all(exp.Anonymous):
        if _ESCAPES.fullmatch(function.name.lower()):
            raise _refusal(f"{function.name}() reaches past the probe's bounds")
    statement = Statement(sql, dialect, tree)
    if statement.names != {name for name, *_ in _placeholders(sql, dialect)}:
        raise _refusal("write each parameter as :name")
    return statement


def check_bounds(statement: Statement, config: DatabaseConfig) -> None:
    """Raises ShapeError. Run on every call too, since the probe may have been narrowed since."""
    tree, needed = statement.tree, {statement.verb}
    if (conflict := tree.args.get("conflict")) and conflict.expressions:
        needed.add("update")
    if str(tree.args.get("alternative")).upper() == "REPLACE":
        needed.add("delete")
    if statement.verb != "select" and tree.find(exp.Select):
        needed.add("select")
    for verb in sorted(needed - set(config.permissions)):
        raise _refusal(f"it needs `{verb}` in the probe's `permissions`")

    local = {cte.alias for cte in tree.find_all(exp.CTE)}
    for schema, table in statement.tables:
        if config.denies(schema, table):
            raise _refusal(f"the table {table} is denied")
        # PostgreSQL finds a bare name by the search path, which is set to the allowed schemas.
        bare_is_safe = config.dialect == "postgres" or (config.dialect == "sqlite" and table in local)
        actual = schema or (
            None if bare_is_safe else config.database if config.dialect == "mysql" else "main"
        )
        if config.allowed_schemas is not None and actual and actual not in config.allowed_schemas:
            raise _refusal(f"the schema {actual} is outside `allowed_schemas`")
    if masked := {name for table in statement.tables for name in config.masked_in(*table)}:
        _check_masked_columns(tree, masked, config)


def _masked_for(node: Any, config: DatabaseConfig) -> set[str]:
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
    return {name for table in sources for name in config.masked_in(table.db or None, table.name)}


def _check_masked_columns(tree: Any, masked: set[str], config: DatabaseConfig) -> None:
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
        if name in _masked_for(column, config) and not is_returned(column) and not is_assigned(column):
            advice = "" if column.table else ". If another table's is meant, qualify it"
            raise _refusal(f"{column.name} is masked, so it can only be returned under its own name{advice}")
        if name in rows and not column.table:
            raise _refusal(f"{column.name} may mean a whole row, with its masked columns. Qualify it")
    for star in tree.find_all(exp.Star):
        node = star.parent if isinstance(star.parent, exp.Column) else star
        if _masked_for(node, config) and not is_returned(node) and not isinstance(star.parent, exp.Count):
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


def validate_row_filter(condition: str, dialect: Dialect) -> None:
    """Raises ShapeError. It must stand alone, or a stray parenthesis could lift the other conditions."""
    try:
        [alone] = sqlglot.parse(condition, dialect=dialect)
    except (sqlglot.errors.SqlglotError, ValueError):
        alone = None
    if not isinstance(alone, exp.Condition | exp.Paren | exp.Not):
        raise _refusal("expected one SQL condition, such as owner = :reach_user")
    for name in parse(f"SELECT 1 WHERE ({condition}\n)", dialect).names - set(CALLER_PARAMETERS):
        raise _refusal(f":{name} is not known here. A filter can use :reach_user and :reach_department")


def split_at_placeholders(sql: str, dialect: Dialect) -> list[str]:
    """Text, name, text, and so on."""
    pieces, position = [], 0
    for name, start, end, _ in _placeholders(sql, dialect):
        pieces += [sql[position:start], name]
        position = end
    return [*pieces, sql[position:]]


@lru_cache(maxsize=1024)
def _placeholders(sql: str, dialect: Dialect) -> list[tuple[str, int, int, str]]:
    """Name, start, end, and the keyword that governs it. By token, so a colon inside a string is left alone."""
    tokens, found = sqlglot.tokenize(sql, dialect=dialect), []
    for place, (colon, word) in enumerate(pairwise(tokens)):
        name = sql[word.start : word.end + 1]
        if colon.token_type == TokenType.COLON and word.start == colon.end + 1 and name.isidentifier():
            before = [token.token_type.name for token in tokens[max(place - 2, 0) : place]]
            after = [token.token_type.name for token in tokens[place + 2 : place + 3]]
            role = "IN" if (before, after) == (["IN", "L_PAREN"], ["R_PAREN"]) else ""
            if (
                re.match(r"\s+IS\s+(NOT\s+)?NULL\b", sql[word.end + 1 :], re.I)
                and before[-1] in _CONDITION_OPENERS
            ):
                role = "IS"
            found.append((name, colon.start, word.end + 1, role))
    return found


def bind(sql: str, dialect: Dialect, values: dict[str, Any]) -> tuple[str, list[Any]]:
    """The driver's form of a statement. No value ever enters its text."""
    mark, percent = ("?", "%") if dialect == "sqlite" else ("%s", "%%")
    text, bound, position = "", list[Any](), 0
    for name, start, end, role in _placeholders(sql, dialect):
        value, items = values.get(name), list[Any]()
        if role == "IS":  # only whether it is given; PostgreSQL could not infer a type here
            items, marks = (
                [None if value is None else True],
                "CAST(%s AS boolean)" if dialect == "postgres" else mark,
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
