"""Saying who may call a new system and who approves, and which agent gets it."""

from typing import Any

from django import forms
from django.contrib import messages
from django.core.exceptions import ValidationError
from django.db.models import Q
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from probes.models import Level, Probe
from reach_platform.accounts import grants
from reach_platform.accounts.models import Agent, User
from reach_platform.admin.base.config_admin import report_ended_calls
from reach_platform.admin.base.key_help import HELP
from reach_platform.admin.base.key_names import LABELS
from reach_platform.admin.base.pickers import Picker
from reach_platform.admin.base.record_admin import RecordAdmin, actor, person, require_admin
from reach_platform.admin.connect import steps
from reach_platform.admin.connect.newcomers import GroupForm, PersonForm
from reach_platform.gateway.config.changes import Changes, changing
from reach_platform.gateway.config.diff import save_state, state_of
from reach_platform.gateway.policy import teams
from reach_platform.manifest.validation.drafts import draft_agent
from reach_platform.manifest.validation.schema import AgentEntry, identifier


def _same_one_person(*lists: list[str]) -> bool:
    people = [
        set(User.objects.filter(Q(pk__in=users) | Q(groups__in=groups)).values_list("pk", flat=True))
        for users, groups in map(grants.existing, lists)
    ]
    return all(people) and len(set.union(*people)) == 1


class AccessForm(forms.Form):
    allow = Picker("people", label=LABELS["allow"], help_text=HELP["allow"], required=True)
    approvers = Picker("approvers", label=LABELS["approvers"], help_text=HELP["approvers"])
    agent = forms.CharField(
        label=gettext_lazy("The agent that gets it"),
        help_text=gettext_lazy("A new name makes a new agent."),
        widget=forms.TextInput({"list": "agents"}),
    )
    open = forms.BooleanField(
        label=gettext_lazy("Open it now, whatever its score for health and security"),
        required=False,
    )

    def __init__(self, probe: Probe, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if probe.exposure == Probe.Exposure.OPEN:
            del self.fields["open"]
        else:
            now = Probe.Exposure(probe.health.exposure).label
            self.fields["open"].help_text = _("Without a tick, it stays as it is: %s.") % now
        self._needs_approvers = any(
            action.level == Level.APPROVE and not action.own_approvers
            for action in probe.actions.filter(is_active=True)
        )

    def clean_agent(self) -> str:
        try:
            return identifier(self.cleaned_data["agent"])
        except ValueError as error:
            raise ValidationError(str(error)) from None

    def clean(self) -> None:
        allow, approvers = (self.cleaned_data.get(key) or [] for key in ("allow", "approvers"))
        named = [name for name in approvers if ":" in name]  # others, such as a manager, depend on the caller
        alone = not approvers or (named == approvers and _same_one_person(allow, named))
        if self._needs_approvers and alone and not self.has_error("approvers"):
            self.add_error(
                "approvers", _("Its writes need someone else to approve them. Pick or add a person.")
            )


def _as_stored(probe: Probe, admin: User) -> dict[str, Any]:
    stored, listing = state_of(probe), teams.in_view(probe.agents.all()).first()
    agent = listing or teams.in_view(Agent.objects.filter(is_active=True)).first()
    return {
        "allow": stored["allow"] or [grants.label(admin)],
        "approvers": stored["approvers"] or None,
        "agent": agent.slug if agent else "assistant" if admin.is_superuser else f"{probe.slug}-bot"[:64],
        "open": probe.exposure == Probe.Exposure.AUTO and listing is None,  # only while it is being connected
    }


def access_view(admin: RecordAdmin, request: HttpRequest, object_id: str) -> HttpResponse:
    probe = steps.probe_of(admin, request, object_id)
    newcomers = {kind.prefix: kind(None) for kind in (PersonForm, GroupForm) if person(request).is_superuser}
    adding = next((kind for kind in (PersonForm, GroupForm) if f"add_{kind.prefix}" in request.POST), None)
    form = AccessForm(
        probe, None if adding else request.POST or None, initial=_as_stored(probe, person(request))
    )
    if adding:
        require_admin(request)
        form.initial = {name: request.POST.get(name, "") for name in form.fields}
        newcomer = adding(request.POST)
        if added := newcomer.add(actor(request)):
            form.initial[newcomer.joins] = f"{form.initial[newcomer.joins]}\n{added}".strip()
            messages.success(request, _("Added: %s.") % added)
        else:
            newcomers[adding.prefix] = newcomer
    elif form.is_valid():
        with changing(actor(request)) as changes:
            _save(Probe.objects.get(pk=probe.pk), form.cleaned_data, changes, person(request))
        report_ended_calls(request, changes.ended_calls)
        return redirect(steps.address("try", probe))
    context = {
        "form": form,
        "newcomers": newcomers,
        "agents": teams.in_view(Agent.objects.all())[:100],
        "submit": _("Continue"),
    }
    return admin.page(
        request,
        "connect_access",
        probe,
        title=_("Who may call and approve"),
        **context,
        **steps.frame("access", probe),
    )


def _save(probe: Probe, typed: dict[str, Any], changes: Changes, user: User) -> None:
    allow = [*map(grants.parse_principal, typed["allow"])]
    lists: dict[str, Any] = {
        "allow": allow,
        "approvers": [*map(grants.parse_approver, typed["approvers"] or ())],
    }
    changes.watch(probe)
    save_state(
        probe,
        state_of(probe) | lists | ({"exposure": Probe.Exposure.OPEN.value} if typed.get("open") else {}),
    )
    agent = Agent.objects.filter(slug=typed["agent"]).first() or Agent()
    state = (
        state_of(agent)
        if agent.pk
        else draft_agent(AgentEntry(id=typed["agent"], acts_for=allow if user.is_superuser else []), []).state
    )
    changes.watch(agent)
    save_state(agent, state | {"probes": [*state["probes"], probe.slug]})
