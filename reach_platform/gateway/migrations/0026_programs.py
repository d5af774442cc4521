import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models

import audit.fields


class Migration(migrations.Migration):
    dependencies = [
        ("gateway", "0025_drop_batches"),
        ("probes", "0008_sources"),
    ]

    operations = [
        migrations.AddField(
            model_name="call",
            name="http",
            field=audit.fields.JSONText(
                help_text="The status, media type and links of the target's answer.", null=True
            ),
        ),
        migrations.AddField(
            model_name="call",
            name="is_undelivered",
            field=models.BooleanField(
                default=False, help_text="The program that asked has not got its answer."
            ),
        ),
        migrations.CreateModel(
            name="PackPart",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("key", models.CharField(max_length=64)),
                ("number", models.PositiveIntegerField()),
                ("data", models.BinaryField()),
                ("stored_at", models.DateTimeField(default=django.utils.timezone.now)),
            ],
            options={
                "constraints": [models.UniqueConstraint(fields=("key", "number"), name="one_part_each")],
            },
        ),
        migrations.CreateModel(
            name="UnmatchedRequest",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("method", models.CharField(max_length=10)),
                (
                    "path",
                    models.CharField(
                        help_text="With a placeholder for what looks like an id.", max_length=300
                    ),
                ),
                ("entry", audit.fields.JSONText(help_text="An action that would take it, as in a manifest.")),
                ("count", models.PositiveIntegerField(default=1)),
                ("seen_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "probe",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="unmatched",
                        to="probes.probe",
                    ),
                ),
            ],
            options={
                "ordering": ["-seen_at"],
                "constraints": [
                    models.UniqueConstraint(
                        fields=("probe", "method", "path"), name="one_row_for_each_request"
                    )
                ],
            },
        ),
    ]
