"""Form fields made from a manifest shape, so that every key of every probe type has one."""

import types
from collections.abc import Iterator
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from django import forms
from django.utils.html import format_html
from django.utils.translation import gettext_lazy as _
from pydantic import BaseModel, SecretStr
from unfold import widgets

from audit.fields import JSONTextInput
from probes.models import DEFAULTS
from reach_platform.admin.base.key_help import HELP
from reach_platform.admin.base.key_names import CHOICES, label_for
from reach_platform.admin.base.pickers import Lines, Picker

NESTING = "__"
_PROSE = {"description", "override_reason", "auto_when", "sql"}
_PICKED = {
    "allow": "people",
    "acts_for": "people",
    "owners": "people",
    "recipients": "people",
    "result.except_for": "people",
    "approvers": "approvers",
    "escalate.to": "approvers",
}
_EDITED = {
    "parameters": {"data-editor": "parameters"},
    "snapshot.action": {"data-editor": "picker", "data-source": "reads"},
    "snapshot.params": {"data-editor": "snapshot"},
    "facts": {"data-editor": "facts"},
    "undo": {"data-editor": "undo"},
    "notify_via": {"data-editor": "picker", "data-source": "channels"},
}


def _bare(annotation: Any) -> Any:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _bare(arguments[0])
    if origin in (Union, types.UnionType):
        return _bare(next(argument for argument in arguments if argument is not type(None)))
    return annotation


def _choice(choices: list[tuple[Any, Any]], **options: Any) -> forms.Field:
    widget = widgets.UnfoldAdminSelectWidget
    return forms.TypedChoiceField(choices=[("", "—"), *choices], empty_value=None, widget=widget, **options)


def _field(key: str, kind: Any, **options: Any) -> forms.Field:
    def area(rows: int) -> forms.Widget:
        return widgets.UnfoldAdminTextareaWidget({"rows": rows})

    item = _bare(get_args(kind)[0]) if get_origin(kind) is list else None
    name, words = key.rpartition(".")[2], CHOICES.get(key, {})
    if key in _PICKED:
        return Picker(_PICKED[key], **options)
    if key == "auth_level":
        return _choice(list(words.items()), coerce=int, **options)
    if kind is SecretStr:
        widget = widgets.UnfoldAdminPasswordWidget({"autocomplete": "new-password"})
        return forms.CharField(widget=widget, **options)
    if kind is bool:
        return _choice([(True, _("Yes")), (False, _("No"))], coerce=lambda text: text == "True", **options)
    if get_origin(kind) is Literal:
        return _choice([(value, words.get(value, value)) for value in get_args(kind)], **options)
    if get_origin(item) is Literal:
        choices = [(value, words.get(value, value)) for value in get_args(item)]
        widget = widgets.UnfoldAdminCheckboxSelectMultipleWidget
        return forms.MultipleChoiceField(choices=choices, widget=widget, **options)
    if item is str:
        return Lines(widget=area(2), **options)
    if get_origin(kind) in (dict, list) or name == "undo":
        return JSONTextInput(widget=area(12 if name in ("parameters", "rules") else 2), **options)
    return forms.CharField(
        widget=area(3) if name in _PROSE else widgets.UnfoldAdminTextInputWidget, **options
    )


def fields_of(shape: type[BaseModel], prefix: str = "") -> Iterator[tuple[str, forms.Field]]:
    for name, declared in shape.model_fields.items():
        kind, path = _bare(declared.annotation), prefix + (declared.alias or name)
        if isinstance(kind, type) and issubclass(kind, BaseModel):
            yield from fields_of(kind, path + NESTING)
        else:
            key = path.replace(NESTING, ".")
            said = (
                _("Never shown. Leave it blank to keep the stored value.")
                if kind is SecretStr
                else HELP.get(key, "")
            )
            field = _field(
                key,
                kind,
                label=label_for(key),
                required=False,
                help_text=format_html("{} <code>{}</code>", said, key),
            )
            field.widget.attrs |= _EDITED.get(key, {})
            show_default(field, DEFAULTS.get(key, declared.default), _("Default: %s"))
            yield path, field


def show_default(field: Any, value: Any, wording: Any) -> None:
    """What applies while the field is left blank."""
    if isinstance(field, forms.TypedChoiceField):
        choices: Any = field.choices
        if (label := dict(choices).get(value)) and value != "":
            field.choices = [("", wording % label), *choices[1:]]
    elif type(value) in (str, int, list) and value not in ("", []):
        field.widget.attrs["placeholder"] = wording % (
            ", ".join(map(str, value)) if isinstance(value, list) else value
        )


def value_at(entry: dict[str, Any], path: str) -> Any:
    value: Any = entry
    for step in path.split(NESTING):
        value = value.get(step) if isinstance(value, dict) else None
    return value


def nested(values: dict[str, Any]) -> dict[str, Any]:
    entry: dict[str, Any] = {}
    for path, value in values.items():
        *parents, name = path.split(NESTING)
        holder = entry
        for parent in parents:
            holder = holder.setdefault(parent, {})
        holder[name] = value
    return entry
