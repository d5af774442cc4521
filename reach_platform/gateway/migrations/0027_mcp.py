import django.utils.timezone
from django.db import migrations, models

import audit.fields


class Migration(migrations.Migration):
    dependencies = [
        ("gateway", "0026_programs"),
    ]

    operations = [
        migrations.CreateModel(
            name="Signal",
            fields=[
                ("key", models.CharField(max_length=64, primary_key=True, serialize=False)),
                ("value", audit.fields.JSONText()),
                ("sent_at", models.DateTimeField(db_index=True, default=django.utils.timezone.now)),
            ],
        ),
    ]
