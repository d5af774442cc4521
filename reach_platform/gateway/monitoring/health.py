"""Checking a probe's target."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, replace

from agent_reach import Health
from audit.chain import record
from audit.models import Kind
from probes import outbound
from probes.models import Probe
from probes.outbound import Outcome
from probes.sandbox import pool
from reach_platform.gateway import notifications
from reach_platform.gateway.config import tool_pins
from reach_platform.gateway.models import Alert

_INSPECTION_SECONDS = 10


@dataclass(frozen=True)
class HealthResult:
    health: Health
    latency_ms: int | None = None
    answered: bool = False

    @property
    def passed(self) -> bool:
        return self.health.ok and not self.health.ineffective_guard

    @property
    def detail(self) -> str:
        return f"{self.health.detail} {self.health.ineffective_guard}".strip()


def check_probe(probe: Probe, *, timeout: float, actor: str) -> HealthResult:
    result = _check(probe, probe.slug, timeout=timeout, actor=actor)
    if guard := result.health.ineffective_guard:
        notifications.raise_once(Alert.Kind.GUARD, probe, f"{probe}: {guard}")
    elif result.health.ok and result.latency_ms is not None:
        probe.alerts.filter(kind=Alert.Kind.GUARD, is_open=True).update(is_open=False)
    if probe.kind.pins_actions and result.answered:
        tool_pins.compare(probe, timeout=timeout)
    return result


def protection_warnings(probes: Iterable[Probe], *, actor: str) -> Iterator[str]:
    """What only a target can tell, such as which of its tables are views."""
    for probe in probes:
        if probe.state == Probe.State.ACTIVE and probe.kind.watches_target:
            health = check_probe(probe, timeout=_INSPECTION_SECONDS, actor=actor).health
            yield from (f"{probe}: {text}" for text in (health.ineffective_guard, health.advice) if text)


def check_unsaved(draft: Probe, *, timeout: float, actor: str) -> HealthResult:
    """Under a name of its own in the sandbox, so that its connections can be dropped afterwards."""
    unsaved = Probe(
        slug=f"{draft.slug} (unsaved)",
        type=draft.type,
        config=draft.config,
        sealed_secrets=draft.sealed_secrets,
    )
    try:
        return _check(unsaved, draft.slug, timeout=timeout, actor=actor)
    finally:
        pool.revoke(unsaved.slug)


def survey(probe: Probe, *, timeout: float, actor: str) -> Outcome:
    target = probe.kind.boundary().get("Target", "")
    requested = record(Kind.TOOLS_REQUESTED, {"target": target}, actor=actor, probe=probe.slug)
    return outbound.run("survey", probe, timeout=timeout, recorded=requested)


def _check(probe: Probe, name: str, *, timeout: float, actor: str) -> HealthResult:
    if probe.state != Probe.State.ACTIVE:
        return HealthResult(Health(False, f"The probe is {probe.state}."))
    if missing := probe.missing_secrets():
        return HealthResult(Health(False, f"The probe lacks a credential ({', '.join(missing)}).", "missing"))
    if probe.kind.config.personal_keys() and not probe.secrets.keys() & probe.kind.config.personal_keys():
        return HealthResult(Health(True, "Not contacted: it has only personal credentials."))
    target = probe.kind.boundary().get("Target", "")
    requested = record(Kind.CHECK_REQUESTED, {"target": target}, actor=actor, probe=name)
    outcome = outbound.run("check", probe, timeout=timeout, recorded=requested)
    health = Health(False, outcome.error["message"]) if outcome.error else Health(**outcome.result)
    if outcome.error and outcome.error["details"].get("credential") == "rejected":
        health = replace(health, credential="rejected")
    body = asdict(health) | {"duration_ms": outcome.duration_ms, "stack": outcome.stack}
    record(Kind.CHECK_FINISHED, body, actor=actor, probe=name)
    return HealthResult(health, outcome.duration_ms, answered=not outcome.error)
