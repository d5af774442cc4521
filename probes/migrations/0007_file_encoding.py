"""Stored file actions get the `encoding` parameter, which their errors now ask for."""

from typing import Any

from django.db import migrations

ENCODING = {"type": "string", "description": "Only when an error asks for it. Such as gb18030 or cp1252."}


def add_encoding(apps: Any, schema_editor: Any) -> None:
    for action in apps.get_model("probes", "Action").objects.filter(probe__type="filesystem"):
        if action.definition.get("operation") in ("read", "write"):
            for parameters in (action.parameters, (action.applied or {}).get("parameters", {})):
                if "properties" in parameters:
                    parameters["properties"]["encoding"] = ENCODING
            action.save(update_fields=["parameters", "applied"])


class Migration(migrations.Migration):
    dependencies = [("probes", "0006_target_record")]

    operations = [migrations.RunPython(add_encoding, migrations.RunPython.noop)]
