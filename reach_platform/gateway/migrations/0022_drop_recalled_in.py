from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("gateway", "0021_fill_sources")]

    operations = [migrations.RemoveField("memory", "recalled_in")]
