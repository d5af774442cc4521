"""What an agent signs in with: keys, OAuth clients and their tokens, and sessions."""

import uuid
from datetime import datetime, timedelta

from django.db import models
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from audit.actors import history
from audit.fields import JSONText
from probes.models import Sealed
from probes.units import seconds
from reach_platform.accounts.models.agents import Agent
from reach_platform.accounts.models.people import User


class OAuthClient(Sealed):
    """A program that has registered itself. Its name is its own claim; only its redirect addresses are certain."""

    id = models.CharField(_("id"), max_length=64, primary_key=True)
    name = models.CharField(_("name"), max_length=100)
    metadata = JSONText()
    is_blocked = models.BooleanField(_("blocked"), default=False)
    created_at = models.DateTimeField(_("created"), default=timezone.now)

    class Meta:
        verbose_name, verbose_name_plural = _("MCP client"), _("MCP clients")
        ordering = ["-created_at"]

    def __str__(self) -> str:
        return self.name


class RevocableKey(models.Model):
    prefix = models.CharField(_("id"), max_length=32, unique=True, editable=False)
    token_hash = models.CharField(max_length=64, unique=True, editable=False)
    created_at = models.DateTimeField(_("created"), default=timezone.now, editable=False)
    expires_at = models.DateTimeField(_("expires"), null=True, blank=True)
    revoked_at = models.DateTimeField(_("revoked"), null=True, blank=True, editable=False)

    class Meta:
        abstract = True

    def __str__(self) -> str:
        return self.prefix

    @property
    def status(self) -> str:
        if self.revoked_at:
            return "revoked"
        return "expired" if self.expires_at and self.expires_at <= timezone.now() else "active"


class Key(RevocableKey):
    """A personal key has a user. An agent key has none, and can only open sessions.

    A connection is a personal key with a client. Nobody is shown its token: OAuth tokens stand for it.
    """

    name = models.CharField(
        _("name"), max_length=100, blank=True, help_text=_("What it is for, such as: laptop.")
    )
    agent = models.ForeignKey(Agent, verbose_name=_("agent"), on_delete=models.PROTECT, related_name="keys")
    user = models.ForeignKey(
        User, verbose_name=_("user"), null=True, blank=True, on_delete=models.PROTECT, related_name="keys"
    )
    pilot = models.BooleanField(
        _("pilot"), default=False, help_text=_("May also reach probes whose exposure is `pilot`.")
    )
    self_made = models.BooleanField(
        default=False, editable=False, help_text="It lasts only while `acts_for` does."
    )
    client = models.ForeignKey(
        OAuthClient,
        verbose_name=_("MCP client"),
        null=True,
        editable=False,
        on_delete=models.PROTECT,
        related_name="keys",
    )
    history = history(excluded_fields=["token_hash"])

    token = ""  # not stored: it is known only to whoever has just made the key

    class Meta:
        verbose_name, verbose_name_plural = _("key"), _("keys")
        ordering = ["-created_at"]


class OAuthToken(models.Model):
    class Kind(models.TextChoices):
        CODE = "code"
        ACCESS = "access"
        REFRESH = "refresh"

    token_hash = models.CharField(max_length=64, primary_key=True)
    kind = models.CharField(max_length=7, choices=Kind)
    client = models.ForeignKey(OAuthClient, on_delete=models.CASCADE, related_name="tokens")
    key = models.ForeignKey(Key, null=True, on_delete=models.CASCADE, related_name="oauth_tokens")
    request = JSONText(default=dict, help_text="What was asked for, and for a code, who agreed.")
    is_used = models.BooleanField(default=False)
    expires_at = models.DateTimeField(db_index=True)

    def __str__(self) -> str:
        return f"{self.kind} token of {self.client}"


class Session(models.Model):
    """One agent acting for one user. A personal key's session has no token of its own."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    token_hash = models.CharField(max_length=64, unique=True, null=True, editable=False)  # noqa: DJ001
    key = models.ForeignKey(Key, verbose_name=_("key"), on_delete=models.PROTECT, related_name="sessions")
    agent = models.ForeignKey(
        Agent, verbose_name=_("agent"), on_delete=models.PROTECT, related_name="sessions"
    )
    user = models.ForeignKey(User, verbose_name=_("user"), on_delete=models.PROTECT, related_name="sessions")
    client_ip = models.GenericIPAddressField(_("address"), null=True, blank=True)
    created_at = models.DateTimeField(_("opened"), default=timezone.now)
    expires_at = models.DateTimeField(_("expires"))
    # A model's context outlives a personal key's session, and may use several keys. Such sessions share this.
    conversation = models.UUIDField(default=uuid.uuid4, editable=False, db_index=True)
    used_at = models.DateTimeField(default=timezone.now, editable=False)

    class Meta:
        verbose_name, verbose_name_plural = _("session"), _("sessions")
        ordering = ["-created_at"]
        indexes = [models.Index(fields=["key", "expires_at"])]

    def __str__(self) -> str:
        return f"{self.agent} for {self.user}"

    @property
    def use_noted_until(self) -> datetime:
        """`used_at` is written now and then, so that few requests pay for it. A request after this writes it."""
        return self.used_at + timedelta(seconds=min(seconds(self.agent.session_ttl) / 10, 60))
