"""Reading a table's columns, key, triggers and references from each engine's catalogue."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from probes.kinds.database.mysql_grants import has_privilege
from probes.kinds.database.sessions import Session
from probes.kinds.database.tables import Column, Reference, Table
from probes.kinds.undo import Blocker, CannotUndo

_VERBS = ("insert", "update", "delete")


def describe(session: Session, schema: str | None, name: str) -> Table:
    """Raises CannotUndo."""
    table = Table(session, schema, name)
    describers = {"postgres": _describe_postgres, "mysql": _describe_mysql, "sqlite": _describe_sqlite}
    ordinary = describers[table.dialect](table)
    if not (ordinary and table.key):
        raise CannotUndo(Blocker.TABLE)
    return table


def _cascades(on_update: str, on_delete: str) -> set[str]:
    """A rule that the account may not see is taken to cascade."""
    inert = ("a", "r", "NO ACTION", "RESTRICT")
    return {verb for verb, rule in (("update", on_update), ("delete", on_delete)) if rule not in inert}


def _describe_postgres(table: Table) -> bool:
    [(oid, table.schema, ordinary, secured, table.can_lock)] = table.run(
        """SELECT c.oid, nspname, (relkind = 'p' OR relkind = 'r' AND NOT relhassubclass) AND NOT relhasrules,
            relrowsecurity, has_any_column_privilege(c.oid, 'UPDATE')
        FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = CAST(\0 AS regclass)""",
        [table.sql],
    )
    table.returns_inserted = not secured  # a policy could refuse RETURNING, and with it the write
    listed = """SELECT attname, attgenerated <> '' FROM pg_attribute
        WHERE attrelid = \0 AND attnum > 0 AND NOT attisdropped ORDER BY attnum"""
    table.columns = [Column(name, generated=generated) for name, generated in table.run(listed, [oid])]

    def names(numbers: str, of: str) -> str:
        return f"""ARRAY(SELECT CAST(attname AS text) FROM unnest({numbers}) WITH ORDINALITY k(number, place)
            JOIN pg_attribute ON attrelid = {of} AND attnum = number ORDER BY place)"""

    constraints = f"""SELECT contype = 'p', nspname, relname, {names("conkey", "conrelid")}, {names("confkey", "confrelid")},
            row_security_active(conrelid), confupdtype, confdeltype
        FROM pg_constraint JOIN pg_class c ON c.oid = conrelid JOIN pg_namespace n ON n.oid = relnamespace
        WHERE contype = 'p' AND conrelid = \0 OR contype = 'f' AND confrelid = \0"""
    for is_key, schema, name, columns, to, hides, *rules in table.run(constraints, [oid, oid]):
        if is_key:
            table.key = columns
        else:
            table.references.append(
                Reference(table.quoted(schema, name), columns, to, _cascades(*rules), hides)
            )
    triggers = """SELECT tgname, tgtype FROM pg_trigger WHERE NOT tgisinternal AND tgenabled <> 'D'
        AND (tgrelid = \0 OR tgrelid IN (SELECT relid FROM pg_partition_tree(CAST(\0 AS regclass))))"""
    bits = {"insert": 4, "delete": 8, "update": 16}
    table.triggers = {
        verb
        for name, kind in table.run(triggers, [oid, table.sql])
        for verb in bits
        if kind & bits[verb] and not table.is_harmless(name)
    }
    return bool(ordinary)


def _describe_mysql(table: Table) -> bool:
    table.schema = table.schema or table.session.config.database
    table.returns_inserted = table.session.is_mariadb

    def listed(columns: str, source: str, prefix: str = "table", more: str = "") -> list[Any]:
        sql = f"SELECT {columns} FROM information_schema.{source} WHERE {prefix}_schema = \0 AND {prefix}_name = \0 {more}"
        return list(table.run(sql, [table.schema, table.name]))

    for name, kind, extra in listed(
        "column_name, data_type, lower(extra)", "columns", more="ORDER BY ordinal_position"
    ):
        generated = bool(re.search("(virtual|stored) generated", extra))
        table.columns.append(Column(name, kind, generated, "on update" in extra))
    in_key = "AND constraint_name = 'PRIMARY' ORDER BY ordinal_position"
    table.key = [name for (name,) in listed("column_name", "key_column_usage", more=in_key)]
    triggers = """SELECT trigger_name, lower(event_manipulation) FROM information_schema.triggers
        WHERE event_object_schema = \0 AND event_object_table = \0"""
    table.triggers = {
        verb for name, verb in table.run(triggers, [table.schema, table.name]) if not table.is_harmless(name)
    }
    if not table.session.is_mariadb and not has_privilege(table.session, "TRIGGER", table.schema, table.name):
        table.triggers = set(_VERBS)
    links = listed(
        "k.table_schema, k.table_name, k.constraint_name, update_rule, delete_rule, column_name, referenced_column_name",
        """key_column_usage k LEFT JOIN information_schema.referential_constraints r
            ON r.constraint_schema = k.constraint_schema AND r.constraint_name = k.constraint_name""",
        "k.referenced_table",
        "ORDER BY ordinal_position",
    )
    _add_references(table, links)
    if not has_privilege(
        table.session, "SELECT", table.schema
    ):  # so a table that it cannot see may refer to this
        unique = [name for (name,) in listed("column_name", "statistics", more="AND non_unique = 0") if name]
        table.references.append(Reference("", [], unique, {"update", "delete"}, hides_rows=True))
    return listed("engine, table_type", "tables") == [("InnoDB", "BASE TABLE")]  # others cannot roll back


def _describe_sqlite(table: Table) -> bool:
    objects = "SELECT type, name, sql FROM sqlite_master WHERE tbl_name = \0 COLLATE NOCASE AND sql NOT NULL"
    ordinary = False
    for kind, name, sql in table.run(objects, [table.name]).all():
        if kind == "table":
            table.name, ordinary = (
                name,
                not re.search(r"ON\s+CONFLICT\s+REPLACE|^CREATE\s+VIRTUAL", sql, re.I),
            )
        elif kind == "trigger" and not table.is_harmless(name):
            event = re.search(r"\b(insert|update|delete)\s+(?:on|of)\b", sql, re.I)
            table.triggers |= {event[1].lower()} if event else set(_VERBS)
    columns = table.run("SELECT name, pk, hidden FROM pragma_table_xinfo(\0)", [table.name]).all()
    table.schema, table.columns = None, [Column(name, generated=bool(hidden)) for name, _, hidden in columns]
    table.key = [name for name, place, _ in sorted(columns, key=lambda column: column[1]) if place]
    links = """SELECT NULL, m.name, id, on_update, on_delete, "from", "to", seq
        FROM sqlite_master m, pragma_foreign_key_list(m.name)
        WHERE m.type = 'table' AND "table" = \0 COLLATE NOCASE ORDER BY seq"""
    spelt = {column.name.casefold(): column.name for column in table.columns}
    found = table.run(links, [table.name]).all() if table.key else []
    try:
        _add_references(
            table, [(*link, spelt[to.casefold()] if to else table.key[place]) for *link, to, place in found]
        )
    except LookupError:  # SQLite accepts a foreign key to columns that do not exist
        return False
    return ordinary


def _add_references(table: Table, links: Iterable[Sequence[Any]]) -> None:
    """A link is one column of a foreign key."""
    found: dict[Any, Reference] = {}
    for schema, name, constraint, on_update, on_delete, column, to in links:
        blank = Reference(table.quoted(schema, name), [], [], _cascades(on_update, on_delete))
        reference = found.setdefault((schema, name, constraint), blank)
        reference.columns.append(column)
        reference.to.append(to)
    table.references = list(found.values())
