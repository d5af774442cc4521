"""The bodies and queries of the REST API. They also make its OpenAPI document."""

from collections.abc import Mapping
from functools import cache
from typing import Any

from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from agent_reach import exact_json
from agent_reach.plan_tool import PLAN_SCHEMA
from approvals.models import Review
from probes.schema import did_you_mean
from probes.units import seconds
from reach_platform.gateway.access.request import LONGEST
from reach_platform.gateway.calls.dialects import DIALECTS
from reach_platform.gateway.calls.user_turns import MOST_EXPECTED
from reach_platform.gateway.models import Status

_LARGEST_METADATA = 8192


class StrictSerializer(serializers.Serializer):
    @classmethod
    def read(cls, data: Any) -> dict[str, Any]:
        shape = _reader(cls)
        if not isinstance(data, Mapping):
            raise serializers.ValidationError({"body": ["Expected a JSON object."]})
        # A misspelt `dry_run` must not become a real call.
        for name in data.keys() - shape.fields.keys():
            raise serializers.ValidationError(
                {name[:64]: [f"Unknown field.{did_you_mean(name[:64], shape.fields)}"]}
            )
        return {name: value for name, value in shape.run_validation(data).items() if value is not None}


@cache
def _reader(shape: type[StrictSerializer]) -> StrictSerializer:
    """Building the fields costs more than validating, which keeps no state."""
    return shape()


@extend_schema_field(OpenApiTypes.OBJECT)
class Object(serializers.Field):
    def to_internal_value(self, data: Any) -> dict[str, Any]:
        if not isinstance(data, dict):
            raise serializers.ValidationError("Expected a JSON object.")
        return data


class FreeText(serializers.CharField):
    """An agent's words, kept whole. NUL and lone surrogates are escaped wherever they are stored."""

    def __init__(self, *, max_length: int, **options: Any) -> None:
        super().__init__(required=False, allow_blank=True, allow_null=True, max_length=max_length, **options)
        self.validators = self.validators[:1]


class TurnRequest(StrictSerializer):
    utterance = FreeText(max_length=LONGEST["utterance"], help_text="The user's own words, never a model's.")
    expects = serializers.ListField(
        child=serializers.CharField(max_length=64),
        max_length=MOST_EXPECTED,
        required=False,
        allow_null=True,
        help_text="The writes that this request needs. After untrusted text, any other waits.",
    )


class SessionRequest(TurnRequest):
    continues = serializers.UUIDField(
        required=False, allow_null=True, help_text="An earlier session of the same conversation."
    )
    conversation = serializers.CharField(
        max_length=255,
        required=False,
        help_text="In place of `continues`: your own name for the conversation.",
    )
    user = serializers.CharField(max_length=150, required=False)
    user_token = serializers.CharField(
        max_length=16000, required=False, help_text="In place of `user`: their OIDC token."
    )
    client_ip = serializers.IPAddressField(
        required=False, allow_null=True, help_text="The user's own address."
    )


class TurnAnswer(StrictSerializer):
    id = serializers.UUIDField()
    expires_at = serializers.DateTimeField()


class SessionAnswer(TurnAnswer):
    token = serializers.CharField()


class ToolsQuery(StrictSerializer):
    dialect = serializers.ChoiceField(
        list(DIALECTS), required=False, help_text="Default: the agent's `runtime`, or else reach."
    )
    q = serializers.CharField(
        max_length=2000,
        required=False,
        help_text="A request in words. The answer is then the best 5, or `limit`.",
    )
    limit = serializers.IntegerField(min_value=1, max_value=100_000, required=False)


class Tools(StrictSerializer):
    tools = serializers.ListField(
        child=Object(),
        help_text="In the reach dialect: name, title, description, parameters, effect, risk, auth_level, cost.",
    )
    message = serializers.CharField(required=False, help_text="Where a search found nothing.")
    warning = serializers.CharField(required=False, help_text="Where the dialect's vendor takes fewer tools.")


