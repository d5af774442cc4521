"""Whether this process holds the keys that its database was written with."""

from django.conf import settings

from audit.models import Body
from audit.signing import is_signed
from probes import vault
from probes.models import Probe

_LATEST = 20  # more than one, so that a single altered event stops nothing


def not_among_keys(variable: str) -> str:
    home = settings.REACH_HOME
    return f"is not in {variable if home.variables().get(variable) else home.state / 'keys.json'}"


def mismatch() -> str | None:
    """Under other keys, a process would write events and secrets that no other could verify or read."""
    bodies = Body.objects.select_related("event").order_by("-pk")[:_LATEST]
    if bodies and not any(is_signed("event", b.event.signed_text(b.text), b.event.digest) for b in bodies):
        return f"The key that signed this database's audit log {not_among_keys('REACH_SECRET_KEY')}."
    sealed = Probe.objects.exclude(sealed_secrets="").values_list("sealed_secrets", flat=True)
    if sealed and not any(map(vault.unseal, sealed)):
        return f"The key that encrypted this database's secrets {not_among_keys('REACH_ENCRYPTION_KEYS')}."
    return None
