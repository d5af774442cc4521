from drf_spectacular.utils import extend_schema
from rest_framework.request import Request
from rest_framework.response import Response

from reach_platform.api import shapes
from reach_platform.api.authentication import AgentView
from reach_platform.gateway import catalogue
from reach_platform.gateway.checks import exposure_problem


class ToolsView(AgentView):
    @extend_schema(
        operation_id="list_tools",
        summary="List the actions that this session may call",
        parameters=[shapes.ToolsQuery],
        responses={200: shapes.Tools, "default": shapes.Refusal},
    )
    def get(self, request: Request) -> Response:
        session, query = self.trusted_session, shapes.ToolsQuery.read(request.query_params)
        granted = catalogue.granted(session.agent, session.user)
        exposed = [action for action in granted if not exposure_problem(action.probe, session.key)]
        return Response({"tools": [catalogue.as_tool(action) for action in exposed[: query.get("limit")]]})
