"""A probe, who may use it, and what it has seen of its target."""

from functools import cached_property, lru_cache

from django.db import models
from django.utils.translation import gettext_lazy as _

from agent_reach import exact_json
from audit.actors import history
from audit.fields import JSONText
from probes.configured import GroupGrant, UserGrant
from probes.kinds import kind_named
from probes.kinds.base import Kind
from probes.models.sealed import Sealed
from probes.models.settings import Settings


@lru_cache(maxsize=1024)
def _kind(name: str, slug: str, config: str) -> Kind:
    kind = kind_named(name)
    return kind(slug, kind.Config.model_validate(exact_json.loads(config)))


class Probe(Settings, Sealed):
    """Its secrets are in this row, so that a call always reads a target and its credential together."""

    class State(models.TextChoices):
        ACTIVE = "active", _("Active")
        REVOKED = "revoked", _("Revoked")
        RETIRED = "retired", _("Retired: no manifest lists it")

    class Exposure(models.TextChoices):
        AUTO = "auto", _("Auto")
        OPEN = "open", _("Open")
        PILOT = "pilot", _("Pilot")
        CLOSED = "closed", _("Closed")

    slug = models.CharField(_("id"), max_length=64, unique=True)
    type = models.CharField(_("type"), max_length=16)
    version = models.CharField(max_length=32, blank=True)
    description = models.TextField(blank=True)
    state = models.CharField(_("state"), max_length=8, choices=State, default=State.ACTIVE.value)
    exposure = models.CharField(max_length=8, choices=Exposure, default=Exposure.AUTO.value)
    max_in_flight = models.PositiveIntegerField(null=True, blank=True)
    config = JSONText(default=dict, blank=True, help_text="The keys of this type, as in the manifest.")
    defined_by = models.CharField(max_length=64, blank=True, editable=False)
    shared_with = JSONText(default=list, blank=True, help_text="The agents of other owners that may use it.")
    history = history(excluded_fields=["applied", "sealed_secrets", "defined_by"])

    class Meta:
        verbose_name, verbose_name_plural = _("probe"), _("probes")
        ordering = ["slug"]
        permissions = [
            ("call_probe", "May call its actions"),
            ("approve_probe", "May approve its calls"),
            ("own_probe", "Manages it"),
        ]

    def __str__(self) -> str:
        return self.slug

    @cached_property
    def kind(self) -> Kind:
        """Built without the secrets: only the sandbox contacts a target."""
        return _kind(self.type, self.slug, exact_json.dumps(self.config))

    def missing_secrets(self) -> list[str]:
        """Of the service account. With personal credentials, it need not have those that users supply."""
        config = self.kind.config
        return list(config.missing(dict.fromkeys(config.personal_keys(), "theirs") | self.secrets))


class TargetRecord(models.Model):
    """What a probe has seen of its target, such as the tables of a database."""

    probe = models.OneToOneField(Probe, primary_key=True, on_delete=models.CASCADE, related_name="+")
    seen = JSONText(null=True)

    def __str__(self) -> str:
        return f"target of {self.probe}"


class ProbeUserGrant(UserGrant):
    content_object = models.ForeignKey(Probe, on_delete=models.CASCADE, related_name="user_grants")


class ProbeGroupGrant(GroupGrant):
    content_object = models.ForeignKey(Probe, on_delete=models.CASCADE, related_name="group_grants")
