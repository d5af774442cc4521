from drf_spectacular.utils import extend_schema
from rest_framework.request import Request
from rest_framework.response import Response

from reach_platform.api import serializers
from reach_platform.api.authentication import AgentView
from reach_platform.gateway.calls import tool_list
from reach_platform.gateway.calls.dialects import DIALECTS, warning_for
from reach_platform.gateway.policy import catalogue
from reach_platform.intents import routes


class ToolsView(AgentView):
    @extend_schema(
        operation_id="list_tools",
        summary="List the actions that this session may call",
        parameters=[serializers.ToolsQuery],
        responses={200: serializers.Tools, "default": serializers.Refusal},
    )
    def get(self, request: Request) -> Response:
        session, query = self.trusted_session, serializers.ToolsQuery.read(request.query_params)
        words, limit = query.get("q"), query.get("limit")
        actions = routes.search(session, words, limit) if words else tool_list.offered(session, limit=limit)
        dialect = query.get("dialect") or session.agent.runtime or "reach"
        notes = {
            "message": words and not actions and routes.NOTHING_FOUND,
            "warning": warning_for(dialect, len(actions)),
        }
        describe = catalogue.as_tool if dialect == "reach" else tool_list.for_model
        tools = DIALECTS[dialect]([*map(describe, actions)])
        return Response({"tools": tools} | {name: text for name, text in notes.items() if text})
