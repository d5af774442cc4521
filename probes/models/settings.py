"""The settings that a probe and its actions share, and their defaults."""

from typing import Any

from django.db import models

from audit.fields import JSONText
from probes.configured import Configured


class Level(models.IntegerChoices):
    IMMEDIATE = 1, "1: runs at once"
    CONFIRM = 2, "2: the requester confirms"
    APPROVE = 3, "3: other people approve"


class Mode(models.TextChoices):
    DELEGATE = "delegate", "delegate: acts as the user"
    OVERRIDE = "override", "override: acts as the service account"


DEFAULTS: dict[str, Any] = {
    "quorum": 1,
    "approval_ttl": "24h",
    "permission_mode": Mode.DELEGATE.value,
    "timeout": "10s",
    "slow": False,
    "max_result_size": "1MB",
    "rate_limit": "5/s",
    "user_rate_limit": "60/m",
    "cache_ttl": "0",
}


def _setting(example: str) -> Any:
    return models.CharField(max_length=32, blank=True, help_text=f"For example {example}.")


class Settings(Configured):
    """Set on a probe and overridden on an action. Empty means inherited, or else the default."""

    auth_level = models.PositiveSmallIntegerField(choices=Level, null=True, blank=True)
    quorum = models.PositiveSmallIntegerField(null=True, blank=True)
    approval_ttl = _setting("24h")
    permission_mode = models.CharField(max_length=8, choices=Mode, blank=True)
    override_reason = models.TextField(blank=True)
    timeout = _setting("10s")
    slow = models.BooleanField(null=True, blank=True)
    max_result_size = _setting("1MB")
    rate_limit = _setting("5/s")
    user_rate_limit = _setting("60/m")
    cache_ttl = _setting("5m")
    dedupe_window = _setting("10m")
    notify_via = models.CharField(max_length=64, blank=True)
    labels = JSONText(null=True, blank=True, help_text="What a session has seen once it gets a result.")
    escalate = JSONText(null=True, blank=True, help_text="Who may also decide, and after how long.")
    result = JSONText(null=True, blank=True, help_text="What a model may see of a result.")
    fresh_mfa = models.BooleanField(null=True, blank=True)
    approve_in_chat = models.BooleanField(null=True, blank=True)
    department_head_approves = models.BooleanField(default=False, editable=False)
    manager_approves = models.BooleanField(default=False, editable=False)

    class Meta:
        abstract = True
