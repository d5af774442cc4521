"""People, and their departments."""

import re
from typing import Any
from zoneinfo import ZoneInfo

from django.conf import settings
from django.contrib.auth.models import AbstractUser, Group
from django.core.exceptions import ValidationError
from django.db import models
from django.utils.translation import gettext_lazy as _
from simple_history import register

from audit.actors import Attributed, history
from audit.fields import JSONText
from audit.signing import sign

# A department is a group under this prefix, so `group:sales` never admits the sales department.
DEPARTMENT_PREFIX = "department:"
CHANNELS = ("feishu", "dingtalk", "slack")

CHAT_ID_TAKEN = _("A chat id belongs to one person, and %(user)s has this %(channel)s id.")

register(Group, app="reach_platform.accounts", bases=[Attributed])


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
