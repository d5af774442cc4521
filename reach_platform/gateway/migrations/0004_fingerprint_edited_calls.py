import hashlib
from typing import Any

from django.db import migrations

from agent_reach import exact_json


def _whole_numbers(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _whole_numbers(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_whole_numbers(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def fingerprint_edited_calls(apps: Any, editor: Any) -> None:
    calls = apps.get_model("gateway", "Call").objects
    for pk, action, params in list(calls.exclude(edited_by="").values_list("pk", "action_name", "params")):
        text = exact_json.canonical([action, _whole_numbers(params)])
        calls.filter(pk=pk).update(edited_fingerprint=hashlib.sha256(text.encode()).hexdigest())


class Migration(migrations.Migration):
    dependencies = [("gateway", "0003_bindings_and_headers")]
    operations = [migrations.RunPython(fingerprint_edited_calls, migrations.RunPython.noop)]
