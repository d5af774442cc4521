"""The last two steps: trying one call, and getting the key."""

import re

from django import forms
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.utils.translation import gettext as _

from probes.models import Probe
from reach_platform.accounts import credentials, grants
from reach_platform.accounts.client_setup import mcp_configurations, snippets
from reach_platform.accounts.models import Key, User
from reach_platform.admin.base.pickers import Picker
from reach_platform.admin.base.record_admin import RecordAdmin, actor, person, require_admin, url_of
from reach_platform.admin.connect import steps
from reach_platform.gateway.config.changes import issue_key


def try_view(admin: RecordAdmin, request: HttpRequest, object_id: str) -> HttpResponse:
    require_admin(request)
    probe: Probe = admin.row_or_404(request, object_id)
    choices = [
        (f"{reverse('admin:probes_action_try', args=[action.pk])}?connect=1", action.title or action.name)
        for action in probe.actions.filter(is_active=True).order_by("effect", "name")[:200]
    ]
    return admin.page(
        request, "choose", probe, question=_("Try one call"), choices=choices, **steps.frame("try", probe)
    )


def key_view(admin: RecordAdmin, request: HttpRequest, object_id: str) -> HttpResponse:
    require_admin(request)
    probe: Probe = admin.row_or_404(request, object_id)
    form, frame = forms.Form(request.POST or None), steps.frame("key", probe)
    form.fields["agent"] = forms.ModelChoiceField(
        probe.agents.filter(is_active=True), label=_("Agent"), empty_label=None
    )
    form.fields["user"] = Picker(
        "users", label=_("The person it acts for"), required=True, initial=[grants.label(person(request))]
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
        if len(users) == 1 and not groups:
            key = Key(agent=form.cleaned_data["agent"], user=User.objects.get(pk=users[0]), name=probe.slug)
            token = issue_key(key, actor=actor(request), key_id=key_id)
            ways = {"mcp": mcp_configurations(token), "snippets": snippets(token)}
            return admin.page(request, "new_key", probe, token=token, **ways, **frame)
        form.add_error("user", _("Pick one person."))
    intro = _("With this key the agent calls as that person, with their grants.")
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