@extend_schema_field({"oneOf": [{"type": "boolean"}, {"type": "string", "enum": ["facts"]}]})
class DryRun(serializers.BooleanField):
    default_error_messages = {"invalid": 'Must be true, false or "facts".'}

    def to_internal_value(self, data: Any) -> Any:
        return data if data == "facts" else super().to_internal_value(data)


class AnyRequest(StrictSerializer):
    reason = FreeText(max_length=LONGEST["reason"], help_text="Why the agent is asking. Shown to approvers.")
    utterance = FreeText(max_length=LONGEST["utterance"], help_text="The user's own words.")
    metadata = Object(required=False, allow_null=True, help_text="The caller's own ids, up to 8 KB.")
    dry_run = DryRun(required=False, help_text='Only decides. With "facts", it reads the facts to do so.')

    def validate_metadata(self, value: Any) -> Any:
        if len(exact_json.dumps(value).encode()) > _LARGEST_METADATA:
            raise serializers.ValidationError("Must be at most 8 KB.")
        return value


class CallRequest(AnyRequest):
    action = serializers.CharField(max_length=1000, trim_whitespace=False)
    params = Object(required=False, allow_null=True)
    fresh = serializers.BooleanField(required=False, allow_null=True, help_text="Skips the cache.")


@extend_schema_field(PLAN_SCHEMA["properties"]["steps"])
class Steps(serializers.Field):
    """The gateway checks each, so that every door names a faulty step alike."""

    def to_internal_value(self, data: Any) -> list[Any]:
        if not isinstance(data, list):
            raise serializers.ValidationError("Expected a list.")
        return data


class PlanRequest(AnyRequest):
    steps = Steps()
    on_failure = serializers.ChoiceField(["undo", "stop"], required=False, allow_null=True)


class Error(StrictSerializer):
    code = serializers.CharField()
    message = serializers.CharField()
    details = Object()


class Refusal(StrictSerializer):
    error = Error()


class ApprovalAnswer(StrictSerializer):
    id = serializers.UUIDField()
    digest = serializers.CharField()
    url = serializers.CharField()
    status = serializers.CharField()
    expires_at = serializers.DateTimeField()


class CallAnswer(StrictSerializer):
    id = serializers.UUIDField()
    trace_id = serializers.CharField()
    action = serializers.CharField()
    params = Object()
    status = serializers.ChoiceField(Status.values)
    result = serializers.JSONField(allow_null=True)
    headers = Object(help_text="Those of the target's answer that `response_headers` names.")
    error = Error(allow_null=True)
    cached = serializers.BooleanField()
    cache_age = serializers.IntegerField(allow_null=True, help_text="Of a cached answer, in seconds.")
    repeated = serializers.BooleanField(help_text="The request repeated this earlier call, and sent nothing.")
    remembered = serializers.ListField(
        child=serializers.CharField(), help_text="Parameters taken from memory."
    )
    held_for = serializers.ListField(
        child=Object(),
        help_text="The values that made it wait: param, value, source, and the call that held it.",
    )
    message = serializers.CharField(allow_null=True, help_text="What a model should know beside the result.")
    edited = Object(allow_null=True, help_text="Who edited the parameters, and what was asked.")
    approval = ApprovalAnswer(allow_null=True)
    plan = serializers.UUIDField(allow_null=True, help_text="Of which it is a step, or puts a step back.")
    undoable = serializers.BooleanField()
    undoes = serializers.UUIDField(allow_null=True)
    undone_by = serializers.UUIDField(allow_null=True)
    metadata = Object()
    created_at = serializers.DateTimeField()
    updated_at = serializers.DateTimeField()


class StepAnswer(StrictSerializer):
    id = serializers.CharField()
    action = serializers.CharField()
    status = serializers.CharField(help_text="`waiting`, `skipped`, `undone`, or that of its call.")
    call = CallAnswer(allow_null=True)
    held_for = serializers.ListField(child=Object(), help_text="As on a call.")


