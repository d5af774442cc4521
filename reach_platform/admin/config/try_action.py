"""Trying an action. It is a real call through the one pipeline, with the administrator as its user."""

from datetime import timedelta
from typing import Any

from django import forms
from django.http import HttpRequest, HttpResponse
from django.utils import timezone
from django.utils.translation import gettext as _

from audit.timeline import shown
from probes.models import Action
from reach_platform.accounts import credentials
from reach_platform.accounts.models import Agent, Key, Session
from reach_platform.admin.base.param_fields import PREFIX, field_for, typed
from reach_platform.admin.base.record_admin import RecordAdmin, actor, person, require_owner
from reach_platform.admin.base.wording import error_text
from reach_platform.admin.config.source_advice import suggested_fields
from reach_platform.admin.connect import steps
from reach_platform.gateway.access.request import CallRequest
from reach_platform.gateway.calls.submit import dry_run, submit
from reach_platform.gateway.config.changes import issue_key
from reach_platform.gateway.errors import Problem
from reach_platform.gateway.models import Call
from reach_platform.gateway.policy import teams

_KEY_LIFE = timedelta(minutes=30)


def _session(request: HttpRequest, agent: Agent) -> Session:
    """On a short-lived key that nobody is shown."""
    now, address, name = timezone.now(), request.META.get("REMOTE_ADDR"), f"trying:{agent.pk}"
    lasting = Session.objects.filter(expires_at__gt=now, key__revoked_at=None)
    session = lasting.filter(pk=request.session[name]).first() if name in request.session else None
    if session is None:
        token = issue_key(
            Key(agent=agent, user=person(request), pilot=True, expires_at=now + _KEY_LIFE),
            actor=actor(request),
        )
        opened = credentials.authenticate(token, client_ip=address)
        assert isinstance(opened, Session)
        session, request.session[name] = opened, str(opened.id)
    session.client_ip = address
    return session


def try_view(admin: RecordAdmin, request: HttpRequest, object_id: str) -> HttpResponse:
    require_owner(request)
    action: Action = admin.row_or_404(request, object_id)
    require_owner(request, action)
    form, agents = forms.Form(request.POST or None), teams.in_view(action.probe.agents.filter(is_active=True))
    form.fields["agent"] = forms.ModelChoiceField(
        agents, label=_("Agent"), to_field_name="slug", empty_label=None
    )
    form.fields |= {
        PREFIX + name: field_for(action.parameters, name) for name in action.parameters.get("properties", {})
    }
    if action.require_utterance:
        form.fields["utterance"] = forms.CharField(label=_("The request, in your words"), max_length=2000)
    outcome: dict[str, Any] = {}
    if form.is_valid():
        session, words = _session(request, form.cleaned_data["agent"]), form.cleaned_data.get("utterance", "")
        call_request = CallRequest(
            session, action.name, typed(form), utterance=words, reason="Tried in the admin."
        )
        answer = dry_run(call_request, read_facts=True) if "dry_run" in request.POST else submit(call_request)
        if isinstance(answer, Call):
            told = (
                error_text(answer.error["code"], answer.error["message"])
                if answer.error
                else answer.redactor(answer.result)
            )
            outcome = {
                "suggested_fields": suggested_fields(action),
                "call": answer,
                "told": told is not None and shown(told, indent=2),
            }
        else:
            problem = answer if isinstance(answer, Problem) else answer.problem
            waits = not isinstance(answer, Problem) and answer.requirements
            would = _("It would wait for people.") if waits else _("It would run at once.")
            outcome = {"told": shown(error_text(problem.code, problem.message)) if problem else would}
    outcome |= steps.frame("try", action.probe) if steps.is_connecting(request) else {}
    intro = _("This is a real call, made as you. You need a grant for it like anyone else.")
    return admin.page(request, "try", action, title=_("Try %s") % action, intro=intro, form=form, **outcome)
