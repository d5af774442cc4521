"""The form for one rule. It makes the rule's manifest entry, which is then validated like a file's."""

from typing import Any

from django import forms
from django.http import QueryDict
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from probes.models import Action
from reach_platform.admin.base.key_names import LABELS
from reach_platform.admin.base.pickers import Picker
from reach_platform.admin.rules import condition_cel, conditions
from reach_platform.admin.rules.conditions import OPERATORS, Condition
from reach_platform.admin.rules.subjects import NUMERIC, own_subjects, subjects_of, words_for
from reach_platform.admin.rules.typed_conditions import condition_from, doubts_about
from reach_platform.gateway.policy import teams
from reach_platform.gateway.policy.expression_text import reads

_ALWAYS = "true"
_PARTS = ("subject", "operator", "value", "other")
_MOST_CONDITIONS = 10
_OUTCOMES = [
    ("approve", gettext_lazy("It needs approval")),
    ("confirm", gettext_lazy("The person who asked confirms it")),
    ("deny", gettext_lazy("It is denied")),
]


class RuleForm(forms.Form):
    use_required_attribute = False
    id = forms.CharField(
        label=LABELS["id"],
        max_length=100,
        help_text=gettext_lazy("Such as large-refund. Agents are told it on a denial."),
    )
    actions = Picker(
        "actions", label=gettext_lazy("For these actions"), help_text=gettext_lazy("None means every action.")
    )
    when = forms.CharField(
        label=gettext_lazy("A condition in CEL"), required=False, widget=forms.Textarea({"rows": 3})
    )
    total_window = forms.CharField(
        label=gettext_lazy("Add calls up over"),
        required=False,
        help_text=gettext_lazy("A duration, such as 10s, 30m or 24h."),
    )
    total_sum = forms.ChoiceField(label=gettext_lazy("What to add up"), required=False)
    total_by = forms.ChoiceField(label=gettext_lazy("Separately for each"), required=False)
    then = forms.ChoiceField(label=gettext_lazy("Then"), choices=_OUTCOMES)
    quorum = forms.IntegerField(label=LABELS["quorum"], required=False, min_value=1, max_value=100)
    approvers = Picker(
        "approvers",
        label=LABELS["approvers"],
        help_text=gettext_lazy("None means the action's own approvers."),
    )
    description = forms.CharField(
        label=gettext_lazy("Why"),
        required=False,
        help_text=gettext_lazy("Approvers read this, and so does the agent on a denial."),
    )
    switch_on = forms.BooleanField(
        label=gettext_lazy("Switch the policy on, with all its rules"), required=False
    )

    def __init__(self, stored: dict[str, Any], posted: QueryDict | None, *, validate: bool) -> None:
        """Unless it is to `validate`, what was posted is only shown again, with the choices that fit it."""
        self._stored = stored
        values: dict[str, Any] = posted.dict() if posted else _as_typed(stored)
        super().__init__(posted if validate else None, initial=values)
        named = self.fields["actions"].to_python(self.fields["actions"].prepare_value(values.get("actions")))
        self.chosen_actions = list(teams.in_view(Action.objects.filter(name__in=named or ())))
        picked = [path for name, path in values.items() if name.startswith(("subject_", "other_")) and path]
        self.subjects = subjects_of(self.chosen_actions, picked)
        self.fields["actions"].widget.attrs["data-refreshes"] = "refresh"
        self.fields["approvers"].initial = stored.get("approvers")
        for name in ("quorum", "approvers"):
            self.fields[name].widget.attrs["data-when"] = "then approve"
        self._add_total_choices(values)
        # What was picked stays on the page when the actions change, so that no condition is lost unseen.
        paths = [
            (path, words_for(path)) for path in dict.fromkeys([*self.subjects, *picked]) if path != _ALWAYS
        ]
        filled = [row for row in range(_MOST_CONDITIONS) if _is_filled(values, row)]
        self.rows = range(min(max(filled, default=-1) + 2, _MOST_CONDITIONS))
        for row in self.rows:
            self._add_row(row, paths)

    def _add_total_choices(self, values: dict[str, Any]) -> None:
        single = [one for one in self.subjects.values() if one.type != "array" and one.path != "total"]
        amounts = [one for one in single if one.type in (*NUMERIC, "string", "") and one.choices is None]
        offered = {
            "total_sum": {"": _("The number of calls")}
            | {condition_cel.as_number(one): words_for(one.path) for one in amounts},
            "total_by": {"": "—"} | {one.path: words_for(one.path) for one in single},
        }
        for name, choices in offered.items():
            chosen = values.get(name, "")
            field: Any = self.fields[name]
            field.choices = list((choices | {chosen: choices.get(chosen, chosen)}).items())

    def _add_row(self, row: int, paths: list[tuple[str, str]]) -> None:
        operators = [
            (name, (words % {"subject": "", "value": ""}).strip()) for name, words in OPERATORS.items()
        ]
        always = [] if row else [(_ALWAYS, _("always, on every call"))]
        self.fields |= {
            f"subject_{row}": forms.ChoiceField(
                label=_("And") if row else _("If"), choices=[("", "—"), *paths, *always], required=False
            ),
            f"operator_{row}": forms.ChoiceField(label=_("Comparison"), choices=operators, required=False),
            f"value_{row}": forms.CharField(label=_("Value"), required=False, max_length=2000),
            f"other_{row}": forms.ChoiceField(
                label=_("Or this"), choices=[("", "—"), *paths], required=False
            ),
        }

    def condition_fields(self) -> list[list[forms.BoundField]]:
        return [[self[f"{part}_{row}"] for part in _PARTS] for row in self.rows]

    def clean(self) -> None:
        typed = self.cleaned_data
        filled = [row for row in self.rows if _is_filled(typed, row)]
        self._conditions = [condition for row in filled if (condition := self._clean_row(row))]
        if self.errors:
            return
        always = typed["subject_0"] == _ALWAYS
        if always == bool(self._conditions or typed["when"]):
            both = _("A rule that always applies takes no other condition.")
            self.add_error("subject_0", both if always else _("Pick a condition, or pick “always”."))
        elif not typed["total_window"] and (typed["total_sum"] or typed["total_by"] or self._reads_total()):
            self.add_error("total_window", _("Say over how long calls are added up."))
        elif typed["total_window"] and not (typed["when"] or self._reads_total()):
            self.add_error("total_window", _("No condition uses the running total."))

    def _clean_row(self, row: int) -> Condition | None:
        subject, operator, text, other = (self.cleaned_data.get(f"{part}_{row}", "") for part in _PARTS)
        if subject in ("", _ALWAYS):
            self.add_error(f"subject_{row}", _("Pick what this value is compared with."))
            return None
        lacking = {
            part: path for part, path in {"subject": subject, "other": other}.items() if self._lacks(path)
        }
        for part, path in lacking.items():
            self.add_error(f"{part}_{row}", self._why_lacking(path))
        if lacking:
            return None
        try:
            return condition_from(self.subjects[subject], operator or ">", text, self.subjects.get(other))
        except ValueError as error:
            self.add_error(f"value_{row}", str(error))
            return None

    def _lacks(self, path: str) -> bool:
        return bool(path) and path not in self.subjects

    def _why_lacking(self, path: str) -> str:
        names = [action.name for action in self.chosen_actions if path not in own_subjects(action, [path])]
        if not names:
            return _("Not every action has %s. Pick the actions that have it.") % words_for(path)
        words = {"actions": ", ".join(names), "subject": words_for(path)}
        return _("%(subject)s is missing from %(actions)s. Write a separate rule for that.") % words

    def _when(self) -> str:
        built, written = condition_cel.as_cel(self._conditions, self.subjects), self.cleaned_data["when"]
        if built and written:
            return " && ".join([*built, f"({written}\n)"])  # on a new line, since it may end in a comment
        return " && ".join(built) or str(written)

    def _reads_total(self) -> bool:
        return reads(self._when(), "total")

    def doubts(self) -> list[str]:
        return [doubt for one in self._conditions for doubt in doubts_about(one, self.subjects[one.subject])]

    def entry(self) -> dict[str, Any]:
        """Keys that the form does not show, such as `escalate`, stay."""
        typed = self.cleaned_data
        total = {part: typed[f"total_{part}"] for part in ("sum", "by", "window") if typed[f"total_{part}"]}
        entry = {"id": typed["id"], "description": typed["description"], "actions": typed["actions"]}
        entry |= {"total": total, "when": self._when(), "then": typed["then"]}
        if typed["then"] == "approve":
            entry |= {
                "quorum": typed["quorum"],
                "approvers": typed["approvers"],
                "escalate": self._stored.get("escalate"),
            }
        return {key: value for key, value in entry.items() if value}

    def field_for(self, path: tuple[Any, ...]) -> str | None:
        """Where an error about this key of the rule is shown."""
        name = "_".join(map(str, path[:2])) if path[:1] == ("total",) else next(iter(path), None)
        return name if name in self.fields and (name != "when" or self.cleaned_data["when"]) else None


