"""What is kept for the company's directory, which speaks SCIM."""

from django.contrib.auth.models import Group
from django.db import models
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from audit.fields import JSONText
from reach_platform.accounts.models.keys import RevocableKey
from reach_platform.accounts.models.people import User


class DirectoryKey(RevocableKey):
    """With it, the company's directory adds and disables people over SCIM. It can do nothing else."""

    name = models.CharField(_("name"), max_length=100, blank=True)

    class Meta:
        verbose_name, verbose_name_plural = _("SCIM key"), _("SCIM keys")
        ordering = ["-created_at"]


class DirectoryEntry(models.Model):
    """What the directory last said of a person or a group. Its name there can differ from the one here."""

    user = models.OneToOneField(User, null=True, on_delete=models.CASCADE, related_name="directory_entry")
    group = models.OneToOneField(Group, null=True, on_delete=models.CASCADE, related_name="directory_entry")
    name = models.CharField(max_length=512, db_index=True, help_text="`userName` or `displayName`, folded.")
    external_id = models.CharField(max_length=512, blank=True, db_index=True)
    resource = JSONText(default=dict, help_text="Without a password, and without the people in a group.")
    created_at = models.DateTimeField(default=timezone.now)
    updated_at = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return self.name
