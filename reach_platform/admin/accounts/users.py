"""Users, groups and departments."""

from collections.abc import Iterable
from functools import partial
from typing import Any

from django import forms
from django.contrib import admin, messages
from django.contrib.auth.admin import UserAdmin as DjangoUserAdmin
from django.contrib.auth.models import Group
from django.core.exceptions import ValidationError
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.utils.http import urlencode
from django.utils.translation import gettext_lazy as _
from unfold.forms import AdminPasswordChangeForm, UserCreationForm

from reach_platform.accounts import grants, mfa
from reach_platform.accounts.models import Department, User
from reach_platform.admin.accounts.user_import import import_view
from reach_platform.admin.base.config_admin import ConfigAdmin
from reach_platform.admin.base.config_form import ConfigForm
from reach_platform.admin.base.record_admin import actor, person, require_admin, url_of
from reach_platform.admin.layout.sites import site
from reach_platform.gateway.config import groups, leaving
from reach_platform.gateway.config.changes import changing
from reach_platform.gateway.config.users import (
    disable_user,
    end_access,
    require_another_admin,
    reset_second_factor,
)
from reach_platform.manifest.validation.dependencies import mentions_of

_DETAILS = ("display_name", "email", "addresses", "time_zone", "language")
_ROLE: Any = (
    _("Role"),
    {"fields": ["department", "manager", "groups", "is_superuser", "is_auditor", "is_active"]},
)


def _left_behind(mentions: Iterable[str]) -> list[str]:
    return [_("The old name is written in %s, which would stop applying.") % place for place in mentions]


class UserForm(ConfigForm):
    def clean(self) -> None:
        super().clean()
        if not (self.cleaned_data.get("is_superuser") and self.cleaned_data.get("is_active")):
            require_another_admin(self.instance)

    def broken_dependents(self) -> list[str]:
        renamed = "username" in self.changed_data
        faults = _left_behind(mentions_of(f"user:{self.initial['username']}")) if renamed else []
        if "is_active" in self.changed_data and not self.cleaned_data["is_active"]:
            faults += leaving.effects_of_disabling(self.instance)
        return faults


class ResetForm(forms.Form):
    end_keys = forms.BooleanField(
        label=_("Also end their keys and connections, which may be on the lost device"),
        required=False,
        initial=True,
    )


