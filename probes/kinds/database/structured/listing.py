"""What a database holds: for a model, as `ID_tables`, and for an admin who is choosing actions."""

from typing import Any

import sqlalchemy as sa

from probes.kinds.database.sessions import Session
from probes.kinds.database.structured.sources import Source, Tables, all_tables

_MOST_SURVEYED = 200
_JSON_TYPES = ((sa.Boolean, "boolean"), (sa.Integer, "integer"), (sa.Numeric, "number"), (sa.Float, "number"))


def list_tables(tables: Tables) -> dict[str, Any]:
    search, limit = (
        tables.request.params.get("search", "").casefold(),
        max(tables.session.config.row_limit, 100),
    )
    matching = [
        Source(tables, place, label) for label, place in tables.offered.items() if search in label.casefold()
    ]
    return {"tables": [*map(_described, matching[:limit])], "truncated": len(matching) > limit}


def _said(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value}


def _described(source: Source) -> dict[str, Any]:
    tables, (schema, name) = source.tables, source.place
    labels = {place: label for label, place in tables.offered.items()}
    masked, config = tables.session.protection.secret_in(schema, name), tables.session.config
    columns = [
        {"name": column, "type": type(one["type"]).__name__.lower()}
        | _said(
            masked=column.casefold() in masked,
            writable=config.may_write(schema, name, column),
            comment=one.get("comment"),
        )
        for column, one in source.columns.items()
    ]
    links = [
        {"columns": key.columns, "table": labels[key.place], "to": key.to} for key in source.foreign_keys
    ]
    comment = tables.dialect != "sqlite" and tables.inspector.get_table_comment(name, schema)["text"]
    return {"name": source.name, "columns": columns} | _said(
        key=source.key, foreign_keys=links, comment=comment
    )


def survey(session: Session) -> dict[str, Any]:
    """Each table that `allowed_tables` could name, with its key, and its columns with their JSON types."""
    inspector, protection, tables = sa.inspect(session.connection), session.protection, []
    places = {
        label: place for label, place in all_tables(session).items() if not protection.is_denied(*place)
    }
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
