"""SCIM's own schemas, loosened where real directories differ from them. Each class's name is published."""

from typing import Annotated, Any

import scim2_models
from pydantic import BeforeValidator, Field


class Email(scim2_models.Email):
    value: str | None = None  # a company's own domain may end in .local


class Manager(scim2_models.ComplexAttribute):
    """Neither Entra nor Okta sends the `$ref` that the standard asks for."""

    value: Annotated[str | None, scim2_models.CaseExact.true] = None
    ref: Annotated[
        scim2_models.Reference["User"] | None, Field(serialization_alias="$ref", validation_alias="$ref")
    ] = None
    display_name: Annotated[str | None, scim2_models.Mutability.read_only] = None


def _manager_by_id(given: Any) -> Any:
    """Entra sends only the id, and an empty one to remove it."""
    return ({"value": given} if given else None) if isinstance(given, str) else given


class EnterpriseUser(scim2_models.EnterpriseUser):
    manager: Annotated[Manager | None, BeforeValidator(_manager_by_id)] = None  # type: ignore[assignment]


class User(scim2_models.User[scim2_models.AnyExtension]):
    emails: list[Email] | None = None  # type: ignore[assignment]


Person = User[EnterpriseUser]
Group = scim2_models.Group
AS_SENT: dict[str, Any] = {"mode": "json", "by_alias": True, "exclude_none": True}
