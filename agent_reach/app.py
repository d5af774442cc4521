"""Declaring probes in Python, in a project's `probes/` folder."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar

Factory = TypeVar("Factory", bound=Callable[..., Any])


@dataclass
class Declaration:
    """A probe of a built-in type, given by its manifest keys."""

    keys: dict[str, Any]
    described: list[dict[str, Any]] = field(default_factory=list)

    def describe(
        self, *, name: str, description: str = "", parameters: Sequence[Mapping[str, Any]] = ()
    ) -> Self:
        """For HTTP: one action, a GET on the sole allowed path. A parameter may carry JSON Schema keywords."""
        properties = {
            parameter["name"]: {k: v for k, v in parameter.items() if k not in ("name", "required")}
            for parameter in parameters
        }
        required = [parameter["name"] for parameter in parameters if parameter.get("required")]
        schema = {"type": "object", "properties": properties, "required": required}
        self.described.append({"title": name, "description": description, "parameters": schema})
        return self


def declare(**keys: Any) -> Declaration:
    return Declaration(keys)


def http_probe(
    *,
    base_url: str,
    auth_type: str = "none",
    timeout: float | str | None = None,
    allowed_paths: Sequence[str] | None = None,
) -> Declaration:
    return declare(base_url=base_url, auth={"type": auth_type}, timeout=timeout, allowed_paths=allowed_paths)


@dataclass(frozen=True)
class Registration:
    type: str
    version: str | None
    factory: Callable[..., Any]


class ReachApp:
    def __init__(self, name: str) -> None:
        self.name = name
        self.probes: dict[str, Registration] = {}

    def probe(
        self, *, id: str, type: str = "custom", version: str | None = None
    ) -> Callable[[Factory], Factory]:
        """Register a Probe subclass, or a function that returns a Probe or a Declaration."""

        def register(factory: Factory) -> Factory:
            if id in self.probes:
                raise ValueError(f"The probe '{id}' is registered twice.")
            self.probes[id] = Registration(type, version, factory)
            return factory

        return register
