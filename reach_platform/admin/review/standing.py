"""Giving a standing approval along with a vote, and the page that lists and withdraws them."""

from typing import Any

from django import forms
from django.contrib import admin, messages
from django.db.models import Q, QuerySet
from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import redirect
from django.utils.translation import gettext as _

from agent_reach import exact_json
from audit.timeline import shown
from probes.units import seconds
from reach_platform.accounts.models import User
from reach_platform.admin.base.record_admin import RecordAdmin, actor, person, require_admin
from reach_platform.admin.layout.sites import site
from reach_platform.gateway.models import Call, StandingApproval
from reach_platform.gateway.review import standing
from reach_platform.gateway.review.amounts import is_cap, read_number
from reach_platform.gateway.review.standing_terms import StandingTerms

_ENDED_SHOWN = 20


class _Cap(forms.CharField):
    def clean(self, value: Any) -> Any:
        text = super().clean(value)
        try:
            return exact_json.loads(str(read_number(text))) if text else None
        except ValueError as error:
            raise forms.ValidationError(str(error)) from None


class StandingForm(forms.Form):
    """Untouched, it covers only calls with the very same parameters."""

    prefix = "standing"

    def __init__(self, call: Call, posted: QueryDict) -> None:
        allowed, self._params = call.action.standing_approvals, call.params
        fields: dict[str, forms.Field] = {
            "given": forms.BooleanField(
                label=_("Approve later calls like this one too"),
                error_messages={
                    "required": _("Tick this to give a standing approval, or clear what you entered below.")
                },
            )
        }
        for name, value in call.params.items():
            if is_cap(value, like=value):
                fields[f"cap.{name}"] = _Cap(
                    label=_("%s up to") % name, required=False, help_text=_("Blank means exactly this value.")
                )
            fields[f"free.{name}"] = forms.BooleanField(label=_("%s may be anything") % name, required=False)
        fields["span"] = forms.CharField(label=_("For how long"), initial=allowed["for"], required=False)
        fields["calls"] = forms.IntegerField(
            label=_("For how many calls"),
            initial=allowed["calls"],
            min_value=1,
            max_value=allowed["calls"],
            required=False,
        )
        touched = any(
            posted.get(self.add_prefix(name), "").strip() not in ("", str(field.initial))
            for name, field in fields.items()
        )
        super().__init__(posted if touched else None, use_required_attribute=False)
        self.fields = fields

    def clean_span(self) -> float | None:
        text = self.cleaned_data["span"]
        try:
            if not text or seconds(text):
                return seconds(text) if text else None
        except ValueError:
            pass
        raise forms.ValidationError(_("A duration, such as 10s, 30m or 24h."))

    @property
    def terms(self) -> StandingTerms | None:
        if not self.is_valid():
            return None
        typed = self.cleaned_data
        return StandingTerms(
            typed["span"],
            typed["calls"],
            free=[name for name in self._params if typed[f"free.{name}"]],
            caps={name: cap for name in self._params if (cap := typed.get(f"cap.{name}")) is not None},
        )


def covered_by(given: StandingApproval) -> list[str]:
    redact = given.call.redactor
    return [
        *(f"{name} = {shown(value)}" for name, value in redact(given.fixed).items()),
        *(f"{name} ≤ {shown(cap)}" for name, cap in redact(given.caps).items()),
        *(_("any %s") % name for name in given.free),
    ]


@admin.register(StandingApproval, site=site)
class StandingApprovalAdmin(RecordAdmin):
    open_to_everyone = True

    def own_rows(self, rows: Any, user: User) -> QuerySet[StandingApproval]:
        return rows.filter(Q(reviewer=user) | Q(requester=user))

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        rows: Any = self.get_queryset(request).select_related(
            "reviewer", "requester", "agent", "action", "call__action"
        )
        active = list(rows.in_force())
        ended = rows.exclude(pk__in=[given.pk for given in active])[:_ENDED_SHOWN]
        user = person(request)
        listed = [
            {
                "given": given,
                "covered": covered_by(given),
                "active": given in active,
                "own": user.is_superuser or given.reviewer == user,
            }
            for given in (*active, *ended)
        ]
        return self.page(request, "standing", None, title=_("Standing approvals"), rows=listed)

    def change_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        return redirect("admin:gateway_standingapproval_changelist")

    def do_withdraw(self, request: HttpRequest, given: StandingApproval) -> None:
        if given.reviewer != request.user:
            require_admin(request)
        standing.withdraw(given, actor=actor(request))
        messages.success(request, _("The standing approval is withdrawn."))
