"""MCP clients that sign in with OAuth: the page where a person agrees, and the list of clients."""

from typing import Any

from django import forms
from django.contrib import admin, messages
from django.http import HttpRequest, HttpResponse
from django.urls import reverse
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from reach_platform.accounts import grants, oauth_urls
from reach_platform.accounts.models import Agent, OAuthClient, OAuthToken, User
from reach_platform.admin.base.record_admin import RecordAdmin, actor, person, require_admin
from reach_platform.admin.layout.sites import site
from reach_platform.gateway.config import oauth
from reach_platform.gateway.policy import catalogue

_MOST_LISTED = 50


def _abilities(agent: Agent, user: User) -> dict[str, Any]:
    """Writes first, since they matter most to whoever is about to agree."""
    actions = catalogue.granted(agent, user).select_related("probe").order_by("-effect", "name")
    return {"agent": agent, "actions": actions[:_MOST_LISTED], "more": max(actions.count() - _MOST_LISTED, 0)}


def consent_view(keys: RecordAdmin, request: HttpRequest) -> HttpResponse:
    asked, user = oauth_urls.consent_request(request.GET.get("request", "")), person(request)
    frame = {"title": _("Connect a client"), "opts": None}  # or the page is headed by the list of keys
    if asked is None or (client := oauth.usable_client(asked["client_id"])) is None:
        return keys.page(request, "consent", None, **frame)
    form, agents = forms.Form(request.POST or None), grants.agents_for(user)
    form.fields["agent"] = forms.ModelChoiceField(agents)
    if "deny" in request.POST:
        answer = {"error": "access_denied"}
    elif form.is_valid():
        answer = {"code": oauth.issue_code(client, asked, user=user, agent=form.cleaned_data["agent"])}
    else:
        # Only the chosen agent is described, since a company may have hundreds.
        chosen = agents.filter(slug=request.GET.get("agent", "")).first() or agents.first()
        shown = {
            "client": client,
            "destination": oauth.destination(asked["redirect_uri"]),
            "through": chosen and _abilities(chosen, user),
            "others": [agent for agent in agents.only("slug", "display_name") if agent != chosen],
            "idle_days": oauth.LIFETIMES[OAuthToken.Kind.REFRESH].days,
        }
        return keys.page(request, "consent", None, **frame, **shown)
    # Django's own redirect refuses an app's scheme.
    location = oauth_urls.back_to_client(asked["redirect_uri"], state=asked["state"], **answer)
    return HttpResponse(status=302, headers={"Location": location})


@admin.register(OAuthClient, site=site)
class OAuthClientAdmin(RecordAdmin):
    list_display = ["name", "addresses", "is_blocked", "created_at"]
    fields = ["id", *list_display]
    search_fields = ["name"]

    @admin.display(description=gettext_lazy("redirect addresses"))
    def addresses(self, client: OAuthClient) -> str:
        return ", ".join(client.metadata["redirect_uris"])

    def links(self, request: HttpRequest, row: OAuthClient) -> dict[str, Any]:
        return {f"{reverse('admin:accounts_key_changelist')}?client={row.pk}": _("Its connections")}

    def buttons(self, request: HttpRequest, row: OAuthClient) -> dict[str, Any]:
        if not person(request).is_superuser:
            return {}
        return {"unblock": _("Unblock")} if row.is_blocked else {"block": _("Block")}

    def do_block(self, request: HttpRequest, client: OAuthClient) -> None:
        require_admin(request)
        oauth.set_blocked(client, blocked=True, actor=actor(request))
        messages.success(request, _("The client is blocked, and its connections are revoked."))

    def do_unblock(self, request: HttpRequest, client: OAuthClient) -> None:
        require_admin(request)
        oauth.set_blocked(client, blocked=False, actor=actor(request))
        messages.success(request, _("People can connect this client again."))
