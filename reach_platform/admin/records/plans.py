from functools import partial
from typing import Any

from django.contrib import admin, messages
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from reach_platform.accounts.models import User
from reach_platform.admin.base.record_admin import RecordAdmin, actor, person, report, require_admin, url_of
from reach_platform.admin.base.wording import error_text
from reach_platform.admin.layout.sites import site
from reach_platform.admin.records.bulk_undo import bulk_undo_view
from reach_platform.admin.records.calls import download_receipt
from reach_platform.admin.review.plan_page import plan_page
from reach_platform.gateway.access.request import LONGEST
from reach_platform.gateway.errors import Problem
from reach_platform.gateway.models import Plan
from reach_platform.gateway.plans import undoing
from reach_platform.gateway.review import plan_decisions
from reach_platform.gateway.summaries import plan_summary


@admin.register(Plan, site=site)
class PlanAdmin(RecordAdmin):
    open_to_everyone = True
    list_display = ["created_at", "what", "user", "agent", "status"]
    list_filter = ["status"]
    list_select_related = ["agent", "user"]
    list_per_page = 25

    @admin.display(description=gettext_lazy("What it did"))
    def what(self, plan: Plan) -> str:
        return plan_summary(plan)

    def own_rows(self, rows: Any, user: User) -> QuerySet[Plan]:
        return rows.visible_to(user)

    def get_urls(self) -> list[Any]:
        return [self.route("undo/", partial(bulk_undo_view, self)), *super().get_urls()]

    def change_view(self, request: HttpRequest, object_id: str, *args: Any, **kwargs: Any) -> HttpResponse:
        return plan_page(self, request, self.row_or_404(request, object_id).pk)

    def do_receipt(self, request: HttpRequest, plan: Plan) -> HttpResponse:
        return download_receipt(request, plan)

    def do_cancel(self, request: HttpRequest, plan: Plan) -> None:
        if plan.user != request.user:
            require_admin(request)
        report(request, plan_decisions.cancel(plan.pk, actor=actor(request)), _("No further step starts."))

    def do_undo(self, request: HttpRequest, plan: Plan) -> HttpResponse | None:
        if plan.user != request.user:
            require_admin(request)
        reason = request.POST.get("reason", "")[: LONGEST["reason"]]
        answer = undoing.undo_for_person(person(request), plan, reason=reason)
        if isinstance(answer, Problem):
            messages.error(request, error_text(answer.code, answer.message))
            return None
        return redirect(url_of(answer))
