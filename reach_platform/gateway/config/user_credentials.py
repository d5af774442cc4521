"""People's own credentials for probes that act with them."""

from django.db import transaction

from audit.actors import Actor
from audit.chain import record
from audit.models import Kind
from probes import vault
from probes.credentials import target_digest
from probes.models import Action, Credential, Probe
from reach_platform.accounts import grants
from reach_platform.accounts.models import User
from reach_platform.gateway.limits import cache
from reach_platform.gateway.review import voiding


def probes_needing_credential(user: User) -> list[Probe]:
    """Those that this person may call and that need a credential of theirs."""
    by_action = Action.objects.filter(grants.held_by(user, Action, "call"), own_allow=True).values("probe")
    active = Probe.objects.filter(state=Probe.State.ACTIVE)
    granted = active.filter(grants.held_by(user, Probe, "call")) | active.filter(pk__in=by_action)
    return [probe for probe in granted if probe.config.get("personal_credentials")]


def store_credential(probe: Probe, user: User, secrets: dict[str, str]) -> None:
    """No secrets removes it."""
    with transaction.atomic():
        Credential.objects.filter(probe=probe, user=user).delete()
        if secrets:
            sealed = vault.seal(secrets)
            Credential.objects.create(
                probe=probe, user=user, target=target_digest(probe), sealed_secrets=sealed
            )
        cache.clear([probe.pk])
        body = {"change": "stored" if secrets else "removed"}
        record(
            Kind.CREDENTIAL_CHANGED,
            body,
            actor=Actor.person(user).label,
            user=user.username,
            probe=probe.slug,
        )
    voiding.end_void_calls([user], actor=Actor.person(user))
