"""Suspensions and alerts."""

from typing import Any

from django.contrib import admin, messages
from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils import timezone
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from reach_platform.accounts.models import Agent, User
from reach_platform.admin.base.record_admin import RecordAdmin, actor, person, require_admin, require_owner
from reach_platform.admin.layout.sites import site
from reach_platform.gateway import notifications
from reach_platform.gateway.limits import suspension
from reach_platform.gateway.models import Alert, Suspension
from reach_platform.gateway.policy import teams
from reach_platform.gateway.summaries import summary_of


@admin.register(Suspension, site=site)
class SuspensionAdmin(RecordAdmin):
    list_display = fields = ["agent", "user", "created_at", "until"]
    list_select_related = ["agent", "user"]
    open_to_owners = True

    def own_rows(self, rows: Any, user: User) -> QuerySet[Suspension]:
        return rows.filter(agent__in=teams.owned_by(user, Agent))

    def buttons(self, request: HttpRequest, row: Suspension) -> dict[str, Any]:
        return {"lift": _("Lift")} if person(request).is_superuser and row.until > timezone.now() else {}

    def do_lift(self, request: HttpRequest, row: Suspension) -> None:
        require_admin(request)
        suspension.lift(row, actor=actor(request))
        messages.success(request, _("The agent may act for this user again."))


@admin.register(Alert, site=site)
class AlertAdmin(RecordAdmin):
    list_display = ["message", "summary", "kind", "probe", "created_at", "is_open"]
    fields = ["message", "summary", "kind", "probe", "call", "plan", "created_at", "is_open"]
    list_filter = ["is_open", "kind"]
    list_select_related = ["probe", "call__action__probe"]
    open_to_owners = True

    def own_rows(self, rows: Any, user: User) -> QuerySet[Alert]:
        return teams.own_rows(rows, user)

    @admin.display(description=gettext_lazy("Summary"))
    def summary(self, alert: Alert) -> str:
        return summary_of(alert.call) if alert.call else "—"

    def buttons(self, request: HttpRequest, row: Alert) -> dict[str, Any]:
        return {"dismiss": _("Dismiss")} if row.is_open and teams.manages(person(request), row.probe) else {}

    def do_dismiss(self, request: HttpRequest, row: Alert) -> None:
        require_owner(request, row.probe)
        notifications.dismiss(row, actor=actor(request))
