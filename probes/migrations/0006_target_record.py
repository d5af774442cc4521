import django.db.models.deletion
from django.db import migrations, models

import audit.fields


class Migration(migrations.Migration):
    dependencies = [
        ("probes", "0005_protection"),
    ]

    operations = [
        migrations.CreateModel(
            name="TargetRecord",
            fields=[
                (
                    "probe",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="+",
                        serialize=False,
                        to="probes.probe",
                    ),
                ),
                ("seen", audit.fields.JSONText(null=True)),
            ],
        ),
    ]
