from django.db import models

from audit.fields import JSONText


class AppliedFile(models.Model):
    """What a file held when it was last applied, so that a server applies it only after a change."""

    path = models.TextField(unique=True)
    digest = models.CharField(max_length=64)

    def __str__(self) -> str:
        return self.path


class AppliedFolder(models.Model):
    """What `reach apply FOLDER` has defined, so that it can tell when a file is gone."""

    path = models.TextField()
    defines = JSONText(default=list, help_text="Such as `agent bot` and `policy refunds`.")

    def __str__(self) -> str:
        return self.path


class ImportStamp(models.Model):
    """An action's `imported` key, which tells what an OpenAPI import wrote from what a person edited."""

    action = models.OneToOneField("probes.Action", on_delete=models.CASCADE, related_name="import_stamp")
    digests = models.TextField()
    # What a file last said, so that applying it again does not take back a later import in the admin.
    digests_in_file = models.TextField(blank=True)
    # An import switched the action off, and no person did.
    is_gone = models.BooleanField(default=False)

    def __str__(self) -> str:
        return str(self.action)
