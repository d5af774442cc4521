"""Requests in words, notes and memory."""

from typing import Any
from uuid import UUID

from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema, extend_schema_field
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from reach_platform.api.authentication import AgentView
from reach_platform.api.errors import refusal
from reach_platform.api.serializers import FreeText, Object, Refusal, StrictSerializer
from reach_platform.gateway import tracing
from reach_platform.gateway.errors import Problem
from reach_platform.gateway.memory import memories, notes
from reach_platform.intents import routes


class IntentRequest(StrictSerializer):
    text = FreeText(max_length=routes.LONGEST_REQUEST, help_text="The user's own words, or their reply.")
    execute = serializers.BooleanField(required=False, help_text="Without it, nothing runs.")
    continues = serializers.UUIDField(required=False, allow_null=True, help_text="An earlier intent's id.")


class IntentAnswer(StrictSerializer):
    id = serializers.UUIDField()
    trace_id = serializers.CharField()
    kind = serializers.CharField(allow_null=True, help_text="query, operation or multi_step")
    status = serializers.CharField(
        help_text="done, ready, needs_clarification, waiting, stopped, not_enabled or no_model"
    )
    calls = serializers.ListField(child=Object())
    clarification = Object(allow_null=True)
    candidates = serializers.ListField(child=Object())
    message = serializers.CharField(allow_null=True)
    usage = Object()


@extend_schema_field(OpenApiTypes.ANY)
class Anything(serializers.Field):
    def to_internal_value(self, data: Any) -> Any:
        return data


class NoteBody(StrictSerializer):
    value = Anything()


class NoteAnswer(StrictSerializer):
    key = serializers.CharField()
    value = serializers.JSONField()


class Notes(StrictSerializer):
    notes = Object()


class Deleted(StrictSerializer):
    deleted = serializers.IntegerField()


class MemoryBody(StrictSerializer):
    text = FreeText(max_length=memories.LONGEST)


class MemoryAnswer(StrictSerializer):
    id = serializers.UUIDField()
    text = serializers.CharField()
    action = serializers.CharField(allow_null=True)
    params = Object(allow_null=True)
    updated_at = serializers.DateTimeField()


class Memories(StrictSerializer):
    memories = MemoryAnswer(many=True)


class MemoriesQuery(StrictSerializer):
    q = serializers.CharField(max_length=routes.LONGEST_REQUEST, required=False)
    limit = serializers.IntegerField(min_value=1, max_value=1000, required=False)


def _route(name: str, summary: str, answer: type[StrictSerializer], status: int = 200, **more: Any) -> Any:
    return extend_schema(
        operation_id=name, summary=summary, responses={status: answer, "default": Refusal}, **more
    )


def _answer(answer: dict[str, Any] | Problem, status: int = 200) -> Response:
    return refusal(answer) if isinstance(answer, Problem) else Response(answer, status=status)


class IntentsView(AgentView):
    @_route("create_intent", "Turn a user's words into calls", IntentAnswer, request=IntentRequest)
    def post(self, request: Request) -> Response:
        from reach_platform.intents.runner import run_intent

        trace = tracing.continuing(request.headers.get("traceparent", ""))
        return _answer(run_intent(self.trusted_session, **IntentRequest.read(request.data), **trace))


class NotesView(AgentView):
    @_route("list_notes", "List this session's notes", Notes)
    def get(self, request: Request) -> Response:
        return _answer(notes.read_all(self.trusted_session))


class NoteView(AgentView):
    @_route("get_note", "Read a note", NoteAnswer)
    def get(self, request: Request, key: str) -> Response:
        return _answer(notes.read(self.trusted_session, key))

    @_route("put_note", "Keep a note until the session ends", NoteAnswer, request=NoteBody)
    def put(self, request: Request, key: str) -> Response:
        return _answer(notes.keep(self.trusted_session, key, **NoteBody.read(request.data)))

    @_route("delete_note", "Delete a note", Deleted)
    def delete(self, request: Request, key: str) -> Response:
        return _answer(notes.delete(self.trusted_session, key))


class MemoriesView(AgentView):
    @_route("recall_memories", "Recall the user's memories", Memories, parameters=[MemoriesQuery])
    def get(self, request: Request) -> Response:
        session, query = self.trusted_session, MemoriesQuery.read(request.query_params)
        return _answer(routes.recall_memories(session, query.get("q"), query.get("limit")))

    @_route("create_memory", "Remember something for the user", MemoryAnswer, 201, request=MemoryBody)
    def post(self, request: Request) -> Response:
        return _answer(
            routes.remember(self.trusted_session, MemoryBody.read(request.data).get("text", "")), 201
        )


class MemoryView(AgentView):
    @_route("delete_memory", "Forget one memory", Deleted)
    def delete(self, request: Request, id: UUID) -> Response:
        return _answer(routes.forget(self.trusted_session, id))
