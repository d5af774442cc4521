"""What a probe signs in with, apart from its own secrets."""

from django.conf import settings
from django.db import models
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from probes.models.probe import Probe
from probes.models.sealed import Sealed


class Credential(Sealed):
    """One person's own credential for one probe."""

    probe = models.ForeignKey(
        Probe, verbose_name=_("probe"), on_delete=models.CASCADE, related_name="credentials"
    )
    user = models.ForeignKey(settings.AUTH_USER_MODEL, on_delete=models.CASCADE, related_name="+")
    target = models.CharField(max_length=64, help_text="The digest of the target that it was given for.")

    class Meta:
        verbose_name, verbose_name_plural = _("credential"), _("credentials")
        constraints = [models.UniqueConstraint(fields=["probe", "user"], name="one_credential_each")]

    def __str__(self) -> str:
        return f"{self.user} at {self.probe}"


class Token(Sealed):
    """An access token, and the refresh token that came with it."""

    key = models.CharField(max_length=64, primary_key=True)
    probe = models.ForeignKey(Probe, verbose_name=_("probe"), on_delete=models.CASCADE, related_name="tokens")
    fresh_until = models.DateTimeField(default=timezone.now)
    leased_until = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return f"token for {self.probe}"