@admin.register(User, site=site)
class UserAdmin(ConfigAdmin, DjangoUserAdmin):
    form, add_form, change_password_form = UserForm, UserCreationForm, AdminPasswordChangeForm
    actions = None
    list_display = [
        "username",
        "display_name",
        "email",
        "department",
        "is_superuser",
        "is_auditor",
        "is_active",
    ]
    list_filter = ["is_active", "department", "is_superuser", "is_auditor"]
    list_select_related = ["department"]
    search_fields = ["username", "display_name", "email"]
    filter_horizontal = ()
    list_before_template = "admin/reach/list_tools.html"
    autocomplete_fields = ["groups", "manager"]
    fieldsets = [(None, {"fields": ["username", *_DETAILS]}), _ROLE]
    add_fieldsets = [(None, {"fields": ["username", "password1", "password2"]}), _ROLE]

    def get_form(self, request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
        form = super().get_form(request, *args, **kwargs)
        if field := form.base_fields.get("is_superuser"):
            field.label, field.help_text = (
                _("Administrator"),
                _("Configures everything. It grants neither calling nor approving."),
            )
        return form

    def formfield_for_manytomany(self, db_field: Any, request: HttpRequest, **kwargs: Any) -> Any:
        return super().formfield_for_manytomany(db_field, request, queryset=_plain_groups(), **kwargs)

    def save_model(self, request: HttpRequest, obj: User, form: Any, change: bool) -> None:
        obj.is_placeholder = obj.is_placeholder and not obj.is_active
        super().save_model(request, obj, form, change)
        if not obj.is_active:
            end_access(obj, self.changes(request))

    def save_related(self, request: HttpRequest, form: Any, formsets: Any, change: bool) -> None:
        own = [form.instance.department.group] if form.instance.department else []
        form.instance.groups.set([*form.cleaned_data["groups"], *own])

    def links(self, request: HttpRequest, row: User) -> dict[str, Any]:
        access = f"{reverse('admin:accounts_agent_access')}?{urlencode({'user': row.username})}"
        password = {"../password/": _("Set a password")} if person(request).is_superuser else {}
        return {access: _("Who can do what")} | password

    def stopped(self, row: User) -> str:
        return "" if row.is_active or row.is_placeholder else str(_("This person is disabled."))

    def buttons(self, request: HttpRequest, row: User) -> dict[str, Any]:
        if not (person(request).is_superuser and row.is_active and row != request.user):
            return {}
        return ({"reset_mfa": _("Reset the second factor")} if mfa.has_factor(row) else {}) | {
            "stop": _("Disable")
        }

    def ask_reset_mfa(self, request: HttpRequest, user: User) -> HttpResponse:
        require_admin(request)
        return self.page(
            request,
            "confirm",
            user,
            title=_("Reset the second factor of %s?") % user,
            intro=_(
                "Their passkeys, app and recovery codes stop working, and they are signed out everywhere."
            ),
            consequences=leaving.effects_of_ending_keys(user),
            form=ResetForm(),
            hidden={"asked": "yes"},
            submit=_("Reset the second factor"),
        )

    def do_reset_mfa(self, request: HttpRequest, user: User) -> None:
        require_admin(request)
        # A box that is not ticked is not sent, so its absence counts only on the page that showed it.
        keep_keys = "asked" in request.POST and not request.POST.get("end_keys")
        reset_second_factor(user, actor=actor(request), keep_keys=keep_keys)
        messages.success(
            request, _("The second factor is removed, and this person is signed out everywhere.")
        )
        messages.info(
            request,
            _("Their keys and connections still work.")
            if keep_keys
            else _("Their keys and connections have ended."),
        )

    def ask_stop(self, request: HttpRequest, user: User) -> HttpResponse:
        require_admin(request)
        return self.page(
            request,
            "confirm",
            user,
            title=_("Disable %s?") % user,
            intro=_(
                "They are signed out, and cannot sign in. Enabling them again brings back nothing that has ended."
            ),
            consequences=leaving.effects_of_disabling(user),
            submit=_("Disable"),
        )

    def do_stop(self, request: HttpRequest, user: User) -> None:
        require_admin(request)
        try:
            disable_user(user, actor=actor(request))
        except ValidationError as error:
            messages.error(request, error.messages[0])
        else:
            messages.success(request, _("This person is disabled, and their keys and sessions have ended."))

    def get_urls(self) -> list[Any]:
        return [self.route("import/", partial(import_view, self)), *super().get_urls()]

    def user_change_password(self, request: HttpRequest, id: str, form_url: str = "") -> HttpResponse:
        if request.method != "POST":
            return super().user_change_password(request, id, form_url)
        with changing(actor(request)) as changes:
            changes.watch(self.row_or_404(request, id))
            return super().user_change_password(request, id, form_url)


def _plain_groups() -> QuerySet[Group]:
    return Group.objects.filter(department__isnull=True).order_by("name")


class NamedForm(ConfigForm):
    def clean_name(self) -> str:
        """A name must be one that a grant can spell, and that nobody could take for another."""
        try:
            name = grants.parse_principal(f"group:{self.cleaned_data['name']}").partition(":")[2]
        except ValueError as error:
            raise forms.ValidationError(str(error)) from None
        others = type(self.instance).objects.exclude(pk=self.instance.pk).values_list("name", flat=True)
        alike = [other for other in others if grants.folded(other) == grants.folded(name)]
        if alike and "name" in self.changed_data:
            raise forms.ValidationError(_("%s exists already.") % alike[0])
        return name

    def broken_dependents(self) -> list[str]:
        renamed = self.instance.pk and "name" in self.changed_data
        return (
            _left_behind(mentions_of(f"{self.instance._meta.model_name}:{self.initial['name']}"))
            if renamed
            else []
        )


@admin.register(Group, site=site)
class GroupAdmin(ConfigAdmin):
    form = NamedForm
    fields = ["name", "members"]
    readonly_fields = ["members"]
    search_fields = ordering = ["name"]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Group]:
        return super().get_queryset(request) & _plain_groups()

    def buttons(self, request: HttpRequest, row: Group) -> dict[str, Any]:
        alike = groups.look_alikes(row) if person(request).is_superuser else []
        return {"merge": _("Merge into %s") % alike[0].name} if alike else {}

    def do_merge(self, request: HttpRequest, group: Group) -> HttpResponse | None:
        require_admin(request)
        alike, mentions = groups.look_alikes(group), _left_behind(mentions_of(grants.label(group)))
        for mention in mentions:
            messages.error(request, mention)
        if mentions or not alike:
            return None
        groups.merge(group, into=alike[0], actor=actor(request))
        messages.success(request, _("Its members and grants have moved to this group."))
        return redirect(url_of(alike[0]))

    @admin.display(description=_("members"))
    def members(self, group: Group) -> str:
        return ", ".join(group.user_set.values_list("username", flat=True)[:500]) if group.pk else ""


@admin.register(Department, site=site)
class DepartmentAdmin(ConfigAdmin):
    form = NamedForm
    list_display = fields = ["name", "head"]
    list_select_related = ["head"]
    search_fields = ["name"]
    autocomplete_fields = ["head"]
