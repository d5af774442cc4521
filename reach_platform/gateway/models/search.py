"""The index by which calls are found. It is filled afterwards, so that a call pays nothing for it."""

from django.db import models

from reach_platform.gateway.models.calls import Call


class CallWords(models.Model):
    call = models.OneToOneField(Call, primary_key=True, on_delete=models.CASCADE, related_name="words")
    words = models.TextField(help_text="With a space around each. On PostgreSQL, a migration adds its index.")
    masked = models.TextField(help_text="Its action's `sensitive` when this was made.")

    def __str__(self) -> str:
        return f"words of {self.call_id}"


class CallNumber(models.Model):
    call = models.ForeignKey(Call, on_delete=models.CASCADE, related_name="+")
    name = models.CharField(max_length=64)
    value = models.FloatField()

    class Meta:
        indexes = [models.Index(fields=["name", "value"])]

    def __str__(self) -> str:
        return self.name


class SearchMark(models.Model):
    """One row. The calls of the audit events after `oldest`, up to `newest`, are in the index."""

    oldest = models.BigIntegerField()
    newest = models.BigIntegerField()
    masked = models.CharField(max_length=64, help_text="A digest of every action's `sensitive`.")

    def __str__(self) -> str:
        return f"#{self.oldest} to #{self.newest}"
