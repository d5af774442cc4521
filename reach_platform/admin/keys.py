"""Keys. An administrator makes any; anyone else makes their own, which expire."""

from datetime import timedelta
from typing import Any

from django import forms
from django.contrib import admin, messages
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.utils import timezone
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from reach_platform.accounts import credentials, grants
from reach_platform.accounts.client_setup import mcp_configurations
from reach_platform.accounts.models import Agent, Key, User
from reach_platform.admin.roles import ConfigAdmin, actor, person, require_admin
from reach_platform.admin.sites import site
from reach_platform.gateway.configuration import issue_key, revoke_key

_MOST_OWN = 20


@admin.register(Key, site=site)
class KeyAdmin(ConfigAdmin):
    open_to_everyone = True
    list_display = ["prefix", "agent", "user", "state", "created_at", "expires_at"]
    list_select_related = ["agent", "user"]
    search_fields = ["prefix", "agent__slug", "user__username"]
    add_fieldsets = [(None, {"fields": ["agent", "user", "pilot", "expires_at"]})]
    fields = ["prefix", "agent", "user", "pilot", "created_at", "expires_at", "revoked_at"]
    autocomplete_fields = ["user"]

    @admin.display(description=gettext_lazy("status"))
    def state(self, key: Key) -> str:
        return {"active": _("Active"), "expired": _("Expired"), "revoked": _("Revoked")}[key.status]

    def own_rows(self, rows: Any, user: User) -> QuerySet[Key]:
        return rows.filter(user=user)

    def has_add_permission(self, request: HttpRequest) -> bool:
        return person(request).is_superuser or _agents_for(person(request)).exists()

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def add_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        user = person(request)
        if user.is_superuser or not self.has_add_permission(request):
            return super().add_view(request, *args, **kwargs)
        form = forms.Form(request.POST or None, initial={"days": 30})
        form.fields["agent"] = forms.ModelChoiceField(_agents_for(user), label=_("Agent"), empty_label=None)
        form.fields["days"] = forms.IntegerField(label=_("Days until it expires"), min_value=1, max_value=90)
        if (
            form.is_valid()
            and user.keys.filter(revoked_at=None, expires_at__gt=timezone.now()).count() >= _MOST_OWN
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
                submit=_("Create"),
            )
        expires_at = timezone.now() + timedelta(days=form.cleaned_data["days"])
        key = Key(agent=form.cleaned_data["agent"], user=user, expires_at=expires_at, self_made=True)
        return self._shown_once(request, key, issue_key(key, actor=actor(request)))

    def changeform_view(
        self, request: HttpRequest, object_id: Any = None, *args: Any, **kwargs: Any
    ) -> HttpResponse:
        if object_id is None or request.method == "POST":
            require_admin(request)  # the form that can name any user
        return super().changeform_view(request, object_id, *args, **kwargs)

    def save_model(self, request: HttpRequest, obj: Key, form: Any, change: bool) -> None:
        request.token = credentials.mint(obj)  # type: ignore[attr-defined]
        super().save_model(request, obj, form, change)

    def response_add(self, request: HttpRequest, obj: Key, post_url_continue: Any = None) -> HttpResponse:
        return self._shown_once(request, obj, request.token)  # type: ignore[attr-defined]

    def _shown_once(self, request: HttpRequest, key: Key, token: str) -> HttpResponse:
        # In this response only: a message would pass through the session or a cookie.
        return self.page(request, "new_key", key, token=token, mcp=key.user and mcp_configurations(token))

    def buttons(self, request: HttpRequest, row: Key) -> dict[str, Any]:
        may = person(request).is_superuser or row.user == request.user
        return {"revoke": _("Revoke")} if may and not row.revoked_at else {}

    def do_revoke(self, request: HttpRequest, key: Key) -> None:
        if key.user != request.user:
            require_admin(request)
        revoke_key(key, actor=actor(request))
        messages.success(request, _("The key is revoked, and its sessions have ended."))


def _agents_for(user: User) -> QuerySet[Agent]:
    return Agent.objects.filter(grants.held_by(user, Agent, "use"), is_active=True)
