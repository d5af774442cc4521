"""Fields that name people or actions. `editors.js` turns each into a picker; without it, they take one name a line."""

from typing import Any, TypeVar

from django import forms
from django.contrib.auth.models import Group
from django.db.models import Case, Model, Q, QuerySet, When
from django.http import HttpRequest, JsonResponse
from django.urls import reverse
from django.utils.translation import gettext as _
from unfold.widgets import UnfoldAdminTextareaWidget

from probes.models import Action, Probe
from probes.schema import did_you_mean
from reach_platform.accounts import grants
from reach_platform.accounts.models import User
from reach_platform.admin.base.record_admin import require_owner
from reach_platform.gateway.policy import teams

NOBODY = "none"
_MOST_OFFERED = 12
M = TypeVar("M", bound=Model)


class Lines(forms.CharField):
    """A list. Blank leaves the key out, which is not the same as an empty list."""

    def prepare_value(self, value: Any) -> Any:
        if value is False:
            return "false"
        return ("\n".join(map(str, value)) or NOBODY) if isinstance(value, list) else value

    def to_python(self, value: Any) -> Any:
        lines = [line.strip() for line in (super().to_python(value) or "").splitlines() if line.strip()]
        return [] if lines == [NOBODY] else lines or None


class Picker(Lines):
    def __init__(self, source: str, *, required: bool = False, single: bool = False, **options: Any) -> None:
        """`source` is a key of `_SOURCES`."""
        widget = UnfoldAdminTextareaWidget(
            {"rows": 2, "data-editor": "picker", "data-source": source, "data-single": single}
        )
        super().__init__(widget=widget, required=required, **options)
        self.source = source

    def clean(self, value: Any) -> Any:
        """A manifest may name a group before it exists. Here that is a typo, unless it was stored already."""
        names = super().clean(value)
        for name in names or () if self.source in ("people", "approvers", "users") else ():
            try:
                principal = (grants.parse_approver if self.source == "approvers" else grants.parse_principal)(
                    name
                )
            except ValueError as error:
                raise forms.ValidationError(str(error)) from None
            if (
                ":" in principal
                and principal not in (self.initial or ())
                and not any(grants.existing([principal]))
            ):
                hint = did_you_mean(principal, map(grants.label, Group.objects.all()[:5000]))
                raise forms.ValidationError(_("There is no %s.") % principal + hint)
        return names


def _best_first(rows: QuerySet[M], column: str, words: str) -> QuerySet[M]:
    """Enter picks the first, and the name that was typed must not be crowded out by longer ones."""
    rank = Case(
        When(Q((f"{column}__iexact", words)), then=0),
        When(Q((f"{column}__istartswith", words)), then=1),
        default=2,
    )
    return rows.order_by(rank, column)


def _users(words: str) -> list[tuple[str, str]]:
    named = Q(username__icontains=words) | Q(display_name__icontains=words) | Q(email__icontains=words)
    found = _best_first(User.objects.filter(named, is_active=True), "username", words)
    return [(grants.label(user), user.label) for user in found[:_MOST_OFFERED]]


def _people(words: str) -> list[tuple[str, str]]:
    groups = _best_first(Group.objects.filter(name__icontains=words), "name", words)[: _MOST_OFFERED // 2]
    return [
        *((grants.label(group), grants.label(group).partition(":")[2]) for group in groups),
        *_users(words),
    ]


def _approvers(words: str) -> list[tuple[str, str]]:
    relatives = {
        grants.MANAGER: _("The requester's manager"),
        grants.DEPARTMENT_HEAD: _("The head of the requester's department"),
    }
    return [
        *_people(words),
        *(pair for pair in relatives.items() if words.casefold() in " ".join(pair).casefold()),
    ]


def _actions(words: str, **narrowed: str) -> list[tuple[str, str]]:
    live = teams.in_view(Action.objects.filter(is_active=True, probe__state=Probe.State.ACTIVE, **narrowed))
    found = _best_first(live.filter(Q(name__icontains=words) | Q(title__icontains=words)), "name", words)
    return [(name, title or name) for name, title in found.values_list("name", "title")[:_MOST_OFFERED]]


def _channels(words: str) -> list[tuple[str, str]]:
    found = teams.in_view(
        Probe.objects.filter(type="message", state=Probe.State.ACTIVE, slug__icontains=words)
    )
    return [(probe.slug, probe.slug) for probe in _best_first(found, "slug", words)[:_MOST_OFFERED]]


_SOURCES: dict[str, Any] = {
    "users": _users,
    "people": _people,
    "approvers": _approvers,
    "actions": _actions,
    "reads": lambda words: _actions(words, effect="read"),
    "writes": lambda words: _actions(words, effect="write"),
    "channels": _channels,
}


def choices_view(request: HttpRequest) -> JsonResponse:
    """What a picker offers for the words typed so far; or with `action`, that action's parameters."""
    require_owner(request)
    if "action" in request.GET:
        action = teams.in_view(Action.objects.filter(name=request.GET["action"])).first()
        schema = action.parameters if action else {}
        return JsonResponse(
            {"params": list(schema.get("properties", ())), "required": schema.get("required", [])}
        )
    typed = request.GET.get("q", "").strip()
    choices = _SOURCES.get(request.GET.get("source", ""), _actions)(typed.rpartition(":")[2].strip()[:100])
    return JsonResponse({"choices": sorted(choices, key=lambda choice: not _is_named(choice[0], typed))})


def _is_named(value: str, typed: str) -> bool:
    """With its kind, as in `user:sam`, or without."""
    return typed.casefold() in (value.casefold(), value.casefold().partition(":")[2])


def editor_settings() -> dict[str, Any]:
    """For `editors.js`."""
    words = {
        "search": _("Type to search"),
        "remove": _("Remove"),
        "nothingFound": _("Nothing matches."),
        "notPicked": _("Pick one from the list, or clear this text."),
        "user": _("person"),
        "group": _("group"),
        "department": _("department"),
        NOBODY: _("Nobody"),
        "name": _("Name"),
        "type": _("Type"),
        "description": _("Description"),
        "least": _("At least"),
        "most": _("At most"),
        "choices": _("Choices, separated by commas"),
        "required": _("Required"),
        "sensitive": _("Masked in logs"),
        "editable": _("Approvers may edit"),
        "string": _("Text"),
        "number": _("Number"),
        "integer": _("Whole number"),
        "boolean": _("Yes or no"),
        "addParameter": _("Add a parameter"),
        "addFact": _("Add a fact"),
        "asJson": _("Edit as JSON"),
        "tooRich": _("This is more than rows can show, so it is edited as JSON."),
        "badName": _("Each needs a name of its own."),
        "badNumber": _("Give a number."),
        "read": _("Read"),
        "write": _("Write"),
        "each": _("Once for each item of (optional)"),
        "undoDefault": _("Automatically, for database and file writes"),
        "undoDeclared": _("By another write"),
        "undoNever": _("Never"),
        "testing": _("Testing…"),
        "noAnswer": _("The gateway did not answer. Try again."),
    }
    return {"choices": reverse("admin:choices"), "words": words}
