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

from audit.actors import Actor
from probes.models import Level, Probe
from reach_platform.accounts import grants
from reach_platform.accounts.models import Agent, User
from reach_platform.admin.base.config_admin import report_ended_calls
from reach_platform.admin.base.key_help import HELP
from reach_platform.admin.base.key_names import LABELS
from reach_platform.admin.base.pickers import Picker
from reach_platform.admin.base.record_admin import RecordAdmin, actor, person, require_admin
from reach_platform.admin.connect import steps
from reach_platform.gateway.config.changes import Changes, changing
from reach_platform.gateway.config.diff import save_state, state_of
from reach_platform.gateway.config.users import add_user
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
        initial=True,
    )

    def __init__(self, probe: Probe, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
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


class PersonForm(forms.Form):
    prefix = "person"
    username = forms.CharField(label=gettext_lazy("Username"), max_length=150)
    password = forms.CharField(
        label=gettext_lazy("Password"), widget=forms.PasswordInput({"autocomplete": "new-password"})
    )
    use_required_attribute = False


def access_view(admin: RecordAdmin, request: HttpRequest, object_id: str) -> HttpResponse:
    require_admin(request)
    probe: Probe = admin.row_or_404(request, object_id)
    stored, agent = state_of(probe), probe.agents.first() or Agent.objects.filter(is_active=True).first()
    shown = {
        "allow": stored["allow"] or [grants.label(person(request))],
        "approvers": stored["approvers"] or None,
    }
    shown["agent"] = agent.slug if agent else "assistant"
    adding = "add_person" in request.POST
    form, newcomer = (
        AccessForm(probe, None if adding else request.POST or None, initial=shown),
        PersonForm(request.POST if adding else None),
    )
    if adding:
        form.initial = {name: request.POST.get(name, "") for name in form.fields}
        if added := _add_person(newcomer, actor(request)):
            form.initial["approvers"] = f"{form.initial['approvers']}\n{added}".strip()
            messages.success(request, _("Added: %s.") % added)
            newcomer = PersonForm()
    elif form.is_valid():
        with changing(actor(request)) as changes:
            _save(Probe.objects.get(pk=probe.pk), form.cleaned_data, changes)
        report_ended_calls(request, changes.ended_calls)
        return redirect(steps.address("try", probe))
    context = {
        "form": form,
        "newcomer": newcomer,
        "agents": Agent.objects.all()[:100],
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


def _add_person(form: PersonForm, by: Actor) -> str | None:
    try:
        return grants.label(add_user(**form.cleaned_data, actor=by)) if form.is_valid() else None
    except ValidationError as error:
        form.add_error(None, error.messages)
        return None


def _save(probe: Probe, typed: dict[str, Any], changes: Changes) -> None:
    allow = [*map(grants.parse_principal, typed["allow"])]
    lists: dict[str, Any] = {
        "allow": allow,
        "approvers": [*map(grants.parse_approver, typed["approvers"] or ())],
    }
    changes.watch(probe)
    save_state(
        probe, state_of(probe) | lists | ({"exposure": Probe.Exposure.OPEN.value} if typed["open"] else {})
    )
    agent = Agent.objects.filter(slug=typed["agent"]).first() or Agent()
    state = (
        state_of(agent) if agent.pk else draft_agent(AgentEntry(id=typed["agent"], acts_for=allow), []).state
    )
    changes.watch(agent)
    save_state(agent, state | {"probes": [*state["probes"], probe.slug]})
