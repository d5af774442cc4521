"""Keys. An administrator makes any; anyone else makes their own, which expire."""

import re
from datetime import timedelta
from functools import partial
from typing import Any

from django import forms
from django.contrib import admin, messages
from django.db.models import Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils import timezone
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from reach_platform.accounts import credentials, grants
from reach_platform.accounts.client_setup import mcp_configurations, snippets
from reach_platform.accounts.models import Agent, DirectoryKey, Key, User
from reach_platform.admin.accounts.connections import consent_view
from reach_platform.admin.base.config_admin import ConfigAdmin
from reach_platform.admin.base.config_form import ConfigForm
from reach_platform.admin.base.record_admin import (
    RecordAdmin,
    actor,
    is_owner,
    person,
    require_admin,
    require_owner,
    url_of,
)
from reach_platform.admin.layout.sites import site
from reach_platform.gateway.config.changes import issue_key, revoke_key
from reach_platform.gateway.policy import teams

_MOST_OWN = 20


class KeyForm(ConfigForm):
    def clean_expires_at(self) -> Any:
        if (moment := self.cleaned_data["expires_at"]) and moment <= timezone.now():
            raise forms.ValidationError(_("This time has passed, so the key would never work."))
        return moment


def _agents_for(user: User) -> QuerySet[Agent]:
    return grants.agents_for(user) | Agent.objects.filter(pk__in=teams.owned_by(user, Agent), is_active=True)


def _key_id(request: HttpRequest) -> str:
    """Chosen when the form is drawn, so that sending it twice makes one key."""
    given = request.POST.get("key_id", "")
    return given if re.fullmatch("[0-9a-f]{10}", given) else credentials.new_key_id()


