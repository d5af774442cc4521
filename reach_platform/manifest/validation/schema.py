"""The manifest's keys. A probe type adds its own to those of a probe and of an action."""

import base64
import re
from functools import cache
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    Field,
    PlainSerializer,
    SecretStr,
    WrapValidator,
    create_model,
    field_validator,
)

from probes import secret_files
from probes.kinds import kind_named
from probes.kinds.http.config import Url
from probes.schema import FieldNames, Names, OneOrMore, Schema, SchemaError
from probes.units import Duration, Lifetime, Rate, ResultSize, Timeout
from reach_platform.accounts.grants import Approvers, Principals
from reach_platform.gateway.policy.catalogue import ACTION_NAME
from reach_platform.gateway.policy.schema import Escalation, Expression, Fact, Quorum


def secret_variable(probe_id: str) -> str:
    return "REACH_SECRET_" + re.sub(r"\W", "_", probe_id).upper()


def identifier(text: str) -> str:
    if not ACTION_NAME.fullmatch(text):
        raise ValueError("use 1 to 64 letters, digits, - and _")
    return text


def action_name(text: str) -> str:
    if text.lower().startswith("reach_"):
        raise ValueError("the prefix reach_ is reserved")
    return identifier(text)


Identifier = Annotated[str, AfterValidator(identifier)]
Labels = Annotated[list[Identifier], OneOrMore]
MOST_FACTS = 20


def fact_name(text: str) -> str:
    if not re.fullmatch("[A-Za-z_][A-Za-z0-9_]{0,63}", text):
        raise ValueError("a fact's name is letters, digits and _, and does not start with a digit")
    return text


def _some_fields(names: list[str]) -> list[str]:
    if not names:
        raise ValueError("name at least one field, or leave `keep` out to keep them all")
    return names


def _names_or_false(value: Any, as_names: Any) -> Any:
    """A form gives the word as its only line."""
    return False if value is False or value in (["false"], ["False"]) else as_names(value)


class ResultEntry(Schema):
    keep: Annotated[FieldNames, AfterValidator(_some_fields)] | None = None
    mask: FieldNames | None = None
    detect: Annotated[list[Literal["email", "phone", "bank_card", "cn_id", "iban"]], OneOrMore] | None = None
    except_for: Principals | None = None


class SettingsEntry(Schema):
    allow: Principals | None = None
    approvers: Approvers | None = None
    auth_level: Annotated[int, Field(ge=1, le=3)] | None = None
    quorum: Quorum | None = None
    approval_ttl: Lifetime | None = None
    permission_mode: Literal["delegate", "override"] | None = None
    override_reason: str | None = None
    timeout: Timeout | None = None
    slow: bool | None = None
    max_result_size: ResultSize | None = None
    rate_limit: Rate | None = None
    user_rate_limit: Rate | None = None
    cache_ttl: Duration | None = None
    dedupe_window: Duration | None = None
    notify_via: Identifier | None = None
    escalate: Escalation | None = None
    labels: Labels | None = None
    result: ResultEntry | None = None
    fresh_mfa: bool | None = None
    approve_in_chat: bool | None = None

    @field_validator("auth_level", "quorum", mode="before")
    @classmethod
    def _not_a_truth_value(cls, value: Any) -> Any:
        # `auth_level: true` would otherwise read as level 1, the opposite of what was meant.
        if isinstance(value, bool):
            raise ValueError("expected a number")
        return value


class Cost(Schema):
    tokens: Annotated[int, Field(ge=0)] | None = None
    latency: Duration | None = None


class SnapshotEntry(Schema):
    action: Identifier
    params: dict[str, str] = {}


class UndoEntry(Schema):
    action: Identifier
    params: dict[str, Expression] = {}


class StandingApprovalsEntry(Schema):
    span: Annotated[Lifetime, Field(alias="for")]
    calls: Annotated[int, Field(ge=1, le=100_000)]


class ActionEntry(SettingsEntry):
    name: Annotated[str, AfterValidator(action_name)]
    title: Annotated[str, Field(max_length=200)] | None = None
    description: str | None = None
    effect: Literal["read", "write"] | None = None
    parameters: dict[str, Any] = {}
    risk: Annotated[list[Literal["funds", "export", "delete", "external"]], OneOrMore] = []
    cost: Cost | None = None
    snapshot: SnapshotEntry | None = None
    facts: (
        Annotated[dict[Annotated[str, AfterValidator(fact_name)], Fact], Field(max_length=MOST_FACTS)] | None
    ) = None
    computed: FieldNames | None = None
    trusted_fields: FieldNames | None = None
    needs_source: Annotated[
        FieldNames | None, WrapValidator(_names_or_false), PlainSerializer(lambda value: value)
    ] = None
    undo: Any = (
        None  # an UndoEntry or false. As a union, its errors would name the alternatives in their paths.
    )
    summary: Annotated[str, Field(max_length=300)] | None = None
    standing_approvals: StandingApprovalsEntry | None = None
    examples: Names = []
    sensitive: FieldNames = []
    editable: FieldNames = []
    ignore_changes: FieldNames = []
    absent_when: str | None = None
    require_utterance: bool = False
    auto_when: str | None = None
    imported: str | None = None  # see openapi/merge.py


class ProbeEntry(SettingsEntry):
    id: Identifier
    type: str
    owners: Principals = []
    agents: Labels = []
    version: Annotated[str, Field(max_length=32)] | None = None
    description: str | None = None
    exposure: Literal["auto", "open", "pilot", "closed"] = "auto"
    max_in_flight: Annotated[int, Field(ge=1, le=10_000)] | None = None
    actions: list[Any] = []


def _webhook_secret(secret: SecretStr) -> SecretStr:
    text = secret.get_secret_value().strip()
    if secret_files.path_in(text):
        secret_files.validate(text)
        return SecretStr(text)
    try:
        if len(base64.b64decode(text.removeprefix("whsec_"), validate=True)) >= 16:
            return SecretStr(text)
    except ValueError:
        pass
    raise ValueError(
        "expected whsec_ and at least 16 bytes in Base64, such as `openssl rand -base64 32` prints"
    )


class EventsEntry(Schema):
    url: Url
    secret: Annotated[SecretStr, AfterValidator(_webhook_secret)] | None = None


class AgentEntry(Schema):
    id: Identifier
    display_name: Annotated[str, Field(max_length=200)] = ""
    runtime: Literal["reach", "openai", "anthropic", "gemini"] | None = None
    session_ttl: Lifetime = "30m"
    acts_for: Principals = []
    owners: Principals = []
    events: EventsEntry | None = None
    memory: bool = False
    tools: Literal["all", "search"] = "all"


class UsedProbe(Schema):
    """An entry of `probes` that gives an agent some actions of a probe which is defined elsewhere."""

    id: Identifier
    use: Labels


class ManifestEntry(Schema):
    version: str = "v1"
    agent: AgentEntry
    probes: list[Any] = []

    @field_validator("version")
    @classmethod
    def _known_version(cls, text: str) -> str:
        if not re.fullmatch("[vV]?1", text):
            raise SchemaError("this release reads version v1")
        return text


@cache
def probe_schema(kind: str) -> type[ProbeEntry]:
    """Both sets of keys in one shape, so that a near miss is sought among all of them."""
    return create_model("Probe", __base__=(ProbeEntry, kind_named(kind).Config))  # type: ignore[arg-type]


@cache
def action_schema(kind: str) -> type[ActionEntry]:
    return create_model("Action", __base__=(ActionEntry, kind_named(kind).Definition))  # type: ignore[arg-type]
