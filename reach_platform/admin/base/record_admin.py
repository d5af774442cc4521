"""Who sees and changes what. Administrators and owners change, auditors read, and others see their own rows."""

import re
from collections.abc import Callable
from typing import Any, ClassVar, cast

from django.contrib import messages
from django.core.exceptions import PermissionDenied
from django.core.paginator import Paginator
from django.db.models import Model, QuerySet
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import redirect
from django.template.response import TemplateResponse
from django.urls import URLPattern, path, reverse
from django.utils.text import capfirst
from django.utils.translation import gettext as _
from unfold.admin import ModelAdmin
from unfold.widgets import UnfoldAdminTextareaWidget

from audit.actors import Actor
from audit.fields import JSONText
from reach_platform.accounts.models import User
from reach_platform.admin.base.history import versions_on
from reach_platform.admin.base.typed_addresses import AddressForm
from reach_platform.admin.base.wording import error_text
from reach_platform.gateway.config import stale
from reach_platform.gateway.errors import Problem
from reach_platform.gateway.policy import teams

_ENDS_ACCESS = ("stop", "revoke", "block")  # these must work at once, however old the page is


def person(request: HttpRequest) -> User:
    return cast(User, request.user)


def actor(request: HttpRequest) -> Actor:
    return Actor.person(request.user)


def require_admin(request: HttpRequest) -> None:
    if not person(request).is_superuser:
        raise PermissionDenied


def is_owner(request: HttpRequest) -> bool:
    if not hasattr(request, "is_owner"):  # the sidebar asks once for each entry
        request.is_owner = teams.is_owner(person(request))  # type: ignore[attr-defined]
    return bool(request.is_owner)  # type: ignore[attr-defined]


def configures(request: HttpRequest) -> bool:
    return person(request).is_superuser or is_owner(request)


def require_owner(request: HttpRequest, *rows: Any) -> None:
    """An administrator, or an owner of each of these. Without rows, of anything."""
    if not (configures(request) and all(teams.manages(person(request), row) for row in rows)):
        raise PermissionDenied


def require_reader_or_owner(request: HttpRequest) -> None:
    if not (person(request).sees_everything or is_owner(request)):
        raise PermissionDenied


def require_reader(request: HttpRequest) -> None:
    if not person(request).sees_everything:
        raise PermissionDenied


def url_of(row: Model) -> str:
    return reverse(f"admin:{row._meta.app_label}_{row._meta.model_name}_change", args=[row.pk])


def report(request: HttpRequest, answer: object, success: str) -> None:
    if isinstance(answer, Problem):
        messages.error(request, error_text(answer.code, answer.message))
    else:
        messages.success(request, success)


class RecordAdmin(ModelAdmin):
    """Read-only. A method `do_VERB(request, row)` answers a button that posts to `ID/do/VERB/`.

    Where there is also an `ask_VERB(request, row)`, the button first opens the page that it returns.
    """

    open_to_everyone = open_to_owners = False
    actions: Any = None
    formfield_overrides: ClassVar[Any] = {JSONText: {"widget": UnfoldAdminTextareaWidget({"rows": 2})}}
    show_full_result_count = False
    list_per_page = 50
    change_form_outer_before_template = "admin/reach/toolbar.html"

    def own_rows(self, rows: Any, user: User) -> QuerySet[Any]:
        return rows.none()

    def get_queryset(self, request: HttpRequest) -> QuerySet[Any]:
        rows, user = super().get_queryset(request), person(request)
        return rows if user.sees_everything else self.own_rows(rows, user)

    def get_changelist_instance(self, request: HttpRequest) -> Any:
        listing = super().get_changelist_instance(request)
        if not (listing.query or listing.get_filters_params()):
            listing.full_result_count = listing.result_count  # or the heading offers to "Show all"
        return listing

    def has_module_permission(self, request: HttpRequest) -> bool:
        return self.has_view_permission(request)

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return request.user.is_authenticated and (
            self.open_to_everyone
            or person(request).sees_everything
            or (self.open_to_owners and is_owner(request))
        )

    def lookup_allowed(self, lookup: str, value: str, request: Any = None) -> bool:
        """Django lets an address filter by any column, which would spell out what a page leaves out."""
        filters = [one[0] if isinstance(one, tuple) else one for one in self.get_list_filter(request)]
        names = {one if isinstance(one, str) else one.parameter_name for one in filters}
        is_offered = re.sub(r"(__id)?__(exact|isnull)$|_(from|to)$", "", lookup) in names
        return (is_offered or person(request).sees_everything) and super().lookup_allowed(
            lookup, value, request
        )

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def get_urls(self) -> list[Any]:
        name = f"{self.opts.app_label}_{self.opts.model_name}_do"
        view = self.admin_site.admin_view(self._operate)
        return [path("<object_id>/do/<slug:verb>/", view, name=name), *super().get_urls()]

    def route(self, address: str, view: Callable[..., HttpResponseBase]) -> URLPattern:
        name = f"{self.opts.app_label}_{self.opts.model_name}_{address.strip('/').rpartition('/')[2]}"
        return path(address, self.admin_site.admin_view(view), name=name)

    def _operate(self, request: HttpRequest, object_id: str, verb: str) -> HttpResponse:
        row = self.row_or_404(request, object_id)
        if not hasattr(self, f"do_{verb}"):
            raise Http404
        if request.method != "POST" and hasattr(self, f"ask_{verb}"):
            return getattr(self, f"ask_{verb}")(request, row)
        if request.method != "POST":  # as after signing in again
            messages.warning(request, _("Nothing was done. If you had to sign in first, do it again."))
            return redirect(url_of(row))
        with stale.based_on(None if verb in _ENDS_ACCESS else stale.current_reading()):
            return getattr(self, f"do_{verb}")(request, row) or redirect(url_of(row))

    def buttons(self, request: HttpRequest, row: Any) -> dict[str, Any]:
        """Verbs and their labels, for the row's toolbar."""
        return {}

    def links(self, request: HttpRequest, row: Any) -> dict[str, Any]:
        """Addresses and their labels, likewise."""
        return {}

    def stopped(self, row: Any) -> str:
        """Why the row is out of use, if it is. This leads its page."""
        return ""

    def render_change_form(self, request: HttpRequest, context: Any, *args: Any, **kwargs: Any) -> Any:
        if row := context.get("original"):
            buttons = self.buttons(request, row)
            context |= {
                "buttons": buttons,
                "asking": [verb for verb in buttons if hasattr(self, f"ask_{verb}")],
                "links": self.links(request, row),
                "stopped": self.stopped(row),
            }
        return super().render_change_form(request, context, *args, **kwargs)

    def row_or_404(self, request: HttpRequest, object_id: str) -> Any:
        if (row := self.get_object(request, object_id)) is None:
            raise Http404
        return row

    def page(self, request: HttpRequest, template: str, row: Model | None, **context: Any) -> HttpResponse:
        if isinstance(form := context.get("form"), AddressForm):
            form.hide_passwords()  # its view may have added an error
        frame = {
            "opts": self.opts,
            "original": row,
            "title": str(row or capfirst(self.opts.verbose_name_plural)),
        }
        context = self.admin_site.each_context(request) | frame | context
        return TemplateResponse(request, f"admin/reach/{template}.html", context)

    def history_view(self, request: HttpRequest, object_id: str, extra_context: Any = None) -> HttpResponse:
        row = self.row_or_404(request, object_id)
        page = Paginator(row.history.all() if hasattr(row, "history") else [], 30).get_page(
            request.GET.get("p")
        )
        return self.page(request, "history", row, page=page, versions=versions_on(page, row))
