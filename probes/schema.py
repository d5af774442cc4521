"""The base of every piece of typed configuration: unknown keys are refused, with the near miss."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator

KeyPath = tuple[str | int, ...]


class SchemaError(ValueError):
    """A fault at `path`, counted from the thing being validated."""

    def __init__(self, message: str, *path: str | int) -> None:
        super().__init__(message)
        self.message = message
        self.path: KeyPath = path


def did_you_mean(word: Any, choices: Iterable[str], *, cutoff: float = 0.6) -> str:
    by_lower = {choice.lower(): choice for choice in choices}
    matches = get_close_matches(str(word).lower(), by_lower, n=1, cutoff=cutoff)
    return f" Did you mean '{by_lower[matches[0]]}'?" if matches else ""


class Schema(BaseModel):
    # Inputs are hidden because a rejected value may be a secret.
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, hide_input_in_errors=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys_only(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in data:
            if key not in known:
                hint = did_you_mean(key, known) or f" The keys here are: {', '.join(known)}."
                raise SchemaError(f"unknown key.{hint}", key)
        return {key: value for key, value in data.items() if value is not None}


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


OneOrMore = BeforeValidator(_as_list)
Names = Annotated[list[str], OneOrMore]


def _split_at_commas(names: list[str]) -> list[str]:
    return [part.strip() for name in names for part in re.split("[,，、;；]", name) if part.strip()]


# People type `phone, name` on one line. As one name, it would match nothing and so guard nothing.
FieldNames = Annotated[Names, AfterValidator(_split_at_commas)]


def errors_of(error: ValidationError) -> list[SchemaError]:
    faults = []
    for item in error.errors():
        path, context, message = item["loc"], item.get("ctx", {}), item["msg"]
        cause = context.get("error")
        if isinstance(cause, SchemaError):
            path, message = (*path, *cause.path), cause.message
        elif cause is not None:
            message = str(cause)
        elif item["type"] == "missing":
            message = "this key is required"
        elif item["type"] in ("model_type", "dict_type", "model_attributes_type"):
            message = "expected a mapping of keys to values"
        elif item["type"] == "literal_error":
            choices = context["expected"].split("'")[1::2]
            message = f"must be {context['expected']}.{did_you_mean(item['input'], choices)}"
        faults.append(SchemaError(message, *path))
    return faults


def without_secrets(values: dict[str, Any]) -> dict[str, Any]:
    for name in values:
        if re.search(r"secret$|passw(or)?d$|api.?key$|^((access|auth|api|app).?)?token$", name, re.I):
            raise SchemaError(
                "looks like a secret, but these values are logged. Use the probe's own keys for it.", name
            )
    return values


PublicValues = Annotated[dict[str, Any], AfterValidator(without_secrets)]
