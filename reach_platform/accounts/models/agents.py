"""Agents, and whom they may act for."""

from django.db import models
from django.utils.translation import gettext_lazy as _

from audit.actors import history
from audit.fields import JSONText
from probes.configured import Configured, GroupGrant, UserGrant
from probes.models import Probe, Sealed


class Agent(Configured, Sealed):
    slug = models.CharField(_("id"), max_length=64, unique=True)
    display_name = models.CharField(_("name"), max_length=200, blank=True)
    runtime = models.CharField(max_length=32, blank=True, help_text="The default tool dialect.")
    session_ttl = models.CharField(_("session length"), max_length=32, default="30m")
    is_active = models.BooleanField(_("active"), default=True)
    probes = models.ManyToManyField(Probe, verbose_name=_("probes"), blank=True, related_name="agents")
    uses = JSONText(null=True, blank=True, help_text="For some of its probes, the only actions that it gets.")
    memory = models.BooleanField(default=False, help_text="Whether MCP offers the note and memory tools.")
    tools = models.CharField(
        max_length=6, default="all", help_text="`search` lists only the gateway's own tools."
    )
    events = JSONText(null=True, blank=True, help_text="Where `call.ended` is posted.")

    history = history(excluded_fields=["applied", "sealed_secrets"], m2m_fields=[probes])

    class Meta:
        verbose_name, verbose_name_plural = _("agent"), _("agents")
        ordering = ["slug"]
        permissions = [("use_agent", "May be acted for by it"), ("own_agent", "Manages it")]

    def __str__(self) -> str:
        return self.display_name or self.slug


class AgentUserGrant(UserGrant):
    content_object = models.ForeignKey(Agent, on_delete=models.CASCADE, related_name="user_grants")


class AgentGroupGrant(GroupGrant):
    content_object = models.ForeignKey(Agent, on_delete=models.CASCADE, related_name="group_grants")
