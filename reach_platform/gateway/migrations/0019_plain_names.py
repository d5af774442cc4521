import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("gateway", "0018_drop_former_tables")]

    operations = [
        migrations.RenameModel("Standing", "ProbeHealth"),
        migrations.RenameField("probehealth", "earned", "exposure_by_score"),
        migrations.AlterField(
            "probehealth",
            "probe",
            models.OneToOneField(
                on_delete=django.db.models.deletion.CASCADE,
                primary_key=True,
                related_name="health",
                serialize=False,
                to="probes.probe",
            ),
        ),
        migrations.RenameModel("Hit", "RateUse"),
        migrations.RenameIndex(
            "rateuse", new_name="gateway_rat_key_dead0f_idx", old_name="gateway_hit_key_bc223e_idx"
        ),
        migrations.RenameModel("Seen", "SessionMark"),
    ]
