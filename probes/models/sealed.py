from django.db import models

from probes import vault


class Sealed(models.Model):
    sealed_secrets = models.TextField(blank=True, editable=False)

    class Meta:
        abstract = True

    @property
    def secrets(self) -> dict[str, str]:
        return vault.unseal(self.sealed_secrets)

    @secrets.setter
    def secrets(self, secrets: dict[str, str]) -> None:
        self.sealed_secrets = vault.seal(secrets)
