"""Encrypting everything that is stored encrypted under the newest encryption key."""

from typing import Any

from django.apps import apps

from probes import vault
from probes.models import Sealed


def reseal(*, erase_unreadable: bool = False) -> tuple[int, list[str]]:
    """How many rows were done, and those that no configured key opens."""
    done, unreadable = 0, []
    models: list[Any] = [model for model in apps.get_models() if issubclass(model, Sealed)]
    for model in models:
        for key in list(model.objects.exclude(sealed_secrets="").values_list("pk", flat=True)):
            for row in model.objects.filter(pk=key):  # one at a time, since some are large
                # A row that has changed meanwhile was sealed by whoever changed it.
                unchanged = model.objects.filter(pk=key, sealed_secrets=row.sealed_secrets)
                if secrets := vault.unseal_large(row.sealed_secrets):
                    done += unchanged.update(sealed_secrets=vault.seal(secrets))
                else:
                    unreadable.append(f"{model._meta.verbose_name} {row}")
                    if erase_unreadable:
                        unchanged.update(sealed_secrets="")
    return done, unreadable
