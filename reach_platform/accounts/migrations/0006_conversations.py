import uuid

import django.utils.timezone
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("accounts", "0005_oauth_and_events")]

    operations = [
        migrations.AddField(
            model_name="session",
            name="conversation",
            field=models.UUIDField(db_index=True, default=uuid.uuid4, editable=False),
        ),
        migrations.AddField(
            model_name="session",
            name="used_at",
            field=models.DateTimeField(default=django.utils.timezone.now, editable=False),
        ),
    ]
