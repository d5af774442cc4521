"""The page that says what an agent can do for a person."""

from django import forms
from django.core.paginator import Paginator
from django.db.models import Exists, OuterRef
from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext_lazy as _

from probes.models import Action
from reach_platform.accounts.models import Agent, User
from reach_platform.admin.base.record_admin import RecordAdmin, require_reader_or_owner
from reach_platform.gateway.access import explain
from reach_platform.gateway.config.users import find_person
from reach_platform.gateway.policy import teams


class Question(forms.Form):
    agent = forms.ModelChoiceField(
        Agent.objects.all(), label=_("Agent"), to_field_name="slug", empty_label=None
    )
    user = forms.CharField(label=_("Username or email"))
    action = forms.CharField(label=_("Only actions whose name contains"), required=False)

    def clean_user(self) -> User:
        if found := find_person(self.cleaned_data["user"]):
            return found
        raise forms.ValidationError(_("Nobody has this username, and no one person has this email."))


def access_view(admin: RecordAdmin, request: HttpRequest) -> HttpResponse:
    require_reader_or_owner(request)
    form, answer = Question(request.GET if "user" in request.GET else None, initial=request.GET.dict()), {}
    form.fields["agent"].queryset = teams.in_view(Agent.objects.all())  # type: ignore[attr-defined]
    if form.is_valid():
        agent, user = form.cleaned_data["agent"], form.cleaned_data["user"]
        actions = teams.in_view(Action.objects.filter(name__icontains=form.cleaned_data["action"])).exclude(
            probe__state="retired"
        )
        listed = Exists(agent.probes.filter(pk=OuterRef("probe")))
        page = Paginator(
            actions.select_related("probe__health").order_by(listed.desc(), "name"), 25
        ).get_page(request.GET.get("p"))
        answer = {
            "notes": explain.general_notes(agent, user),
            "verdicts": explain.explain(agent, user, list(page)),
            "page": page,
        }
    title = _("What can this agent do for this person?")
    return admin.page(
        request, "access", None, title=title, form=form, method="get", submit=_("Explain"), **answer
    )
