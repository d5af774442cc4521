"""An administrator's SQL: parsed, with its tables, clauses and parameters."""

import logging
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import Any, Literal

import sqlglot
from sqlglot import exp
from sqlglot.tokens import Token, TokenType

from probes.schema import SchemaError

logging.getLogger("sqlglot").setLevel(logging.ERROR)

Dialect = Literal["postgres", "mysql", "sqlite"]
Name = tuple[str | None, str]  # of a table, with its schema where a statement gives one
CALLER_LISTS = ("reach_groups", "reach_reports")
CALLER_PARAMETERS = ("reach_user", "reach_department", "reach_email", *CALLER_LISTS)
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
    def table_nodes(self) -> list[Any]:
        """Each mention of a table or view of the database."""
        written = None if self.verb == "select" else self.written_table
        return [
            table
            for table in self.tree.find_all(exp.Table)
            if table is written or (table.name and not self._only_looks_like_a_table(table))
        ]

    def _only_looks_like_a_table(self, table: Any) -> bool:
        """An index, an alias that MySQL's DELETE lists, its DUAL, or the result of a WITH."""
        if table.arg_key in ("indexed", "tables"):
            return True
        if table.db:
            return False
        name = stored_name(table.this, self.dialect)
        if self.dialect == "mysql" and name.lower() == "dual":
            return True
        return any(
            stored_name(cte.args["alias"].this, self.dialect) == name for cte in self._ctes_around(table)
        )

    def _ctes_around(self, node: Any) -> Iterator[Any]:
        while holder := node.parent:
            if isinstance(holder, exp.With):  # a CTE sees those before it, or all if they may be recursive
                sees_all = holder.args.get("recursive") or self.dialect == "sqlite"
                yield from holder.expressions if sees_all else holder.expressions[: node.index or 0]
            elif not isinstance(node, exp.With) and (clause := holder.args.get("with_")):
                yield from clause.expressions
            node = holder

    @property
    def tables(self) -> list[Name]:
        return [name_of(table) for table in self.table_nodes]

    @property
    def written_table(self) -> Any:
        named = self.tree.this
        return named.this if isinstance(named, exp.Schema) else named

    @property
    def assignments(self) -> list[Any]:
        """Of an UPDATE or an upsert."""
        holder = self.tree if self.verb == "update" else self.tree.args.get("conflict")
        return list(holder.expressions) if holder else []

    @property
    def assigned_columns(self) -> list[str]:
        return [column.name for pair in self.assignments for column in pair.this.find_all(exp.Column)]

    def inserted_values(self, node: Any) -> list[Any]:
        """What an upsert's `excluded.email` or `VALUES(email)` stands for. Nothing for any other node."""
        source = self.tree.expression
        if self.verb != "insert" or not isinstance(source, exp.Values):
            return []
        if isinstance(node, exp.Anonymous) and node.name.upper() == "VALUES":
            node = node.expressions[0]
        elif not (
            isinstance(node, exp.Column) and node.table.lower() in ("excluded", source.alias.lower() or None)
        ):
            return []
        columns = self.tree.this.expressions or self.tree.this.args.get("alias", exp.TableAlias()).columns
        return [
            value
            for row in source.expressions
            for column, value in zip(columns, row.expressions, strict=False)
            if column.name.casefold() == node.name.casefold()
        ]

    @property
    def joins_what_it_writes(self) -> bool:
        """MySQL's writes to several tables."""
        if self.dialect != "mysql" or self.verb not in ("update", "delete"):
            return False
        return bool(
            self.tree.this.args.get("joins") or self.tree.args.get("using") or self.tree.args.get("tables")
        )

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
    def _clause_tokens(self) -> dict[str, list[list[Token]]]:
        found: dict[str, list[list[Token]]] = {}
        clause, pieces, previous = "", list[list[Token]]([[]]), ""
        for token, depth in _with_depth(sqlglot.tokenize(self.sql, dialect=self.dialect)):
            kind = token.token_type.name
            opens = "" if depth else self._clause_opened(kind, previous, found)
            if opens:
                clause, pieces = opens, [[]]
                found[clause] = pieces
            elif not depth and kind == "COMMA" and clause == "set":
                pieces.append([])
            else:
                pieces[-1].append(token)
            previous = kind
        return found

    def _clause_opened(self, kind: str, previous: str, found: Collection[str]) -> str:
        if kind in ("RETURNING", "SEMICOLON", "ORDER_BY", "LIMIT") or (kind == "WHERE" and "where" in found):
            return "rest"
        if self.verb == "insert":  # only an upsert's assignments matter, and what ends them
            return {"UPDATE": "set", "WHERE": "rest"}.get(
                kind, "set" if (previous, kind) == ("UPDATE", "SET") else ""
            )
        if kind == "FROM" and "table" in found:
            return "from" if previous != "DISTINCT" and "where" not in found else ""
        opens = {"UPDATE": "table", "FROM": "table", "SET": "set", "WHERE": "where"}.get(kind, "")
        return "" if opens in found else opens

    @cached_property
    def spans(self) -> dict[str, list[tuple[int, int]]]:
        """Of a write: where its `table`, each assignment of its `set`, its `from` and its `where` stand in the text."""
        return {
            name: [(piece[0].start, piece[-1].end + 1) for piece in pieces if piece]
            for name, pieces in self._clause_tokens.items()
        }

    @cached_property
    def clauses(self) -> dict[str, list[str]]:
        return {name: [self.sql[start:end] for start, end in spans] for name, spans in self.spans.items()}

    def keywords_after(self, position: int) -> dict[str, Token]:
        """The first token of each type from there on, outside any parentheses that open later."""
        later = [
            token for token in sqlglot.tokenize(self.sql, dialect=self.dialect) if token.start >= position
        ]
        outer = [token for token, depth in _with_depth(later) if not depth]
        return {token.token_type.name: token for token in reversed(outer)}

    def conditions_without(self, columns: Collection[str]) -> list[str]:
        """The conditions that its WHERE joins with AND, but for those that name one of these columns."""
        [tokens] = self._clause_tokens.get("where", [[]])
        names = {name.casefold() for name in columns}
        return [
            self.sql[part[0].start : part[-1].end + 1]
            for part in _conjuncts(tokens)
            if part and names.isdisjoint(token.text.casefold() for token in part)
        ]


