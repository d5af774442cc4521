from django.db import models


class AppliedFile(models.Model):
    """What a file held when it was last applied, so that a server applies it only after a change."""

    path = models.TextField(unique=True)
    digest = models.CharField(max_length=64)

    def __str__(self) -> str:
        return self.path
