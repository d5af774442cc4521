"""Users, groups and departments."""

from typing import Any

from django import forms
from django.contrib import admin, messages
from django.contrib.auth.admin import UserAdmin as DjangoUserAdmin
from django.contrib.auth.models import Group
from django.core.exceptions import ValidationError
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.urls import reverse
from django.utils.http import urlencode
from django.utils.translation import gettext_lazy as _
from unfold.forms import AdminPasswordChangeForm, UserCreationForm

from reach_platform.accounts import grants
from reach_platform.accounts.models import Department, User
from reach_platform.admin.roles import ConfigAdmin, actor, person, require_admin
from reach_platform.admin.sites import site
from reach_platform.gateway.configuration import changing
from reach_platform.gateway.people import disable_user, end_access
from reach_platform.gateway.roster import import_people

_DETAILS = ("display_name", "email", "addresses", "time_zone", "language")
_ROLE: Any = (_("Role"), {"fields": ["department", "groups", "is_superuser", "is_auditor", "is_active"]})


class RosterForm(forms.Form):
    file = forms.FileField(
        label=_("CSV or Excel file"),
        help_text=_(
            "Columns: username, and any of name, email, department, head, groups, time zone, language, "
            "feishu, dingtalk, slack. A blank cell changes nothing."
        ),
    )


@admin.register(User, site=site)
class UserAdmin(ConfigAdmin, DjangoUserAdmin):
    form, add_form, change_password_form = forms.ModelForm, UserCreationForm, AdminPasswordChangeForm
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
    autocomplete_fields = ["groups"]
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

    def buttons(self, request: HttpRequest, row: User) -> dict[str, Any]:
        return (
            {"stop": _("Disable")}
            if person(request).is_superuser and row.is_active and row != request.user
            else {}
        )

    def do_stop(self, request: HttpRequest, user: User) -> None:
        require_admin(request)
        disable_user(user, actor=actor(request))
        messages.success(request, _("This person is disabled, and their keys and sessions have ended."))

    def get_urls(self) -> list[Any]:
        return [self.route("import/", self._import), *super().get_urls()]

    def _import(self, request: HttpRequest) -> HttpResponse:
        require_admin(request)
        title, form = _("Import people"), RosterForm(request.POST or None, request.FILES or None)
        if form.is_valid():
            file = form.cleaned_data["file"]
            try:
                done = import_people(file.name, file.read(), actor=actor(request))
            except ValidationError as error:
                form.add_error(None, error)
            else:
                said = _("Added %(added)d, updated %(updated)d.") % {
                    "added": done.added,
                    "updated": done.updated,
                }
                notes = [_("Ignored column: %s") % heading for heading in done.ignored_columns]
                return self.page(request, "imported", None, title=title, said=said, notes=notes, link="../")
        return self.page(request, "form", None, title=title, form=form, submit=_("Import"))

    def user_change_password(self, request: HttpRequest, id: str, form_url: str = "") -> HttpResponse:
        if request.method != "POST":
            return super().user_change_password(request, id, form_url)
        with changing(actor(request)) as changes:
            changes.watch(self.row_or_404(request, id))
            return super().user_change_password(request, id, form_url)


def _plain_groups() -> QuerySet[Group]:
    return Group.objects.filter(department__isnull=True).order_by("name")


class NamedForm(forms.ModelForm):
    def clean_name(self) -> str:
        """A name must be one that a grant can spell."""
        try:
            return grants.parse_principal(f"group:{self.cleaned_data['name']}").partition(":")[2]
        except ValueError as error:
            raise forms.ValidationError(str(error)) from None


@admin.register(Group, site=site)
class GroupAdmin(ConfigAdmin):
    form = NamedForm
    fields = ["name", "members"]
    readonly_fields = ["members"]
    search_fields = ordering = ["name"]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Group]:
        return super().get_queryset(request) & _plain_groups()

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