@admin.register(Key, site=site)
class KeyAdmin(ConfigAdmin):
    open_to_everyone = True
    form = KeyForm
    list_display = ["prefix", "name", "kind", "agent", "user", "state", "created_at", "expires_at"]
    list_select_related = ["agent", "user"]
    search_fields = ["prefix", "name", "agent__slug", "user__username"]
    add_fieldsets = [(None, {"fields": ["name", "agent", "user", "pilot", "expires_at"]})]
    fields = [
        "prefix",
        "name",
        "kind",
        "agent_name",
        "user_name",
        "pilot",
        "created_at",
        "expires_at",
        "revoked_at",
    ]
    autocomplete_fields = ["user"]

    @admin.display(description=gettext_lazy("status"))
    def state(self, key: Key) -> str:
        return {"active": _("Active"), "expired": _("Expired"), "revoked": _("Revoked")}[key.status]

    @admin.display(description=gettext_lazy("type"))
    def kind(self, key: Key) -> str:
        if key.client_id:
            return _("Connection")
        return _("Personal key") if key.user_id else _("Agent key")

    def get_urls(self) -> list[Any]:
        return [self.route("authorize/", partial(consent_view, self)), *super().get_urls()]

    # As text, since a key's owner may not open the pages of agents and users.
    @admin.display(description=gettext_lazy("agent"))
    def agent_name(self, key: Key) -> str:
        return str(key.agent)

    @admin.display(description=gettext_lazy("user"))
    def user_name(self, key: Key) -> str:
        return str(key.user or "—")

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> list[str]:
        return self.fields if obj else []

    def stopped(self, row: Key) -> str:
        return "" if row.status == "active" else self.state(row)

    def render_change_form(self, request: HttpRequest, context: Any, *args: Any, **kwargs: Any) -> Any:
        context["key_id"] = _key_id(request)
        return super().render_change_form(request, context, *args, **kwargs)

    def own_rows(self, rows: Any, user: User) -> QuerySet[Key]:
        return rows.filter(Q(user=user) | Q(agent__in=teams.owned_by(user, Agent)))

    def has_add_permission(self, request: HttpRequest) -> bool:
        return person(request).is_superuser or _agents_for(person(request)).exists()

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def add_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        user, key_id = person(request), _key_id(request)
        if made := self.get_queryset(request).filter(prefix__in=credentials.prefixes_of(key_id)).first():
            messages.info(
                request, _("This key was made already, and is shown only once. If it is lost, revoke it.")
            )
            return redirect(url_of(made))
        if user.is_superuser or not self.has_add_permission(request):
            return super().add_view(request, *args, **kwargs)
        form = forms.Form(request.POST or None, initial={"days": 30})
        form.fields["name"] = forms.CharField(label=_("Name"), max_length=100, required=False)
        form.fields["agent"] = forms.ModelChoiceField(_agents_for(user), label=_("Agent"), empty_label=None)
        form.fields["days"] = forms.IntegerField(label=_("Days until it expires"), min_value=1, max_value=90)
        if is_owner(request):
            form.fields["for_host"] = forms.BooleanField(
                label=_("An agent key, with which its host opens sessions for the people in acts_for"),
                required=False,
            )
        for_host = form.is_valid() and form.cleaned_data.get("for_host")
        if form.is_valid() and not (for_host or grants.acts_for(form.cleaned_data["agent"], user)):
            form.add_error("agent", _("This agent may not act for you. Ask an administrator to add you."))
        if (
            form.is_valid()
            and user.keys.filter(client=None, revoked_at=None, expires_at__gt=timezone.now()).count()
            >= _MOST_OWN
        ):
            form.add_error(None, _("You have too many keys. Revoke one first."))
        if not form.is_valid():
            intro = _("Whoever has this key can act as you through that agent.")
            return self.page(
                request,
                "form",
                None,
                title=_("A key of your own"),
                intro=intro,
                form=form,
                hidden={"key_id": key_id},
                submit=_("Create"),
            )
        expires_at = timezone.now() + timedelta(days=form.cleaned_data["days"])
        key = Key(
            agent=form.cleaned_data["agent"],
            user=None if for_host else user,
            expires_at=expires_at,
            self_made=not for_host,
            name=form.cleaned_data["name"],
        )
        return self._shown_once(request, key, issue_key(key, actor=actor(request), key_id=key_id))

    def changeform_view(
        self, request: HttpRequest, object_id: Any = None, *args: Any, **kwargs: Any
    ) -> HttpResponse:
        if object_id is None or request.method == "POST":
            require_admin(request)  # the form that can name any user
        return super().changeform_view(request, object_id, *args, **kwargs)

    def save_model(self, request: HttpRequest, obj: Key, form: Any, change: bool) -> None:
        request.token = credentials.mint(obj, _key_id(request))  # type: ignore[attr-defined]
        super().save_model(request, obj, form, change)

    def response_add(self, request: HttpRequest, obj: Key, post_url_continue: Any = None) -> HttpResponse:
        return self._shown_once(request, obj, request.token)  # type: ignore[attr-defined]

    def _shown_once(self, request: HttpRequest, key: Key, token: str) -> HttpResponse:
        # In this response only: a message would pass through the session or a cookie.
        return self.page(
            request,
            "new_key",
            key,
            token=token,
            mcp=key.user and mcp_configurations(token),
            snippets=key.user and snippets(token),
        )

    def buttons(self, request: HttpRequest, row: Key) -> dict[str, Any]:
        may = row.user == request.user or teams.manages(person(request), row.agent)
        return {"revoke": _("Revoke")} if may and not row.revoked_at else {}

    def do_revoke(self, request: HttpRequest, key: Key) -> None:
        if key.user != request.user:
            require_owner(request, key.agent)
        revoke_key(key, actor=actor(request))
        messages.success(request, _("The key is revoked, and its sessions have ended."))


@admin.register(DirectoryKey, site=site)
class DirectoryKeyAdmin(RecordAdmin):
    """`reach key create --scim` makes them."""

    list_display = fields = ["prefix", "name", "created_at", "expires_at", "revoked_at"]

    def buttons(self, request: HttpRequest, row: DirectoryKey) -> dict[str, Any]:
        return {"revoke": _("Revoke")} if person(request).is_superuser and not row.revoked_at else {}

    def do_revoke(self, request: HttpRequest, key: DirectoryKey) -> None:
        require_admin(request)
        revoke_key(key, actor=actor(request))
