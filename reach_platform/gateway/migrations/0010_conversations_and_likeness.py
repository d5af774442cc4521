from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("gateway", "0009_oauth_and_events")]

    operations = [
        migrations.AddField(
            model_name="call",
            name="cached_at",
            field=models.DateTimeField(help_text="When the answer that it shares was asked for.", null=True),
        ),
        migrations.AddField(
            model_name="call",
            name="likeness",
            field=models.CharField(
                blank=True,
                default="",
                help_text="Of a write: the same where only the spelling differs.",
                max_length=64,
            ),
        ),
        migrations.AddIndex(
            model_name="call",
            index=models.Index(condition=models.Q(("likeness__gt", "")), fields=["likeness"], name="alike"),
        ),
        migrations.AlterField(
            model_name="factuse",
            name="key",
            field=models.CharField(
                db_index=True, help_text="The likeness of the fact's read.", max_length=64
            ),
        ),
        migrations.RemoveConstraint(model_name="seen", name="seen_once"),
        migrations.RemoveField(model_name="seen", name="at"),
        migrations.AlterField(
            model_name="seen", name="session", field=models.UUIDField(db_column="session_id")
        ),
        migrations.RenameField(model_name="seen", old_name="session", new_name="conversation"),
        migrations.AlterField(model_name="seen", name="conversation", field=models.UUIDField()),
        migrations.AlterField(
            model_name="seen",
            name="kind",
            field=models.CharField(
                choices=[("labels", "Label"), ("actions", "Succeeded"), ("failed", "Failed")], max_length=7
            ),
        ),
        migrations.AddIndex(
            model_name="seen", index=models.Index(fields=["conversation", "kind", "name"], name="seen_in")
        ),
    ]
