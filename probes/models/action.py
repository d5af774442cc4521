"""An action, and who may call it."""

from functools import lru_cache
from typing import Any

from django.db import models
from django.utils.translation import gettext_lazy as _

from agent_reach import exact_json
from audit.actors import history
from audit.fields import JSONText
from probes.configured import GroupGrant, UserGrant
from probes.kinds.base import Kind
from probes.kinds.undo import Blocker
from probes.models.probe import Probe
from probes.models.settings import DEFAULTS, Level, Mode, Settings
from probes.units import byte_count, seconds

SLOW_SECONDS, SHORTEST_ADAPTIVE = 600.0, 5.0


@lru_cache(maxsize=4096)
def _definition(kind: Kind, definition: str) -> Any:
    return kind.definition(exact_json.loads(definition))


class Action(Settings):
    class Effect(models.TextChoices):
        READ = "read", _("Read")
        WRITE = "write", _("Write")

    class Withheld(models.TextChoices):
        UNSEEN = "unseen", _("Its server has not been reached yet.")
        CHANGED = "changed", _("Its server has changed its description or schema.")
        MISSING = "missing", _("Its server does not offer it.")

    probe = models.ForeignKey(
        Probe, verbose_name=_("probe"), on_delete=models.PROTECT, related_name="actions"
    )
    name = models.CharField(_("name"), max_length=64, unique=True)
    title = models.CharField(max_length=200, blank=True)
    description = models.TextField(blank=True)
    is_active = models.BooleanField(_("active"), default=True)
    effect = models.CharField(_("effect"), max_length=5, choices=Effect)
    parameters = JSONText(default=dict, blank=True, help_text="A JSON Schema of type object.")
    definition = JSONText(
        default=dict, blank=True, help_text="The keys of the probe's type, as in the manifest."
    )
    risk = JSONText(default=list, blank=True)
    cost = JSONText(null=True, blank=True)
    snapshot = JSONText(null=True, blank=True, help_text="A read that shows what this write changes.")
    facts = JSONText(null=True, blank=True, help_text="Reads whose results the rules can use.")
    computed = JSONText(null=True, blank=True, help_text="Parameters that the agent works out itself.")
    needs_source = JSONText(
        null=True, blank=True, help_text="Parameters that say who or what is affected, or false."
    )
    trusted_fields = JSONText(
        null=True, blank=True, help_text="The fields of an untrusted result that outsiders cannot write."
    )
    undo = JSONText(null=True, blank=True, help_text="The write that puts this one back, or false.")
    summary = JSONText(null=True, blank=True, help_text="One line for inboxes and notices.")
    standing_approvals = JSONText(null=True, blank=True, help_text="The most that one may cover.")
    examples = JSONText(default=list, blank=True)
    sensitive = JSONText(default=list, blank=True, help_text="Parameter and result fields masked in logs.")
    editable = JSONText(default=list, blank=True)
    ignore_changes = JSONText(default=list, blank=True)
    require_utterance = models.BooleanField(default=False)
    auto_when = models.TextField(blank=True)
    absent_when = models.TextField(blank=True, default="")
    # An empty list of its own means nobody, which differs from inheriting the probe's.
    own_allow = models.BooleanField(default=False, editable=False)
    own_approvers = models.BooleanField(default=False, editable=False)
    measured = JSONText(null=True, editable=False)
    # For a tool of a wrapped server: its definition as accepted, and as the server gives it now if that differs.
    pinned = JSONText(null=True, editable=False)
    offered = JSONText(null=True, editable=False)
    withheld = models.CharField(_("withheld"), max_length=8, choices=Withheld, blank=True, editable=False)

    history = history(excluded_fields=["applied", "measured", "pinned", "offered"])

    class Meta:
        verbose_name, verbose_name_plural = _("action"), _("actions")
        ordering = ["name"]
        permissions = [("call_action", "May call it"), ("approve_action", "May approve its calls")]

    def __str__(self) -> str:
        return self.name

    def save(self, *args: Any, **kwargs: Any) -> None:
        self.update_withheld()
        super().save(*args, **kwargs)

    def update_withheld(self) -> None:
        if not self.probe.kind.is_pinned(self.defined):
            self.pinned, self.offered, self.withheld = None, None, ""
        elif self.pinned is None and not self.withheld:
            self.withheld = self.Withheld.UNSEEN.value

    @property
    def parameters_are_known(self) -> bool:
        return bool(
            self.parameters.get("properties")
            or self.pinned
            or not self.probe.type
            or not self.probe.kind.is_pinned(self.defined)
        )

    def setting(self, name: str) -> Any:
        if (value := getattr(self, name)) in (None, ""):
            value = getattr(self.probe, name)
        return DEFAULTS.get(name) if value in (None, "") else value

    @property
    def defined(self) -> Any:
        """`definition`, in the shape of its probe's type."""
        return _definition(self.probe.kind, exact_json.dumps(self.definition))

    @property
    def is_write(self) -> bool:
        return self.effect == self.Effect.WRITE

    @property
    def level(self) -> int:
        level = self.setting("auth_level")
        if self.risks and level in (None, Level.IMMEDIATE):
            return Level.APPROVE.value
        return int(level or (self.probe.kind.write_level if self.is_write else Level.IMMEDIATE))

    @property
    def risks(self) -> list[str]:
        kind = self.probe.kind
        return list(dict.fromkeys([*self.risk, *kind.risks(self.defined)]))

    @property
    def all_labels(self) -> list[str]:
        """An action adds to its probe's labels. Only an empty list takes away those of the probe's type."""
        has_default = self.probe.type and [] not in (self.probe.labels, self.labels)
        default = self.probe.kind.default_labels(self.is_write) if has_default else ()
        return sorted({*default, *(self.probe.labels or ()), *(self.labels or ())})

    @property
    def runs_on_worker(self) -> bool:
        return bool(self.setting("slow") or self.probe.kind.keeps_sessions)

    @property
    def overrides(self) -> bool:
        return bool(self.setting("permission_mode") == Mode.OVERRIDE)

    @property
    def longest_seconds(self) -> float:
        unset = not (self.timeout or self.probe.timeout)
        if unset and self.probe.type and self.probe.kind.usual_timeout:
            return seconds(self.probe.kind.usual_timeout)
        return SLOW_SECONDS if unset and self.setting("slow") else seconds(self.setting("timeout"))

    @property
    def timeout_seconds(self) -> float:
        """Where nobody set it, an HTTP action gets three times its mean latency, within bounds."""
        unset = not (self.timeout or self.probe.timeout or self.setting("slow"))
        if unset and self.measured and self.probe.type == "http":
            return float(
                min(max(3 * self.measured["latency_ms"] / 1000, SHORTEST_ADAPTIVE), self.longest_seconds)
            )
        return self.longest_seconds

    @property
    def result_limit(self) -> int:
        return byte_count(self.setting("max_result_size"))

    @property
    def dedupe_seconds(self) -> float:
        return seconds(
            self.setting("dedupe_window")
            or ("10m" if "funds" in self.risk else self.probe.kind.collapses_for or "0")
        )

    @property
    def own_facts(self) -> tuple[str, ...]:
        return self.probe.kind.own_facts(self.defined) if self.probe.type else ()

    @property
    def fact_names(self) -> list[str]:
        return [*(self.facts or ()), *self.own_facts]

    @property
    def linked_actions(self) -> set[str]:
        """Those that its facts, its snapshot and its undo name."""
        return {link["action"] for link in (self.snapshot, self.undo, *(self.facts or {}).values()) if link}

    @property
    def has_snapshot(self) -> bool:
        kind = self.probe.kind
        return bool(self.snapshot) or (self.is_write and kind.observes(self.defined))

    @property
    def undo_blocker(self) -> Blocker | None:
        """Why none of its calls can be undone, if the configuration alone says so."""
        if not self.is_write:
            return Blocker.NOT_A_WRITE
        if self.undo is None:
            return self.probe.kind.undo_blocker(self.defined)
        return None if self.undo else Blocker.SWITCHED_OFF

    @property
    def derives_undo(self) -> bool:
        return self.undo is None and self.undo_blocker is None

    def address(self, params: dict[str, Any]) -> str:
        kind = self.probe.kind
        return kind.address(self.defined, params)


class ActionUserGrant(UserGrant):
    content_object = models.ForeignKey(Action, on_delete=models.CASCADE, related_name="user_grants")


class ActionGroupGrant(GroupGrant):
    content_object = models.ForeignKey(Action, on_delete=models.CASCADE, related_name="group_grants")
