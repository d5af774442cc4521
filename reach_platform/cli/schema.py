"""An empty database gets today's tables at once. Replaying every migration would take half a minute."""

from importlib import import_module
from pathlib import Path

from django.apps import apps as installed
from django.db import connection
from django.db.migrations.loader import MigrationLoader
from django.db.migrations.recorder import MigrationRecorder


def is_empty() -> bool:
    return not MigrationRecorder(connection).has_table()


def _migrations() -> list[tuple[str, str]]:
    """By their files' names. Every command asks, and importing them all would slow it."""
    return [
        (app.label, path.stem)
        for app in installed.get_app_configs()
        for path in sorted(Path(app.path).glob("migrations/[0-9]*.py"))
    ]


def lacks_migrations() -> bool:
    return not set(_migrations()) <= MigrationRecorder(connection).applied_migrations().keys()


def create() -> None:
    """In one transaction, so that an interrupted start leaves the database empty."""
    recorder, apps = MigrationRecorder(connection), MigrationLoader(None).project_state().apps
    with connection.schema_editor() as editor:
        editor.create_model(recorder.Migration)
        for model in apps.get_models():
            if model._meta.can_migrate(connection):
                editor.create_model(model)
        # The one part that no model states. The upgrade tests compare the result with a migrated database.
        import_module("reach_platform.gateway.migrations.0008_word_index").add_index(apps, editor)
        for app, name in _migrations():
            recorder.migration_qs.create(app=app, name=name)


def drop() -> None:
    """On PostgreSQL, where a dump of other releases' tables cannot replace today's one by one."""
    tables = [MigrationRecorder.Migration._meta.db_table, *connection.introspection.django_table_names()]
    names = ", ".join(map(connection.ops.quote_name, tables))
    connection.cursor().execute(f"DROP TABLE IF EXISTS {names} CASCADE")
