"""Changing the level, the grants or the approvers of many actions at once."""

from typing import Any

from django import forms
from django.contrib import admin, messages
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from probes.models import Action
from reach_platform.admin.base.config_admin import report_ended_calls
from reach_platform.admin.base.key_names import CHOICES, LABELS
from reach_platform.admin.base.pickers import Picker
from reach_platform.admin.base.record_admin import RecordAdmin, actor
from reach_platform.gateway.config.changes import changing
from reach_platform.gateway.config.diff import save_state, state_of
from reach_platform.manifest.export import action_entry
from reach_platform.manifest.validation.drafts import SchemaErrors, draft_action

_MOST = 500
_KEEP = ("", gettext_lazy("Leave as it is"))
_INHERIT = ("inherit", gettext_lazy("Use the probe's"))
_WAYS = [
    _KEEP,
    ("add", gettext_lazy("Add these")),
    ("remove", gettext_lazy("Remove these")),
    ("replace", gettext_lazy("Replace with these")),
    _INHERIT,
]


class AccessForm(forms.Form):
    auth_level = forms.ChoiceField(
        label=LABELS["auth_level"], choices=[_KEEP, *CHOICES["auth_level"].items(), _INHERIT], required=False
    )
    allow_how = forms.ChoiceField(label=LABELS["allow"], choices=_WAYS, required=False)
    allow = Picker("people", label=gettext_lazy("People who call"))
    approvers_how = forms.ChoiceField(label=LABELS["approvers"], choices=_WAYS, required=False)
    approvers = Picker("approvers", label=gettext_lazy("People who approve"))

    def clean(self) -> None:
        for key in ("allow", "approvers"):
            if self.cleaned_data.get(key) and self.cleaned_data.get(f"{key}_how") in ("", "inherit"):
                self.add_error(f"{key}_how", _("Say what to do with these people."))

    def applied_to(self, action: Action) -> dict[str, Any]:
        """The action's manifest entry with these changes."""
        entry, typed = action_entry(action), self.cleaned_data
        if level := typed["auth_level"]:
            entry["auth_level"] = None if level == "inherit" else int(level)
        for key in ("allow", "approvers"):
            now, named = (
                set(entry[key] if key in entry else state_of(action.probe)[key]),
                set(typed[key] or ()),
            )
            lists = {
                "add": sorted(now | named),
                "remove": sorted(now - named),
                "replace": sorted(named),
                "inherit": None,
            }
            entry |= {key: lists[how]} if (how := typed[f"{key}_how"]) else {}
        return {key: value for key, value in entry.items() if value is not None}


@admin.action(description=gettext_lazy("Change level, grants or approvers"), permissions=["change"])
def change_access(
    model_admin: RecordAdmin, request: HttpRequest, chosen: QuerySet[Action]
) -> HttpResponse | None:
    ids = list(chosen.values_list("pk", flat=True)[: _MOST + 1])
    if len(ids) > _MOST:
        messages.error(request, _("Change at most %d actions at a time.") % _MOST)
        return None
    form, actions = (
        AccessForm(request.POST if "confirmed" in request.POST else None),
        Action.objects.filter(pk__in=ids),
    )
    if form.is_valid():
        with changing(actor(request)) as changes:
            drafts = {}
            for action in actions.select_related("probe"):
                try:
                    drafts[action] = draft_action(form.applied_to(action), action.probe)
                except SchemaErrors as error:
                    form.add_error(None, f"{action}: {error.faults[0].message}")
            for action, draft in () if form.errors else drafts.items():
                changes.watch(action)
                save_state(action, {key: draft.state[key] for key in ("auth_level", "allow", "approvers")})
        if not form.errors:
            messages.success(request, _("Actions changed: %d.") % len(changes.made))
            report_ended_calls(request, changes.ended_calls)
            return None
    context = {
        "form": form,
        "ids": ids,
        "intro": ", ".join(actions.values_list("name", flat=True)),
        "submit": _("Save"),
    }
    return model_admin.page(
        request, "bulk_edit", None, title=_("Change level, grants or approvers"), **context
    )
