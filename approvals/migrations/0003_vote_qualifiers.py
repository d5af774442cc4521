from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("approvals", "0002_undo_and_reviewing"),
    ]

    operations = [
        migrations.AddField(
            model_name="absence",
            name="announced",
            field=models.BooleanField(default=False, help_text="The stand-in was told what waited."),
        ),
        migrations.AddField(
            model_name="historicalreview",
            name="edited",
            field=models.BooleanField(default=False, help_text="It came with an edit of the request."),
        ),
        migrations.AddField(
            model_name="review",
            name="edited",
            field=models.BooleanField(default=False, help_text="It came with an edit of the request."),
        ),
        migrations.AddField(
            model_name="review",
            name="lapsed",
            field=models.BooleanField(
                default=False, help_text="It no longer counted when the request ended."
            ),
        ),
    ]
