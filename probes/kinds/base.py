"""What a built-in probe type adds to the public Probe contract."""

import copy
from abc import abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar, Generic, Literal, Self, TypeVar

from pydantic import BaseModel, SecretStr

from agent_reach import Probe
from probes.shapes import Shape

Effect = Literal["read", "write"]


class KindConfig(Shape):
    """A type's own manifest keys. SecretStr fields are stored encrypted, under their dotted path."""

    # The keys that decide where secrets are sent. Changing one in the admin clears the secrets.
    target_keys: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def restore(cls, public: dict[str, Any], secrets: dict[str, str]) -> Self:
        bare = cls.model_validate(public)
        merged = copy.deepcopy(public)
        for path in secrets.keys() & set(bare.secret_names()):
            *parents, name = path.split(".")
            holder = merged
            for parent in parents:
                holder = holder.setdefault(parent, {})
            holder[name] = secrets[path]
        return cls.model_validate(merged)

    def public(self) -> dict[str, Any]:
        return _without_secrets(self.model_dump(exclude_unset=True, exclude_none=True, by_alias=True))

    def secrets(self) -> dict[str, str]:
        return {path: value for path, value in _secrets_in(self, "") if value}

    def required_secrets(self) -> list[str]:
        """The first is the one that REACH_SECRET_<PROBE_ID> supplies."""
        return []

    def secret_names(self) -> list[str]:
        return self.required_secrets()

    def derived_secrets(self) -> list[str]:
        """Other forms in which a target could echo the credential."""
        return []


def _secrets_in(model: BaseModel, prefix: str) -> Iterator[tuple[str, str]]:
    for name, value in model:
        if isinstance(value, SecretStr):
            yield prefix + name, value.get_secret_value()
        elif isinstance(value, BaseModel):
            yield from _secrets_in(value, f"{prefix}{name}.")


def _without_secrets(data: dict[str, Any]) -> dict[str, Any]:
    return {
        key: _without_secrets(value) if isinstance(value, dict) else value
        for key, value in data.items()
        if not isinstance(value, SecretStr)
    }


C = TypeVar("C", bound=KindConfig)
D = TypeVar("D", bound=Shape)


class Kind(Probe, Generic[C, D]):
    """The server calls only the methods that contact nothing; the sandbox calls the rest."""

    Config: ClassVar[type[KindConfig]]
    Definition: ClassVar[type[Shape]]  # an action's own manifest keys

    def __init__(self, probe_id: str, config: C) -> None:
        self.id = probe_id
        self.config = config

    def definition(self, raw: dict[str, Any]) -> D:
        return self.Definition.model_validate(raw)  # type: ignore[return-value]

    @abstractmethod
    def effect(self, definition: D, declared: Effect | None) -> Effect:
        """Raises ShapeError where the declared effect cannot be true."""

    @abstractmethod
    def validate_action(self, definition: D, parameters: dict[str, Any]) -> None:
        """Raises ShapeError for an action that could never run."""

    @abstractmethod
    def address(self, definition: D, params: dict[str, Any]) -> str:
        """Where this call goes, without secrets. Raises ProbeError where that is out of bounds."""

    @abstractmethod
    def boundary(self) -> dict[str, str]:
        """The probe's limits as labelled lines, for `reach test`."""

    def limits(self, definition: D) -> list[str]:
        """Sentences that tell a model what this action will not do."""
        return []
