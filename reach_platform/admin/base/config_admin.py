"""The base of the pages that change configuration."""

from typing import Any

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.utils.translation import ngettext

from probes.models import Action, Probe
from reach_platform.accounts.models import Agent
from reach_platform.admin.base.config_form import ConfigForm
from reach_platform.admin.base.record_admin import RecordAdmin, actor, person
from reach_platform.gateway.config import change_requests
from reach_platform.gateway.config.change import ChangeRefused
from reach_platform.gateway.config.changes import Changes, changing
from reach_platform.gateway.review import voiding


class _BreaksDependents(Exception):
    """Rolls the change back."""


def report_ended_calls(request: HttpRequest, count: int) -> None:
    if count:
        message = ngettext("This voided %d waiting call.", "This voided %d waiting calls.", count)
        messages.warning(request, message % count)


class ConfigAdmin(RecordAdmin):
    """What an administrator saves here goes through `changing`, so it has history and an audit event."""

    form = ConfigForm
    change_form_before_template = "admin/reach/form_state.html"

    def has_add_permission(self, request: HttpRequest) -> bool:
        return person(request).is_superuser

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return person(request).is_superuser

    def get_form(self, request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
        form: Any = super().get_form(request, *args, **kwargs)
        form.request = request  # the class is made for this request
        return form

    def faults(self, row: Any) -> list[str]:
        """What cannot work, among the stored things that depend on this row. A change may add none."""
        return []

    def warnings(self, row: Any) -> list[str]:
        return []

    def render_change_form(self, request: HttpRequest, context: Any, *args: Any, **kwargs: Any) -> Any:
        if context.get("original"):
            # A form that was refused has left its values on the instance.
            row = context["original"] = self.row_or_404(request, context["original"].pk)
            context["warnings"] = self.warnings(row)
            context["waiting_changes"] = change_requests.waiting_on(row, person(request))
            if isinstance(row, Probe | Action | Agent):
                context["waiting_calls"] = voiding.waiting_on([row]).count()
        return super().render_change_form(request, context, *args, **kwargs)

    def changeform_view(self, request: Any, *args: Any, **kwargs: Any) -> HttpResponse:
        if request.method != "POST":
            return super().changeform_view(request, *args, **kwargs)
        try:
            with changing(actor(request)) as request.changes:
                response = super().changeform_view(request, *args, **kwargs)
        except _BreaksDependents as refusal:
            request.broken_dependents = refusal.args
            return super().changeform_view(request, *args, **kwargs)  # the form now shows them as errors
        except ChangeRefused as refusal:
            list(messages.get_messages(request))  # Django reports success before the change commits
            request.refusal = str(refusal)
            return super().changeform_view(request, *args, **kwargs)
        report_ended_calls(request, request.changes.ended_calls)
        for change in request.changes.made[: "connect" not in request.GET]:  # its next steps see to those
            for warning in self.warnings(change.row) if isinstance(change.row, self.model) else ():
                messages.warning(request, warning)
        return response

    def changes(self, request: HttpRequest) -> Changes:
        return request.changes  # type: ignore[attr-defined]

    def save_form(self, request: Any, form: Any, change: bool) -> Any:
        request.earlier_faults = self.faults(form.instance) if change else []
        return super().save_form(request, form, change)

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: bool) -> None:
        self.changes(request).watch(obj)
        obj.save()

    def log_change(self, request: Any, obj: Any, message: Any) -> Any:
        """Django calls this once everything is saved, and before it reports success."""
        new = [fault for fault in self.faults(obj) if fault not in getattr(request, "earlier_faults", ())]
        if new and not request.POST.get("_despite_dependents"):
            raise _BreaksDependents(*new[:20])
        return super().log_change(request, obj, message)