def _is_filled(values: dict[str, Any], row: int) -> bool:
    subject, _operator, text, other = (values.get(f"{part}_{row}") for part in _PARTS)
    return bool(text or other or (subject and subject != _ALWAYS))


def _as_typed(stored: dict[str, Any]) -> dict[str, Any]:
    values = stored | {f"total_{part}": text for part, text in stored.get("total", {}).items()}
    if not stored:
        return values
    found = conditions.read(when := stored.get("when", _ALWAYS))
    if found == []:
        return values | {"subject_0": _ALWAYS, "when": ""}
    if not (found and _rows_would_write(when, found, stored.get("actions", []))):
        return values
    for row, one in enumerate(found):
        typed = (one.subject, one.operator, one.values_in_words, one.other)
        values |= {f"{part}_{row}": text for part, text in zip(_PARTS, typed, strict=True)}
    return values | {"when": ""}


def _rows_would_write(when: str, found: list[Condition], actions: list[str]) -> bool:
    """Otherwise it opens as CEL, so that opening and saving a rule never changes what it does."""
    paths = {path for one in found for path in (one.subject, one.other) if path}
    subjects = subjects_of(list(teams.in_view(Action.objects.filter(name__in=actions))), paths)
    if len(found) > _MOST_CONDITIONS or paths - subjects.keys():
        return False
    try:
        again = [
            condition_from(
                subjects[one.subject], one.operator, one.values_in_words.strip(), subjects.get(one.other)
            )
            for one in found
        ]
        return condition_cel.is_same(condition_cel.as_cel(again, subjects), when)
    except ValueError:
        return False
