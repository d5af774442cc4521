import re
import uuid
from datetime import datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

from django.conf import settings
from django.contrib.auth.models import AbstractUser, Group
from django.core.exceptions import ValidationError
from django.db import models
from django.utils import timezone
from django.utils.translation import gettext_lazy as _
from simple_history import register

from audit.actors import Attributed, history
from audit.fields import JSONText
from audit.signing import sign
from probes.configured import Configured, GroupGrant, UserGrant
from probes.models import Probe, Sealed
from probes.units import seconds

# A department is a group under this prefix, so `group:sales` never admits the sales department.
DEPARTMENT_PREFIX = "department:"
CHANNELS = ("feishu", "dingtalk", "slack")

CHAT_ID_TAKEN = _("A chat id belongs to one person, and %(user)s has this %(channel)s id.")

register(Group, app=__package__, bases=[Attributed])


class Department(models.Model):
    name = models.CharField(_("name"), max_length=120, unique=True)
    group = models.OneToOneField(Group, on_delete=models.PROTECT, editable=False, related_name="department")
    head = models.ForeignKey(
        "User", verbose_name=_("head"), null=True, blank=True, on_delete=models.SET_NULL, related_name="+"
    )
    history = history()

    class Meta:
        verbose_name, verbose_name_plural = _("department"), _("departments")
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name

    def save(self, *args: Any, **kwargs: Any) -> None:
        group = self.group if self.group_id else Group()
        if group.name != DEPARTMENT_PREFIX + self.name:
            group.name = DEPARTMENT_PREFIX + self.name
            group.save()
        self.group = group
        super().save(*args, **kwargs)


def validate_addresses(addresses: Any) -> None:
    # One plain id each: DingTalk would read a comma as a list of recipients.
    pairs = addresses.items() if isinstance(addresses, dict) else [("", "")]
    if not all(
        name in CHANNELS and isinstance(text, str) and re.fullmatch(r"[\w@.+-]+", text)
        for name, text in pairs
    ):
        raise ValidationError(_("Give one plain id for each of: %s.") % ", ".join(CHANNELS))


def validate_zone(name: str) -> None:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValidationError(_("Give a time zone such as Asia/Shanghai or Europe/Paris.")) from None


class User(AbstractUser):
    # Everyone may sign in to the admin; what they see there depends on their role.
    is_staff = models.BooleanField(default=True, editable=False)
    is_auditor = models.BooleanField(
        _("auditor"), default=False, help_text=_("Reads everything, changes nothing.")
    )
    display_name = models.CharField(_("name"), max_length=150, blank=True)
    addresses = JSONText(
        _("addresses"),
        default=dict,
        blank=True,
        validators=[validate_addresses],
        help_text=_('Their id on each message channel, such as {"feishu": "ou_1", "slack": "U1"}.'),
    )
    time_zone = models.CharField(
        _("time zone"),
        max_length=64,
        blank=True,
        validators=[validate_zone],
        help_text=_("Such as Asia/Shanghai."),
    )
    language = models.CharField(_("language"), max_length=8, blank=True, choices=settings.LANGUAGES)
    subject = models.CharField(max_length=512, unique=True, null=True, editable=False)  # noqa: DJ001
    provider_groups = JSONText(
        default=list, editable=False, help_text="Those that the sign-in provider gave."
    )
    is_placeholder = models.BooleanField(
        default=False, editable=False, help_text="Named in a grant, but not added yet."
    )
    is_imported = models.BooleanField(default=False, editable=False, help_text="A file of people added them.")
    department = models.ForeignKey(
        Department,
        verbose_name=_("department"),
        null=True,
        blank=True,
        on_delete=models.PROTECT,
        related_name="members",
    )
    manager = models.ForeignKey(
        "self", verbose_name=_("manager"), null=True, blank=True, on_delete=models.SET_NULL, related_name="+"
    )
    signed_out_at = models.DateTimeField(null=True, editable=False)
    history = history(
        excluded_fields=["password", "last_login", "signed_out_at", "is_imported"], m2m_fields=["groups"]
    )

    class Meta:
        verbose_name, verbose_name_plural = _("user"), _("users")
        ordering = ["username"]

    @property
    def label(self) -> str:
        return self.display_name or self.get_full_name() or self.username

    def save(self, *args: Any, **kwargs: Any) -> None:
        self.addresses = self.addresses or {}
        signing_in = set(kwargs.get("update_fields") or ()) == {"last_login"}
        if signing_in:
            self.skip_history_when_saving = True
        super().save(*args, **kwargs)
        if signing_in:
            del self.skip_history_when_saving
        else:
            self.join_department()

    def clean(self) -> None:
        super().clean()
        own = self.addresses if isinstance(self.addresses, dict) and self.is_active else {}
        others = User.objects.filter(is_active=True).exclude(pk=self.pk) if own else User.objects.none()
        for name, theirs in others.values_list("username", "addresses"):
            for channel in (channel for channel in own if theirs.get(channel) == own[channel]):
                raise ValidationError(CHAT_ID_TAKEN % {"channel": channel, "user": name})

    def _get_session_auth_hash(self, secret: str | None = None) -> str:
        """A browser's session ends when this changes."""
        return sign("sign-in", f"{self.password} {self.signed_out_at}", key=secret)

    def join_department(self) -> None:
        own = [self.department.group] if self.department else []
        current = list(self.groups.filter(department__isnull=False))
        if current != own:
            self.groups.remove(*current)
            self.groups.add(*own)

    @property
    def zone(self) -> ZoneInfo:
        return ZoneInfo(self.time_zone or settings.TIME_ZONE)

    def language_for(self, words: str = "") -> str:
        """That of their words, where they gave some."""
        if re.search("[\u3400-\u9fff]", words):
            return "zh-hans"
        return "en" if re.search("[A-Za-z]{2}", words) else self.language or settings.LANGUAGE_CODE

    @property
    def sees_everything(self) -> bool:
        return self.is_superuser or self.is_auditor


