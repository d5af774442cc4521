"""The events that were posted to agents."""

from typing import Any

from django.contrib import admin, messages
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils.translation import gettext as _

from reach_platform.accounts.models import Agent, User
from reach_platform.admin.base.lists import InViewFilter
from reach_platform.admin.base.record_admin import RecordAdmin, person, require_owner, url_of
from reach_platform.admin.layout.sites import site
from reach_platform.gateway import deliveries
from reach_platform.gateway.models import Delivery
from reach_platform.gateway.policy import teams


@admin.register(Delivery, site=site)
class DeliveryAdmin(RecordAdmin):
    list_display = ["created_at", "agent", "call", "plan", "status", "attempts", "answer"]
    fields = [*list_display, "due_at"]
    list_filter = ["status", ("agent", InViewFilter)]
    list_select_related = ["agent", "call", "plan"]
    open_to_owners = True

    def own_rows(self, rows: Any, user: User) -> QuerySet[Delivery]:
        return rows.filter(agent__in=teams.owned_by(user, Agent))

    def buttons(self, request: HttpRequest, row: Delivery) -> dict[str, Any]:
        may = teams.manages(person(request), row.agent) and row.status != Delivery.Status.WAITING
        return {"resend": _("Send again")} if may else {}

    def do_resend(self, request: HttpRequest, delivery: Delivery) -> HttpResponse:
        work = delivery.call or delivery.plan  # an event holds its result
        require_owner(request, delivery.agent, *(work.actions if work else ()))
        deliveries.send_again(delivery)
        messages.success(request, _("The event will be sent again."))
        return redirect(url_of(delivery.agent))
