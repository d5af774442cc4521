"""Form fields for an action's parameters. They only read what was typed; the pipeline validates it."""

from decimal import Decimal
from typing import Any

from django import forms
from django.utils.translation import gettext as _

from agent_reach import exact_json
from reach_platform.gateway.review.amounts import read_number

PREFIX = "param."


def _schema_of(parameters: dict[str, Any], name: str) -> dict[str, Any]:
    schema = parameters.get("properties", {}).get(name)
    return schema if isinstance(schema, dict) else {}


class _Value(forms.CharField):
    def __init__(self, *, is_text: bool, is_number: bool, **options: Any) -> None:
        super().__init__(strip=False, required=False, **options)
        self.is_text, self.is_number = is_text, is_number

    def clean(self, value: Any) -> Any:
        text = super().clean(value)
        if self.is_text or not text.strip():
            return text
        try:
            # What the form showed needs no asking about, even if it is 1.125.
            if self.is_number and text != self.initial:
                return exact_json.loads(str(read_number(text)))
            return exact_json.loads_untrusted(text)
        except ValueError as error:
            raise forms.ValidationError(
                str(error) if self.is_number else _("This is not valid JSON.")
            ) from None


def field_for(parameters: dict[str, Any], name: str, current: Any = None) -> forms.Field:
    schema = _schema_of(parameters, name)
    is_text = isinstance(current, str) or (current is None and "string" in str(schema.get("type")))
    initial = current if is_text or current is None else exact_json.dumps(current)
    long = schema.get("type") in ("object", "array") or "\n" in (initial or "") or len(initial or "") > 80
    hints = [str(schema.get("description", "")), " | ".join(map(str, schema.get("enum", ())))]
    return _Value(
        is_text=is_text,
        is_number=schema.get("type") in ("number", "integer") or type(current) in (int, float, Decimal),
        label=name + " *" * (current is None and name in parameters.get("required", ())),
        initial=initial,
        help_text=" ".join(filter(None, hints)),
        widget=forms.Textarea({"rows": 4}) if long else forms.TextInput(),
    )


def typed(form: forms.Form) -> dict[str, Any]:
    """Only what differs from what the form showed, since a browser rewrites line ends even in an untouched field."""
    return {
        name.removeprefix(PREFIX): value
        for name, value in form.cleaned_data.items()
        if name.startswith(PREFIX)
        and name in form.data
        and str(form.data[name]).splitlines() != (form.fields[name].initial or "").splitlines()
    }