class Agent(Configured, Sealed):
    slug = models.CharField(_("id"), max_length=64, unique=True)
    display_name = models.CharField(_("name"), max_length=200, blank=True)
    runtime = models.CharField(max_length=32, blank=True, help_text="The default tool dialect.")
    session_ttl = models.CharField(_("session length"), max_length=32, default="30m")
    is_active = models.BooleanField(_("active"), default=True)
    probes = models.ManyToManyField(Probe, verbose_name=_("probes"), blank=True, related_name="agents")
    uses = JSONText(null=True, blank=True, help_text="For some of its probes, the only actions that it gets.")
    memory = models.BooleanField(default=False, help_text="Whether MCP offers the note and memory tools.")
    tools = models.CharField(
        max_length=6, default="all", help_text="`search` lists only the gateway's own tools."
    )
    events = JSONText(null=True, blank=True, help_text="Where `call.ended` is posted.")

    history = history(excluded_fields=["applied", "sealed_secrets"], m2m_fields=[probes])

    class Meta:
        verbose_name, verbose_name_plural = _("agent"), _("agents")
        ordering = ["slug"]
        permissions = [("use_agent", "May be acted for by it"), ("own_agent", "Manages it")]

    def __str__(self) -> str:
        return self.display_name or self.slug


class AgentUserGrant(UserGrant):
    content_object = models.ForeignKey(Agent, on_delete=models.CASCADE, related_name="user_grants")


class AgentGroupGrant(GroupGrant):
    content_object = models.ForeignKey(Agent, on_delete=models.CASCADE, related_name="group_grants")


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


class Key(models.Model):
    """A personal key has a user. An agent key has none, and can only open sessions.

    A connection is a personal key with a client. Nobody is shown its token: OAuth tokens stand for it.
    """

    prefix = models.CharField(_("id"), max_length=32, unique=True, editable=False)
    name = models.CharField(
        _("name"), max_length=100, blank=True, help_text=_("What it is for, such as: laptop.")
    )
    token_hash = models.CharField(max_length=64, unique=True, editable=False)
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
    created_at = models.DateTimeField(_("created"), default=timezone.now, editable=False)
    expires_at = models.DateTimeField(_("expires"), null=True, blank=True)
    revoked_at = models.DateTimeField(_("revoked"), null=True, blank=True, editable=False)
    history = history(excluded_fields=["token_hash"])

    token = ""  # not stored: it is known only to whoever has just made the key

    class Meta:
        verbose_name, verbose_name_plural = _("key"), _("keys")
        ordering = ["-created_at"]

    def __str__(self) -> str:
        return self.prefix

    @property
    def status(self) -> str:
        return _status_of(self)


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


class DirectoryKey(models.Model):
    """With it, the company's directory adds and disables people over SCIM. It can do nothing else."""

    prefix = models.CharField(_("id"), max_length=32, unique=True, editable=False)
    name = models.CharField(_("name"), max_length=100, blank=True)
    token_hash = models.CharField(max_length=64, unique=True, editable=False)
    created_at = models.DateTimeField(_("created"), default=timezone.now, editable=False)
    expires_at = models.DateTimeField(_("expires"), null=True, blank=True)
    revoked_at = models.DateTimeField(_("revoked"), null=True, blank=True, editable=False)

    class Meta:
        verbose_name, verbose_name_plural = _("SCIM key"), _("SCIM keys")
        ordering = ["-created_at"]

    def __str__(self) -> str:
        return self.prefix

    @property
    def status(self) -> str:
        return _status_of(self)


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


def _status_of(key: Key | DirectoryKey) -> str:
    if key.revoked_at:
        return "revoked"
    return "expired" if key.expires_at and key.expires_at <= timezone.now() else "active"
