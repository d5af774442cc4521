"""What a built-in probe type adds to the public Probe contract."""

import asyncio
import copy
import inspect
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, Literal, Self, TypeVar

from pydantic import BaseModel, SecretStr

from agent_reach import Probe, ProbeError, Request
from probes.kinds.undo import Blocker
from probes.schema import Schema

Effect = Literal["read", "write"]


class TokenRejected(ProbeError):
    """The target refused the access token, so the gateway should fetch another."""


@dataclass(frozen=True)
class Grant:
    token: str
    lifetime: float
    refresh: str | None = None
    states_lifetime: bool = True


async def call_either(method: Callable[..., Any], *arguments: Any) -> Any:
    if inspect.iscoroutinefunction(method):
        return await method(*arguments)
    return await asyncio.to_thread(method, *arguments)


class KindConfig(Schema):
    """A type's own manifest keys. SecretStr fields are stored encrypted, under their dotted path."""

    # The keys that decide where secrets are sent. Changing one in the admin clears the secrets.
    target_keys: ClassVar[tuple[str, ...]] = ()
    # Keys that the admin's form keeps as they are, because they name code to run or are derived from it.
    manifest_only: ClassVar[tuple[str, ...]] = ()

    # Keys that change neither what a call sends nor where, so that editing one leaves approvals valid.
    unbound_keys: ClassVar[tuple[str, ...]] = ()
    # Keys that hide data at the source. A result from before one changed is not given out again.
    protection_keys: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def conditions(cls) -> dict[str, tuple[str, list[str]]]:
        """For each key that applies only sometimes: the key that decides, and the values with which it does."""
        return {}

    @classmethod
    def restore(cls, public: dict[str, Any], secrets: dict[str, str]) -> Self:
        bare = cls.model_validate(public)
        merged = copy.deepcopy(public)
        for path in secrets.keys() & {*bare.secret_names(), *bare.personal_keys()}:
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

    def secret_names(self) -> list[str]:
        """The first is the one that REACH_SECRET_<PROBE_ID> supplies."""
        return []

    def missing(self, secrets: dict[str, str]) -> list[str]:
        return [name for name in self.secret_names() if name not in secrets]

    def personal_keys(self) -> list[str]:
        """What each user supplies in place of the service account's values, if the probe asks them to."""
        return []

    @property
    def connects_accounts(self) -> bool:
        """Whether a user supplies those by signing in at the target."""
        return False

    def token_secrets(self) -> list[str]:
        """Secrets that the server trades for an access token. The sandbox gets only the token."""
        return []

    def token_basis(self) -> Any:
        """Whatever a token depends on. When this changes, the stored token no longer applies."""
        return [self.secrets(), {key: self.public().get(key) for key in self.target_keys}]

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
D = TypeVar("D", bound=Schema)


