"""Abstract bases for rows that a manifest or an admin configures."""

from typing import Any

from django.db import models
from guardian.models import GroupObjectPermissionBase, UserObjectPermissionBase

from audit.actors import history
from audit.fields import JSONText

# Not configuration: left out of history, of differences and of the revision.
BOOKKEEPING = ("applied", "sealed_secrets", "defined_by", "measured", "pinned", "offered")


class Configured(models.Model):
    revision = models.PositiveIntegerField(default=1, editable=False)
    # What the manifest last said, so that applying can tell its own changes from an admin's.
    applied = JSONText(null=True, editable=False)

    drafted_owners: list[str] = []  # not stored: those of a row that is not saved yet

    class Meta:
        abstract = True

    def save(self, *args: Any, **kwargs: Any) -> None:
        stored = type(self)._default_manager.filter(pk=self.pk).first() if self.pk else None
        if stored:
            self.revision = stored.revision + (stored.values() != self.values())
        super().save(*args, **kwargs)

    def values(self) -> dict[str, Any]:
        skipped = {"id", "revision", *BOOKKEEPING}
        return {f.attname: getattr(self, f.attname) for f in self._meta.fields if f.name not in skipped}


class UserGrant(UserObjectPermissionBase):
    """Each subclass has a real foreign key, so a grant cannot outlive its object."""

    history = history(inherit=True)

    class Meta(UserObjectPermissionBase.Meta):
        abstract = True


class GroupGrant(GroupObjectPermissionBase):
    history = history(inherit=True)

    class Meta(GroupObjectPermissionBase.Meta):
        abstract = True
