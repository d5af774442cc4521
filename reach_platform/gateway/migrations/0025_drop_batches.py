from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("gateway", "0024_batches_become_plans")]
    operations = [
        migrations.RemoveIndex(model_name="call", name="in_batch"),
        migrations.RemoveField(model_name="call", name="batch"),
        migrations.DeleteModel(name="UndoBatch"),
    ]
