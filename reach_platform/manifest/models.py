from django.db import models


class AppliedFile(models.Model):
    """What a file held when it was last applied, so that a server applies it only after a change."""

    path = models.TextField(unique=True)
    digest = models.CharField(max_length=64)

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
