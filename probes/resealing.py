"""Encrypting every stored secret under the newest encryption key."""

from probes import vault
from probes.models import Credential, Probe, Token


def reseal(*, erase_unreadable: bool = False) -> tuple[int, list[str]]:
    """How many rows were done, and those that no configured key opens."""
    done, unreadable = 0, []
    for model in (Probe, Credential, Token):
        for row in list(model.objects.exclude(sealed_secrets="")):
            # A row that has changed meanwhile was sealed by whoever changed it.
            unchanged = model.objects.filter(pk=row.pk, sealed_secrets=row.sealed_secrets)
            if secrets := row.secrets:
                done += unchanged.update(sealed_secrets=vault.seal(secrets))
            else:
                unreadable.append(f"{model._meta.verbose_name} {row}")
                if erase_unreadable:
                    unchanged.update(sealed_secrets="")
    return done, unreadable