class PlanAnswer(StrictSerializer):
    id = serializers.UUIDField()
    trace_id = serializers.CharField()
    status = serializers.CharField(
        help_text="pending_approval, running or paused; "
        "then succeeded, rolled_back, stopped, denied, rejected, expired or cancelled."
    )
    steps = StepAnswer(many=True)
    approval = ApprovalAnswer(allow_null=True)
    error = Error(
        allow_null=True,
        help_text="`details.step` names the step, and `details.remaining` the writes that remain.",
    )
    message = serializers.CharField(allow_null=True)
    repeated = serializers.BooleanField()
    undoes = serializers.UUIDField(allow_null=True)
    metadata = Object()
    created_at = serializers.DateTimeField()
    updated_at = serializers.DateTimeField()


class UndoRequest(StrictSerializer):
    reason = FreeText(max_length=LONGEST["reason"], help_text="Why it is to be undone. Shown to approvers.")


class DryRunAnswer(StrictSerializer):
    decision = serializers.ChoiceField(["allow", "pending_approval", "deny", "depends_on_facts"])
    error = Error(allow_null=True)


class CallQuery(StrictSerializer):
    wait = serializers.FloatField(
        min_value=0, required=False, help_text="Seconds to wait for the end, up to 40."
    )


class CallsQuery(StrictSerializer):
    status = serializers.ChoiceField(Status.values, required=False)
    updated_since = serializers.DateTimeField(required=False)
    cursor = serializers.UUIDField(required=False, help_text="The `next` of the previous page.")
    limit = serializers.IntegerField(min_value=1, max_value=200, required=False)


class Calls(StrictSerializer):
    calls = CallAnswer(many=True)
    next = serializers.CharField(allow_null=True)


class ApprovalsQuery(StrictSerializer):
    cursor = serializers.UUIDField(required=False, help_text="The `next` of the previous page.")
    limit = serializers.IntegerField(min_value=1, max_value=200, required=False)


class WaitingApproval(ApprovalAnswer):
    summary = serializers.CharField()
    call_id = serializers.UUIDField(allow_null=True)
    plan_id = serializers.UUIDField(
        allow_null=True, help_text="For a plan, which has no `action` or `params`."
    )
    action = serializers.CharField(allow_null=True)
    params = Object()
    risk = serializers.ListField(child=serializers.CharField())
    requester = serializers.CharField()
    agent = serializers.CharField(allow_null=True, help_text="Null for a change of configuration.")
    reason = serializers.CharField()
    undoable = serializers.BooleanField(help_text="Whether it is expected to be, once it has run.")
    created_at = serializers.DateTimeField()


class Approvals(StrictSerializer):
    approvals = WaitingApproval(many=True)
    next = serializers.CharField(allow_null=True)


class StandingRequest(StrictSerializer):
    calls = serializers.IntegerField(min_value=1, required=False)
    free = serializers.ListField(
        child=serializers.CharField(), required=False, help_text="Parameters that may have any value."
    )
    caps = Object(required=False, help_text="The most for each amount that may differ.")
    fixed = serializers.ListField(
        child=serializers.CharField(), required=False, help_text="Default: all that are not free or capped."
    )

    def get_fields(self) -> dict[str, Any]:
        span = serializers.CharField(required=False, source="seconds", help_text="A duration, such as 8h.")
        return super().get_fields() | {"for": span}

    def to_internal_value(self, data: Any) -> Any:
        # As in `read`: a misspelt term must not be dropped.
        for name in data.keys() - self.fields.keys() if isinstance(data, Mapping) else ():
            raise serializers.ValidationError({name[:64]: ["Unknown field."]})
        return super().to_internal_value(data)

    def validate_for(self, text: str) -> float:
        try:
            if span := seconds(text):
                return span
        except ValueError as error:
            raise serializers.ValidationError(str(error)) from None
        raise serializers.ValidationError("Must be above zero.")


class ReviewRequest(StrictSerializer):
    decision = serializers.ChoiceField(Review.Decision.choices)
    digest = serializers.CharField(max_length=64, help_text="That of the version the reviewer saw.")
    comment = serializers.CharField(max_length=4000, required=False, allow_blank=True, allow_null=True)
    params = Object(required=False, allow_null=True, help_text="New values for `editable` parameters.")
    standing = StandingRequest(
        required=False, allow_null=True, help_text="Also approves later calls like this one."
    )
