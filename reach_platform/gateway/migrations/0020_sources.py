import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models

import audit.fields


class Migration(migrations.Migration):
    dependencies = [
        ("gateway", "0019_plain_names"),
    ]

    operations = [
        migrations.AddField(
            model_name="call",
            name="held_for",
            field=audit.fields.JSONText(
                help_text="Its values that came from neither the user nor a trusted result.", null=True
            ),
        ),
        migrations.AddField(
            model_name="memory",
            name="sources",
            field=audit.fields.JSONText(
                help_text="Those of its values that came from the user or a trusted result.", null=True
            ),
        ),
        migrations.AlterField(
            model_name="sessionmark",
            name="kind",
            field=models.CharField(
                choices=[
                    ("labels", "Label"),
                    ("actions", "Succeeded"),
                    ("failed", "Failed"),
                    ("expects", "Expected"),
                ],
                max_length=7,
            ),
        ),
        migrations.CreateModel(
            name="SourceRecord",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("conversation", models.UUIDField()),
                (
                    "kind",
                    models.CharField(
                        choices=[
                            ("words", "Words"),
                            ("result", "Result"),
                            ("write", "Write"),
                            ("confirmed", "Confirmed"),
                            ("memory", "Memory"),
                        ],
                        max_length=9,
                    ),
                ),
                ("text", audit.fields.JSONText(null=True)),
                ("at", models.DateTimeField(db_index=True, default=django.utils.timezone.now)),
                (
                    "call",
                    models.ForeignKey(
                        db_constraint=False,
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="gateway.call",
                    ),
                ),
                (
                    "memory",
                    models.ForeignKey(
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="gateway.memory",
                    ),
                ),
            ],
            options={
                "indexes": [
                    models.Index(fields=["conversation", "id"], name="records_of_conversation"),
                    models.Index(
                        condition=models.Q(("memory__isnull", False)),
                        fields=["memory"],
                        name="records_of_memory",
                    ),
                ],
            },
        ),
    ]
