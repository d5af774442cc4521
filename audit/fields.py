from typing import TYPE_CHECKING, Any

from django import forms
from django.db import models

from agent_reach import exact_json

# Untyped, because null is a JSON value like any other, and the stubs would make every nullable column Optional.
_JSONField: Any = models.JSONField


class JSONText(_JSONField):
    """JSON in a text column: `jsonb` would rewrite numbers, reorder keys and refuse NUL."""

    if TYPE_CHECKING:

        def __get__(self, instance: Any, owner: Any) -> Any: ...

    def get_internal_type(self) -> str:
        return "TextField"

    def get_db_prep_value(self, value: Any, connection: Any, prepared: bool = False) -> str:
        return exact_json.dumps(value)

    def get_db_prep_save(self, value: Any, connection: Any) -> Any:
        if hasattr(value, "as_sql") or (value is None and self.null):
            return value
        return exact_json.dumps(value)

    def from_db_value(self, value: str | None, expression: Any, connection: Any) -> Any:
        return None if value is None else exact_json.loads(value)

    def validate(self, value: Any, model_instance: models.Model | None) -> None:
        models.Field.validate(self, value, model_instance)

    def formfield(self, **kwargs: Any) -> Any:
        return super().formfield(**{"form_class": JSONTextInput, **kwargs})


class JSONTextInput(forms.JSONField):
    def to_python(self, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        try:
            return exact_json.loads_untrusted(value) if value.strip() else None
        except ValueError as error:
            raise forms.ValidationError(f"This is not valid JSON: {error}.") from None

    def bound_data(self, data: Any, initial: Any) -> Any:
        return initial if self.disabled else forms.fields.InvalidJSONInput(data or "")

    def prepare_value(self, value: Any) -> str:
        if isinstance(value, forms.fields.InvalidJSONInput):
            return value
        return "" if value is None else exact_json.dumps(value, indent=2)

    def has_changed(self, initial: Any, data: Any) -> bool:
        return forms.Field.has_changed(self, initial, data)
