from django.db import migrations

import audit.fields


class Migration(migrations.Migration):
    dependencies = [
        ("probes", "0007_file_encoding"),
    ]

    operations = [
        migrations.AddField(
            model_name="action",
            name="needs_source",
            field=audit.fields.JSONText(
                blank=True, help_text="Parameters that say who or what is affected, or false.", null=True
            ),
        ),
        migrations.AddField(
            model_name="action",
            name="trusted_fields",
            field=audit.fields.JSONText(
                blank=True,
                help_text="The fields of an untrusted result that outsiders cannot write.",
                null=True,
            ),
        ),
        migrations.AddField(
            model_name="historicalaction",
            name="needs_source",
            field=audit.fields.JSONText(
                blank=True, help_text="Parameters that say who or what is affected, or false.", null=True
            ),
        ),
        migrations.AddField(
            model_name="historicalaction",
            name="trusted_fields",
            field=audit.fields.JSONText(
                blank=True,
                help_text="The fields of an untrusted result that outsiders cannot write.",
                null=True,
            ),
        ),
    ]
