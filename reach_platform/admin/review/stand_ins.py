"""Where a person names who decides for them while they are away."""

from typing import Any

from django import forms
from django.contrib import admin, messages
from django.db.models import Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils import timezone
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from approvals.models import Absence
from reach_platform.accounts.models import User
from reach_platform.admin.base.record_admin import RecordAdmin, actor, person, require_admin
from reach_platform.admin.layout.sites import site
from reach_platform.gateway.config.users import find_person
from reach_platform.gateway.errors import Problem
from reach_platform.gateway.review import absences

_DAY = forms.DateInput({"type": "date"}, format="%Y-%m-%d")


class AbsenceForm(forms.Form):
    # Typed rather than picked, since not everyone may list all the people.
    stand_in = forms.CharField(
        label=gettext_lazy("Stand-in"),
        max_length=254,
        help_text=gettext_lazy("Their username or email address."),
    )
    first_day = forms.DateField(label=gettext_lazy("First day away"), widget=_DAY, initial=timezone.localdate)
    last_day = forms.DateField(label=gettext_lazy("Last day away"), widget=_DAY)

    def clean_stand_in(self) -> User:
        if found := find_person(self.cleaned_data["stand_in"]):
            return found
        raise forms.ValidationError(_("Nobody has this username or email address."))


@admin.register(Absence, site=site)
class AbsenceAdmin(RecordAdmin):
    open_to_everyone = True

    def own_rows(self, rows: Any, user: User) -> QuerySet[Absence]:
        return rows.filter(Q(person=user) | Q(stand_in=user))

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        form = AbsenceForm(request.POST or None)
        if form.is_valid():
            answer = absences.name_stand_in(person(request), **form.cleaned_data)
            if not isinstance(answer, Problem):
                messages.success(request, _("%s can decide for you on those days.") % answer.stand_in.label)
                return redirect(request.path)
            form.add_error(None, answer.message)
        rows = (
            self.get_queryset(request).filter(ends_at__gt=timezone.now()).select_related("person", "stand_in")
        )
        intro = _(
            "On those days they can cast your vote, and are told what waits for you. You can still vote yourself."
        )
        return self.page(
            request,
            "stand_ins",
            None,
            title=_("Name a stand-in"),
            intro=intro,
            form=form,
            submit=_("Save"),
            rows=rows,
        )

    def change_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        return redirect("admin:approvals_absence_changelist")

    def do_end(self, request: HttpRequest, absence: Absence) -> None:
        if request.user not in (absence.person, absence.stand_in):
            require_admin(request)
        absences.end(absence, actor=actor(request))
        messages.success(request, _("The stand-in has ended."))
