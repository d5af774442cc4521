"""The form for one rule. It makes the rule's manifest entry, which is then validated like a file's."""

import re
from typing import Any

from django import forms
from django.http import QueryDict
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from agent_reach import exact_json
from audit.timeline import shown
from probes.models import Action
from reach_platform.admin.base.key_names import LABELS
from reach_platform.admin.base.pickers import Picker
from reach_platform.admin.rules import conditions
from reach_platform.admin.rules.conditions import OPERATORS, Condition
from reach_platform.admin.rules.subjects import Subject, subjects_of, type_of, words_for
from reach_platform.gateway.review.amounts import read_number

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

    def __init__(self, stored: dict[str, Any], posted: QueryDict | None, *, validate: bool) -> None:
        """Unless it is to `validate`, what was posted is only shown again, with the choices that fit it."""
        self._stored = stored
        values = posted.dict() if posted else _as_typed(stored)
        super().__init__(posted if validate else None, initial=values)
        named = self.fields["actions"].to_python(self.fields["actions"].prepare_value(values.get("actions")))
        self.subjects = _subjects_for(named, stored)
        self.fields["actions"].widget.attrs["data-refreshes"] = "refresh"
        self.fields["approvers"].initial = stored.get("approvers")
        for name in ("quorum", "approvers"):
            self.fields[name].widget.attrs["data-when"] = "then approve"
        paths = [(path, words_for(path)) for path in self.subjects]
        for part, blank in {"sum": _("The number of calls"), "by": "—"}.items():
            own = [
                (text, text)
                for text in [stored.get("total", {}).get(part)]
                if text and text not in self.subjects
            ]
            field: Any = self.fields[f"total_{part}"]
            field.choices = [
                ("", blank),
                *(pair for pair in paths if pair[0] != "total"),
                *own,
            ]
        used = max((row + 1 for row in range(_MOST_CONDITIONS) if values.get(f"subject_{row}")), default=0)
        self.rows = range(min(used + 1, _MOST_CONDITIONS))
        operators = [
            (name, (words % {"subject": "", "value": ""}).strip())
            for name, (_cel, words) in OPERATORS.items()
        ]
        for row in self.rows:
            self.fields |= {
                f"subject_{row}": forms.ChoiceField(
                    label=_("If") if not row else _("And"), choices=[("", "—"), *paths], required=False
                ),
                f"operator_{row}": forms.ChoiceField(
                    label=_("Comparison"), choices=operators[2:] + operators[:2], required=False
                ),
                f"value_{row}": forms.CharField(label=_("Value"), required=False),
                f"other_{row}": forms.ChoiceField(
                    label=_("Or this"), choices=[("", "—"), *paths], required=False
                ),
            }

    def condition_fields(self) -> list[list[forms.BoundField]]:
        return [[self[f"{part}_{row}"] for part in _PARTS] for row in self.rows]

    def clean(self) -> None:
        self._conditions = []
        for row in self.rows:
            subject, operator, text, other = (self.cleaned_data.get(f"{part}_{row}") for part in _PARTS)
            try:
                if subject and operator:
                    self._conditions.append(self._condition(subject, operator, text or "", other or ""))
            except ValueError as error:
                self.add_error(f"value_{row}", str(error))

    def _condition(self, subject: str, operator: str, text: str, other: str) -> Condition:
        if operator in ("absent", "present"):
            return Condition(subject, operator)
        if bool(text) == bool(other):
            raise ValueError(_("Give a value, or pick something to compare with, but not both."))
        kind = self.subjects[subject].type
        if other or operator not in ("in", "not_in"):
            return Condition(subject, operator, None if other else _typed(text, kind), other)
        return Condition(
            subject,
            operator,
            [_typed(item.strip(), kind) for item in re.split("[,，、]", text) if item.strip()],
        )

    def entry(self) -> dict[str, Any]:
        """Keys that the form does not show, such as `escalate`, stay."""
        typed = self.cleaned_data
        built = [one.as_cel(guarded=self.subjects[one.subject].optional) for one in self._conditions]
        written = [f"({typed['when']}\n)" if built else typed["when"]] if typed["when"] else []
        total = {part: typed[f"total_{part}"] for part in ("sum", "by", "window") if typed[f"total_{part}"]}
        entry = {"id": typed["id"], "description": typed["description"], "actions": typed["actions"]}
        entry |= {
            "total": total if "window" in total else None,
            "when": " && ".join(built + written),
            "then": typed["then"],
        }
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


def _subjects_for(names: list[str] | None, stored: dict[str, Any]) -> dict[str, Subject]:
    """With those that the stored rule uses, since no recent answer may show them."""
    found = subjects_of(list(Action.objects.filter(name__in=names or ())[:50]))
    for one in conditions.parse(stored.get("when", "true")) or ():
        found.setdefault(
            one.subject, Subject(type_of(one.value[0] if isinstance(one.value, list) else one.value))
        )
        found |= {one.other: Subject("")} if one.other and one.other not in found else {}
    return found


def _typed(text: str, kind: str) -> Any:
    if kind == "boolean" or (not kind and text in ("true", "false")):
        if (said := text.casefold()) not in ("true", "false", "yes", "no", "是", "否"):
            raise ValueError(_("Give yes or no."))
        return said in ("true", "yes", "是")
    if kind in ("number", "integer") or (not kind and re.fullmatch(r"-?(0|[1-9]\d*)(\.\d+)?", text)):
        return exact_json.loads(f"{read_number(text):f}")
    return text


def _as_typed(stored: dict[str, Any]) -> dict[str, Any]:
    """A condition opens as rows only if saving them would write the very same text."""
    values = stored | {f"total_{part}": text for part, text in stored.get("total", {}).items()}
    parsed, subjects = (
        conditions.parse(stored.get("when", "true")),
        _subjects_for(stored.get("actions"), stored),
    )
    rows: dict[str, str] = {}
    for row, one in enumerate(parsed or ()):
        items = [] if one.value is None else one.value if isinstance(one.value, list) else [one.value]
        texts = [shown(item) for item in items]
        try:
            if (
                [_typed(text.strip(), subjects[one.subject].type) for text in texts] != items
                or re.search("[,，、]", "".join(texts))
                or "" in texts
            ):
                return values
        except ValueError:
            return values
        rows |= dict(
            zip(
                (f"{part}_{row}" for part in _PARTS),
                (one.subject, one.operator, ", ".join(texts), one.other),
                strict=True,
            )
        )
    again = " && ".join(one.as_cel(guarded=subjects[one.subject].optional) for one in parsed or ()) or "true"
    same = parsed is not None and again == stored.get("when", "true") and len(parsed) <= _MOST_CONDITIONS
    return values | rows | {"when": ""} if same else values