def _with_depth(tokens: list[Token]) -> Iterator[tuple[Token, int]]:
    depth = 0
    for token in tokens:
        kind = token.token_type.name
        depth += (kind in ("L_PAREN", "L_BRACKET")) - (kind in ("R_PAREN", "R_BRACKET"))
        yield token, depth


def _conjuncts(tokens: list[Token]) -> list[list[Token]]:
    outer = [token.token_type.name for token, depth in _with_depth(tokens) if not depth]
    if outer == ["R_PAREN"] and tokens[1].token_type.name not in ("SELECT", "WITH"):
        return _conjuncts(tokens[1:-1])
    if {"OR", "XOR", "DPIPE", "CASE"} & set(outer):
        return [tokens]
    parts, in_between = list[list[Token]]([[]]), False
    for token, depth in _with_depth(tokens):
        kind = "" if depth else token.token_type.name
        if kind == "AND" and not in_between:
            parts.append([])
        else:
            parts[-1].append(token)
            in_between = kind == "BETWEEN" or (in_between and kind != "AND")
    return parts if len(parts) == 1 else [inner for part in parts for inner in _conjuncts(part)]


def name_of(table: Any) -> Name:
    return table.db or None, table.name


def stored_name(identifier: Any, dialect: Dialect) -> str:
    """PostgreSQL folds a name that has no quotes."""
    folds = dialect == "postgres" and not identifier.args.get("quoted")
    return str(identifier.name.lower() if folds else identifier.name)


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
    if statement.names != {name for name, *_ in placeholders(sql, dialect)}:
        raise _refusal("write each parameter as :name")
    for name, _, _, role in placeholders(sql, dialect):
        if name in CALLER_LISTS and role != "IN":
            raise _refusal(f":{name} is a list, so write IN (:{name})")
    return statement


def validate_row_filter(condition: str, dialect: Dialect) -> None:
    """Raises SchemaError. It must stand alone, or a stray parenthesis could lift the other conditions."""
    try:
        [alone] = sqlglot.parse(condition, dialect=dialect)
    except (sqlglot.errors.SqlglotError, ValueError):
        alone = None
    if not isinstance(alone, exp.Condition | exp.Paren | exp.Not):
        raise _refusal("expected one SQL condition, such as owner = :reach_user")
    for name in parse(f"SELECT 1 WHERE ({condition}\n)", dialect).names - set(CALLER_PARAMETERS):
        raise _refusal(f":{name} is not known here. A filter can use :{', :'.join(CALLER_PARAMETERS)}")


@lru_cache(maxsize=1024)
def placeholders(sql: str, dialect: Dialect) -> list[tuple[str, int, int, str]]:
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
