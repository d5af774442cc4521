from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("gateway", "0017_typed_reasons")]

    operations = [migrations.DeleteModel("FactUse"), migrations.DeleteModel("Tally")]
