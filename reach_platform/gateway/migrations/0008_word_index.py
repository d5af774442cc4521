from typing import Any

from django.db import migrations


def add_index(apps: Any, editor: Any) -> None:
    """SQLite has no index for this, and reads the words of every call."""
    if editor.connection.vendor == "postgresql":
        editor.execute("CREATE INDEX call_words ON gateway_callwords USING gin (string_to_array(words, ' '))")


class Migration(migrations.Migration):
    dependencies = [("gateway", "0007_search_and_rule_hits")]
    operations = [migrations.RunPython(add_index, migrations.RunPython.noop)]