class Kind(Probe, Generic[C, D]):
    """The server calls only the methods that contact nothing; the sandbox calls the rest."""

    Config: ClassVar[type[KindConfig]]
    Definition: ClassVar[type[Schema]]  # an action's own manifest keys
    isolated: ClassVar[bool] = False  # each call needs a process that can be killed alone
    most_in_flight: ClassVar[int] = 32
    cacheable: ClassVar[bool] = True
    has_catch_all: ClassVar[bool] = False  # its default action reaches whatever a declared read does
    keeps_sessions: ClassVar[bool] = False  # so its calls must all go to the one worker that holds them
    pins_actions: ClassVar[bool] = False  # its target defines them, and may change them
    data_paths: ClassVar[tuple[str, ...]] = ()  # where its results hold the target's data, if not at the top
    undo_depends_on_target: ClassVar[bool] = False
    relays: ClassVar[bool] = False  # its target reports progress, and may ask the user
    usual_timeout: ClassVar[str] = ""  # in place of the default for all kinds
    undo_needs_a_person: ClassVar[bool] = False
    write_level: ClassVar[int] = 3  # of a write without a risk, by default
    collapses_for: ClassVar[str] = ""  # identical writes are one for this long, whatever their keys

    def __init__(self, probe_id: str, config: C) -> None:
        self.id = probe_id
        self.config = config

    def launcher(self) -> list[str]:
        """What to put before the command that starts its process."""
        return []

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

    def config_warnings(self) -> list[str]:
        """As `warnings`, about the probe as a whole."""
        return []

    def warnings(self, definition: D) -> list[str]:
        """Sentences about what is valid, but probably not what its author meant."""
        return []

    def validate_masks(self, definition: D, masked: Collection[str]) -> None:
        """Raises SchemaError for an action that would reveal one of these fields in spite of `result.mask`."""

    def fact_fault(self, definition: D) -> str:
        """Why this read cannot serve as a fact, or nothing."""
        return ""

    @property
    def watches_target(self) -> bool:
        """Whether its protections depend on what its target held before. The gateway then keeps that."""
        return False

    def remember(self, seen: Any, observed: Any) -> Any:
        """What to keep, from what was kept before and what a job has just observed."""
        return observed

    def limits(self, definition: D) -> list[str]:
        """Sentences that tell a model what this action will not do."""
        return []

    def renamed_fields(self, definition: D, params: dict[str, Any]) -> dict[str, str]:
        """Fields that these parameters would return under another name, each with its parameter. `*` is any field."""
        return {}

    def derived_fields(self, definition: D, params: dict[str, Any]) -> list[tuple[str, str]]:
        """Each field that these parameters would return under a name that is known beforehand, with that name."""
        return []

    def default_actions(self) -> list[dict[str, Any]]:
        """Those of `describe` that a probe has when its entry lists none."""
        return self.describe()

    def implied_actions(self) -> list[dict[str, Any]]:
        """Those of `describe` that a probe has even when its entry lists others."""
        return []

    def is_pinned(self, definition: D) -> bool:
        return self.pins_actions

    def own_parameters(self, definition: D) -> dict[str, Any]:
        """Optional ones that an action has whether or not it declares them."""
        return {}

    def risks(self, definition: D) -> list[str]:
        """Those that an action has whether or not it declares them."""
        return []

    def default_labels(self, is_write: bool) -> tuple[str, ...]:
        return ()

    def own_address(self) -> str:
        """A link to its target, if that has one."""
        return ""

    def target_rates(self) -> tuple[str, ...]:
        """Rates that the target itself enforces."""
        return ()

    async def end_session(self, session_id: str) -> None:
        return None

    def security(self, secrets: dict[str, str]) -> tuple[float, str]:
        """For the score: a grade from 0 to 1, and how to raise it."""
        return 1, ""

    def caller_fields(self, definition: D) -> list[str]:
        """The optional fields of `Caller` that it uses."""
        return []

    def own_facts(self, definition: D) -> tuple[str, ...]:
        """Facts that `observe` gives the rules, as `response["facts"]`."""
        return ()

    def masked_fields(self, definition: D, params: dict[str, Any]) -> list[str]:
        """Those that the gateway hides in what `observe` and `preview` read."""
        return []

    def resource(self, definition: D, params: dict[str, Any]) -> str:
        """What an observed write changes. Approved writes to the same resource take turns."""
        return self.id

    def is_partial(self, definition: D, params: dict[str, Any], result: Any) -> bool:
        """Whether a read gave less than its parameters asked for. Such a result cannot serve as a fact."""
        return isinstance(result, dict) and result.get("truncated") is True

    def covers(self, wide: D, narrow: D) -> bool:
        """Whether the action `wide` can do all that `narrow` does."""
        return wide == narrow

    def observes(self, definition: D) -> bool:
        """Whether `observe` and `preview` know what this write changes."""
        return False

    def observe(self, request: Request, earlier: Any) -> Any:
        """Read the data that a write changes. Afterwards, `earlier` is what was read before it."""
        raise NotImplementedError

    def preview(self, request: Request) -> Any:
        """Read what a write would change: `{state, after}`, where `state` is what `observe` gives."""
        return {"state": self.observe(request, None)}

    def undo_blocker(self, definition: D) -> Blocker | None:
        """None if `invoke` can record how to undo this write, and can put such a record back."""
        return Blocker.NOT_DECLARED

    def predict_undo_blocker(self, request: Request) -> str | None:
        """Where `undo_depends_on_target`: the Blocker that this write would meet now. It only reads."""
        raise NotImplementedError

    def survey(self) -> Any:
        """What the target holds, for an admin who is choosing actions. It only reads."""
        return None

    def discover(self) -> Any:
        """Learn the probe's actions from its code or its target."""
        raise NotImplementedError

    async def fetch_token(self, refresh: str | None) -> Grant:
        """Runs in the server. `refresh` is the latest refresh token, once one has been issued."""
        raise NotImplementedError

    def default_parameters(self, name: str) -> dict[str, Any] | None:
        offered = {entry["name"]: entry["parameters"] for entry in self.describe()}
        return offered.get(f"{self.id}_{name}")


def object_schema(*required: str, **properties: dict[str, Any]) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(required)}


def text_schema(description: str, **keywords: Any) -> dict[str, Any]:
    return {"type": "string", "description": description, **keywords}


def invalid(name: str, message: str) -> ProbeError:
    return ProbeError(message, code="invalid_params", details={"params": [name]})


def out_of_bounds(message: str) -> ProbeError:
    return ProbeError(message, code="out_of_bounds")


def network_security(host: str | None, *, authenticated: bool, encrypted: bool) -> tuple[float, str]:
    if not authenticated:
        return 0, "Make the target require authentication, and give the probe a credential."
    local = host in ("localhost", "::1") or (host or "").startswith("127.")
    return (
        (1, "") if encrypted or local else (0.7, "Use TLS: the credential crosses the network in the clear.")
    )
