"""Stored `select` actions get today's parameters, since a ready-made action has none of its own."""

from typing import Any

from django.db import migrations

from probes.kinds.database.structured.schema import SELECT

OLD = "Read rows or totals from one table of the %s database."
NEW = "Read rows or totals from the %s database, across its tables."


def renew(apps: Any, schema_editor: Any) -> None:
    for action in apps.get_model("probes", "Action").objects.filter(probe__type="database"):
        if action.definition.get("operation") == "select":
            old, new = OLD % action.probe.slug, NEW % action.probe.slug
            action.parameters, action.description = SELECT, action.description.replace(old, new)
            if action.applied:
                said = action.applied.get("description", "").replace(old, new)
                action.applied |= {"parameters": SELECT, "description": said}
            action.save(update_fields=["parameters", "description", "applied"])


class Migration(migrations.Migration):
    dependencies = [("probes", "0008_sources")]

    operations = [migrations.RunPython(renew, migrations.RunPython.noop)]
