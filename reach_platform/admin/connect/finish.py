"""The last two steps: trying one call, and getting the key."""

import re
from collections.abc import Iterable
from datetime import timedelta

from django import forms
from django.contrib import messages
from django.db.models import Q
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.utils import timezone
from django.utils.translation import gettext as _

from probes.models import Probe
from reach_platform.accounts import credentials, grants
from reach_platform.accounts.client_setup import mcp_configurations, snippets
from reach_platform.accounts.models import Agent, Key, User
from reach_platform.admin.base.pickers import Picker
from reach_platform.admin.base.record_admin import RecordAdmin, actor, person, url_of
from reach_platform.admin.connect import steps
from reach_platform.gateway.config.changes import issue_key
from reach_platform.gateway.policy import catalogue, teams

_MOST_ACTIONS, _MOST_CALLERS = 200, 5
_OWNERS_KEY = timedelta(days=90)  # as any key that people make for themselves


def _granted(probe: Probe, agents: Iterable[Agent], user: User) -> set[int]:
    actions = (catalogue.granted(agent, user).filter(probe=probe) for agent in agents)
    return {pk for found in actions for pk in found.values_list("pk", flat=True)}


def _some_callers(probe: Probe) -> list[User]:
    named = {
        name
        for action in probe.actions.filter(is_active=True)[:_MOST_ACTIONS]
        for name in grants.callers(action)
    }
    users, groups = grants.existing(named)
    people = User.objects.filter(Q(pk__in=users) | Q(groups__in=groups), is_active=True)
    return list(people.distinct().order_by("username")[:_MOST_CALLERS])


def _who_may_call(probe: Probe) -> str:
    if names := ", ".join(user.username for user in _some_callers(probe)):
        return _("Among those who may: %s.") % names
    return _("Nobody may yet. Under Who, pick a person, or a group that has members.")


def try_view(admin: RecordAdmin, request: HttpRequest, object_id: str) -> HttpResponse:
    probe = steps.probe_of(admin, request, object_id)
    own = _granted(probe, teams.in_view(probe.agents.filter(is_active=True)), person(request))
    choices = [
        (f"{reverse('admin:probes_action_try', args=[action.pk])}?connect=1", action.title or action.name)
        for action in probe.actions.filter(pk__in=own).order_by("effect", "name")[:_MOST_ACTIONS]
    ]
    advice = _(
        "A trial is made as you, and you may not call this system. "
        "Add yourself under Who, or go on and make a key for someone who may."
    )
    return admin.page(
        request,
        "choose",
        probe,
        question=_("Try one call"),
        choices=choices,
        notes=[] if own else [advice, _who_may_call(probe)],
        **steps.frame("try", probe),
    )


def key_view(admin: RecordAdmin, request: HttpRequest, object_id: str) -> HttpResponse:
    probe = steps.probe_of(admin, request, object_id)
    form, frame = forms.Form(request.POST or None), steps.frame("key", probe)
    agents = teams.in_view(probe.agents.filter(is_active=True))
    form.fields["agent"] = forms.ModelChoiceField(agents, label=_("Agent"), empty_label=None)
    suggested = [person(request)] if _granted(probe, agents, person(request)) else _some_callers(probe)[:1]
    form.fields["user"] = Picker(
        "users",
        label=_("The person it acts for"),
        required=True,
        single=True,
        initial=[*map(grants.label, suggested)] or None,
    )
    # Chosen when the form is drawn, so that sending it twice makes one key.
    key_id = (
        given
        if re.fullmatch("[0-9a-f]{10}", given := request.POST.get("key_id", ""))
        else credentials.new_key_id()
    )
    if made := Key.objects.filter(prefix__in=credentials.prefixes_of(key_id)).first():
        return redirect(url_of(made))
    if form.is_valid():
        users, groups = grants.existing([*map(grants.parse_principal, form.cleaned_data["user"])])
        agent, user = form.cleaned_data["agent"], User.objects.filter(pk__in=users, is_active=True).first()
        if user is None or len(users) > 1 or groups:
            form.add_error("user", _("Pick one person."))
        elif not _granted(probe, [agent], user):
            fault = (
                _("%s may not call this system, so the key would have none of its actions.") % user.username
            )
            form.add_error("user", f"{fault} {_who_may_call(probe)}")
        else:
            token = issue_key(
                Key(
                    agent=agent,
                    user=user,
                    name=probe.slug,
                    expires_at=None if person(request).is_superuser else timezone.now() + _OWNERS_KEY,
                ),
                actor=actor(request),
                key_id=key_id,
            )
            ways = {"mcp": mcp_configurations(token), "snippets": snippets(token)}
            return admin.page(request, "new_key", probe, token=token, **ways, **frame)
    intro = _("With this key the agent calls as that person, with their grants.")
    if probe.health.exposure != Probe.Exposure.OPEN:
        messages.warning(
            request, _("This system is not open, so a key will not reach it yet. Open it under Who.")
        )
    return admin.page(
        request,
        "form",
        probe,
        title=_("Key"),
        intro=intro,
        form=form,
        hidden={"key_id": key_id},
        submit=_("Create"),
        **frame,
    )
