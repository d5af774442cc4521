"""Things that need an administrator's attention."""

from django.db import transaction

from audit.actors import Actor
from audit.chain import record
from audit.models import Kind
from probes.models import Probe
from reach_platform.gateway import notifications
from reach_platform.gateway.models import Alert, Call


def raise_alert(kind: Alert.Kind, probe: Probe | None, message: str, *, call: Call | None = None) -> None:
    with transaction.atomic():
        notifications.tell_admins(Alert.objects.create(kind=kind, probe=probe, call=call, message=message))
        record(Kind.ALERT_RAISED, {"alert": kind, "reason": message}, actor="gateway", probe=str(probe or ""))


def raise_once(kind: Alert.Kind, probe: Probe | None, message: str) -> None:
    if not Alert.objects.filter(kind=kind, probe=probe, message=message, is_open=True).exists():
        raise_alert(kind, probe, message)


def dismiss(alert: Alert, *, actor: Actor) -> None:
    with transaction.atomic():
        if Alert.objects.filter(pk=alert.pk, is_open=True).update(is_open=False):
            record(
                Kind.ALERT_DISMISSED,
                {"reason": alert.message},
                actor=actor.label,
                probe=str(alert.probe or ""),
            )
