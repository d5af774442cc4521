"""Withdrawing a probe, and bringing it back."""

from audit.actors import Actor
from probes.models import Probe
from reach_platform.gateway.config.changes import changing
from reach_platform.gateway.models import CANCELLABLE, Call
from reach_platform.gateway.review.decisions import cancel


def _set_state(probe: Probe, state: Probe.State, actor: Actor) -> None:
    with changing(actor) as changes:
        probe.refresh_from_db()
        changes.watch(probe)
        probe.state = state.value
        probe.save()


def revoke_probe(probe: Probe, *, actor: Actor) -> int:
    """Returns how many calls were cancelled. Each process drops its own connections on seeing the state."""
    why = f"The probe {probe.slug} was revoked, so this did not run. Tell the user."
    waiting = list(probe.calls.filter(status__in=CANCELLABLE).values_list("pk", flat=True))
    cancelled = sum(isinstance(cancel(call_id=call_id, actor=actor, why=why), Call) for call_id in waiting)
    _set_state(probe, Probe.State.REVOKED, actor)  # which ends any call that came meanwhile
    probe.tokens.all().delete()
    return cancelled


def restore_probe(probe: Probe, *, actor: Actor) -> None:
    _set_state(probe, Probe.State.ACTIVE, actor)
