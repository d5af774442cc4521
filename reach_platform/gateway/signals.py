"""Words to a running call from other requests. They go through the database, so any process may take those."""

from datetime import timedelta
from typing import Any

from django.utils import timezone

from probes.connections import release_connection
from reach_platform.gateway.fingerprints import sha256_of
from reach_platform.gateway.models import Signal

_KEPT_FOR = timedelta(minutes=15)


def send(*name: object, value: Any = True) -> None:
    Signal.objects.bulk_create([Signal(sha256_of([*map(str, name)]), value)], ignore_conflicts=True)


def take(*name: object) -> Any:
    """None unless it has been sent."""
    signal = Signal.objects.filter(pk=sha256_of([*map(str, name)])).first()
    if signal:
        signal.delete()
    release_connection()
    return signal and signal.value


def forget_old() -> None:
    Signal.objects.filter(sent_at__lt=timezone.now() - _KEPT_FOR).delete()
