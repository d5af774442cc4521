"""Loading a SQLite backup into PostgreSQL."""

import sqlite3
from contextlib import closing
from pathlib import Path

from django.apps import apps
from django.core.management.color import no_style
from django.db import connection, transaction

from reach_platform.home import UserError

_MIGRATIONS = "SELECT app, name FROM django_migrations"


def copy_to_postgresql(path: Path) -> None:
    """Into a migrated, unused database. Values go as SQLite stores them, which PostgreSQL reads exactly."""
    models = [model for model in apps.get_models(include_auto_created=True) if not model._meta.proxy]
    with (
        closing(sqlite3.connect(f"{path.as_uri()}?immutable=1", uri=True)) as source,
        transaction.atomic(),
        connection.cursor() as cursor,
        connection.wrap_database_errors,
    ):
        if set(source.execute(_MIGRATIONS)) != set(cursor.execute(_MIGRATIONS)):
            raise UserError("To move to PostgreSQL, make the backup with the release that restores it.")
        for model in models:  # foreign keys are checked at the commit, so any order does
            table = model._meta.db_table
            columns = ", ".join(f'"{field.column}"' for field in model._meta.local_concrete_fields)
            if model._base_manager.exists():  # what migrating puts there, such as permissions
                cursor.execute(f"DELETE FROM {table}")
            with cursor.copy(f"COPY {table} ({columns}) FROM STDIN") as copy:
                for row in source.execute(f"SELECT {columns} FROM {table}"):
                    copy.write_row(row)
        for statement in connection.ops.sequence_reset_sql(no_style(), models):
            cursor.execute(statement)
    connection.cursor().execute("ANALYZE")
