import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models

import audit.fields


class Migration(migrations.Migration):
    dependencies = [("gateway", "0015_narrow_standing_approvals")]

    operations = [
        migrations.AddField(
            "call",
            "scrubbed",
            models.BooleanField(default=False, help_text="Whether a secret was taken out of its answer."),
        ),
        migrations.AlterField(
            "preview",
            "masked_seals",
            audit.fields.JSONText(help_text="Likewise of each masked field.", null=True),
        ),
        migrations.RemoveField("standing", "last_fault_at"),
        migrations.CreateModel(
            "TotalBackfill",
            [
                ("name", models.CharField(max_length=32, primary_key=True, serialize=False)),
                ("revision", models.BigIntegerField()),
                ("at", models.DateTimeField()),
            ],
        ),
        migrations.CreateModel(
            "TotalShare",
            [
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("total", models.CharField(max_length=32)),
                ("group", models.CharField(max_length=32)),
                ("amount", models.TextField()),
                ("at", models.DateTimeField(help_text="When the call was asked.")),
                (
                    "call",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="total_shares",
                        to="gateway.call",
                    ),
                ),
            ],
            options={
                "indexes": [models.Index(fields=["total", "group", "at"], name="shares_of_group")],
                "constraints": [models.UniqueConstraint(fields=("total", "call"), name="one_share_each")],
            },
        ),
        migrations.CreateModel(
            "Turn",
            [
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("key", models.CharField(max_length=64)),
                (
                    "released_after",
                    models.BigIntegerField(
                        default=2**62, help_text="The last audit event while it was held."
                    ),
                ),
                ("taken_at", models.DateTimeField(db_index=True, default=django.utils.timezone.now)),
                (
                    "call",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="+", to="gateway.call"
                    ),
                ),
            ],
            options={"indexes": [models.Index(fields=["key", "released_after"], name="turns_on")]},
        ),
    ]
