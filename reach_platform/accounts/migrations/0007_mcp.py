from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("accounts", "0006_conversations"),
    ]

    operations = [
        migrations.AddField(
            model_name="agent",
            name="memory",
            field=models.BooleanField(
                default=False, help_text="Whether MCP offers the note and memory tools."
            ),
        ),
        migrations.AddField(
            model_name="agent",
            name="tools",
            field=models.CharField(
                default="all", help_text="`search` lists only the gateway's own tools.", max_length=6
            ),
        ),
        migrations.AddField(
            model_name="historicalagent",
            name="memory",
            field=models.BooleanField(
                default=False, help_text="Whether MCP offers the note and memory tools."
            ),
        ),
        migrations.AddField(
            model_name="historicalagent",
            name="tools",
            field=models.CharField(
                default="all", help_text="`search` lists only the gateway's own tools.", max_length=6
            ),
        ),
    ]
