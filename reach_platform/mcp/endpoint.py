"""`/mcp` on the official SDK. The SDK bypasses Django, so credentials and origins are checked here."""

import asyncio
import logging
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from typing import Any, TypeVar

import mcp_types as types
from django.conf import settings
from django.db import DatabaseError
from mcp import MCPError, Method
from mcp.server.lowlevel import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.server.transport_security import TransportSecuritySettings

from agent_reach import exact_json
from agent_reach.plan_tool import PLAN_TOOL
from reach_platform.accounts import credentials
from reach_platform.accounts.models import Session
from reach_platform.gateway.access import config
from reach_platform.gateway.errors import AUDIT_UNAVAILABLE, Code, Problem
from reach_platform.mcp import oauth, tasks, tools
from reach_platform.mcp.media import split_media
from reach_platform.mcp.own_tools import OWN_TOOLS
from reach_platform.mcp.plain_calls import PlainCalls
from reach_platform.runtime.exchange import Message, Send, replaying, send_json, send_refusal
from reach_platform.runtime.threads import Threads

logger = logging.getLogger(__name__)
T = TypeVar("T")

_INSTRUCTIONS = (
    "Every tool runs under the user's own permissions, and is recorded. A result with the status "
    "pending_approval has not run: tell the user, and fetch it later with reach_get_call. Do not ask again."
)
_HOW_TO_AUTHENTICATE = (
    "Sign in with OAuth, or send a personal key or a session token in the header `Authorization: Bearer ...`."
)


def _security() -> TransportSecuritySettings:
    hosts = [pattern for host in settings.ALLOWED_HOSTS for pattern in (host, f"{host}:*")]
    local = [f"http://{host}{port}" for host in ("127.0.0.1", "localhost", "[::1]") for port in ("", ":*")]
    return TransportSecuritySettings(allowed_hosts=hosts, allowed_origins=[settings.REACH_PUBLIC_URL, *local])


def _session_of(scope: Message, *, submits: bool) -> Session | Problem:
    token = credentials.bearer_token(dict(scope["headers"]).get(b"authorization", b"").decode("latin-1"))
    if token is None:
        return Problem(Code.UNAUTHENTICATED, _HOW_TO_AUTHENTICATE)
    try:
        found = (config.shared() if submits else credentials).authenticate(
            token, client_ip=(scope.get("client") or [""])[0]
        )
    except credentials.Refused as refused:
        return Problem(Code.UNAUTHENTICATED, str(refused))
    if isinstance(found, Session):
        return found
    return Problem(Code.PERMISSION_DENIED, f"An agent key can only open sessions. {_HOW_TO_AUTHENTICATE}")


def _protocol_error(problem: Problem) -> MCPError:
    ours = problem.code == Code.AUDIT_UNAVAILABLE
    code = types.INTERNAL_ERROR if ours else types.INVALID_PARAMS
    return MCPError(code, problem.message, {"error": problem.as_json()})


class _TaskParams(types.RequestParams):
    task_id: str


class _TaskResult(types.Result, extra="allow"):
    pass


class Endpoint:
    def __init__(self, threads: Threads) -> None:
        self._threads, self._plain_calls = threads, PlainCalls(_security())
        server: Server[Any] = Server(
            "agent-reach",
            version=version("reach-platform"),
            instructions=_INSTRUCTIONS,
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
            get_tool_input_schema=lambda name: None,  # else the SDK lists every tool before each call
        )
        server.extensions[tasks.EXTENSION] = {}
        for verb in ("get", "cancel", "update"):
            method = Method(f"tasks/{verb}", _TaskParams, _TaskResult, name_param="taskId")
            server.add_method(method, partial(self._task, verb))
        self.oauth = oauth.application(self._on_thread)
        self._manager = StreamableHTTPSessionManager(
            server, json_response=True, stateless=True, security_settings=_security()
        )

    async def start(self) -> None:
        started = asyncio.Event()

        async def keep_running() -> None:
            async with self._manager.run():
                started.set()
                await asyncio.Future()

        self._running = asyncio.create_task(keep_running())
        await started.wait()

    async def _on_thread(self, work: Callable[..., T], *arguments: Any) -> T:
        return await self._threads.run(partial(work, *arguments))

    async def _in_django(self, work: Callable[..., T], *arguments: Any) -> T | Problem:
        return await self._on_thread(partial(_catching_outage, work, *arguments))

    async def __call__(self, scope: Message, body: bytes, send: Send) -> None:
        try:
            # Read again beside the SDK, which would round a long number.
            exact = exact_json.loads_untrusted(body) if scope["method"] == "POST" else None
        except ValueError as error:
            exact = error
        plain = await self._plain_calls.include(scope, exact)
        admitted = await self._threads.run(
            partial(_catching_outage, _admit, scope, exact if plain else None),
            if_cut_off=partial(_plain_answer, exact),
        )
        if isinstance(admitted, Problem):
            status = {"unauthenticated": 401, "permission_denied": 403}.get(admitted.code, 503)
            return await send_refusal(send, status, admitted.code, admitted.message)
        if isinstance(exact, ValueError):
            fault = {"code": types.PARSE_ERROR, "message": f"The body is not usable JSON: {exact}."}
            return await send_json(send, 400, {"jsonrpc": "2.0", "id": None, "error": fault})
        if isinstance(admitted, dict):
            return await send_json(send, 200, admitted)
        return await self._manager.handle_request(scope | {"reach": (admitted, exact)}, replaying(body), send)

    async def _list_tools(self, context: Any, params: Any) -> types.ListToolsResult:
        session, _ = context.request.scope["reach"]
        page = await self._in_django(tools.list_page, session, params and params.cursor)
        if isinstance(page, Problem):
            raise _protocol_error(page)
        # Grants can change at any moment, and differ by caller.
        return types.ListToolsResult.model_validate(page | {"ttlMs": 0, "cacheScope": "private"})

    async def _call_tool(self, context: Any, params: types.CallToolRequestParams) -> Any:
        session, exact = context.request.scope["reach"]
        as_task = tasks.is_declared(exact["params"].get("_meta")) and context.protocol_version >= "2026-07-28"
        call = partial(_call, session, context.request.scope, exact["params"], waits=not as_task)
        answer = await self._threads.run(partial(_catching_outage, call), if_cut_off=lambda running: running)
        makes_a_call = params.name not in OWN_TOOLS or params.name in ("reach_undo_call", PLAN_TOOL)
        if as_task and makes_a_call and isinstance(answer, dict) and tasks.is_unfinished(answer):
            return tasks.as_task(answer) | {"resultType": "task"}
        return types.CallToolResult.model_validate(_result(params.name, answer))

    async def _task(self, verb: str, context: Any, params: _TaskParams) -> _TaskResult:
        session, exact = context.request.scope["reach"]
        if not tasks.is_declared(exact["params"].get("_meta")):
            needed: dict[str, Any] = {"requiredCapabilities": {"extensions": {tasks.EXTENSION: {}}}}
            raise MCPError(types.MISSING_REQUIRED_CLIENT_CAPABILITY, "Declare the tasks extension.", needed)
        call = await self._in_django(partial(tasks.find, session, params.task_id, cancel=verb == "cancel"))
        if isinstance(call, Problem):
            raise _protocol_error(call)
        if verb != "get":  # no task here asks the client for input, so an update has nothing to change
            return _TaskResult.model_validate({"resultType": "complete"})
        task = tasks.as_task(call)
        if task["status"] == "completed":
            result = types.CallToolResult.model_validate(_result(call.get("action", PLAN_TOOL), call))
            task["result"] = result.model_dump(mode="json", by_alias=True, exclude_none=True)
        return _TaskResult.model_validate(task | {"resultType": "complete"})


def _admit(scope: Message, plain_call: Any) -> Session | Problem | dict[str, Any]:
    """A plain call is made at once, on the same thread, and its whole answer returned."""
    session = _session_of(scope, submits=bool(plain_call) and plain_call["params"]["name"] not in OWN_TOOLS)
    if plain_call is None or isinstance(session, Problem):
        return session
    answer = _catching_outage(_call, session, scope, plain_call["params"])
    if isinstance(answer, Problem) and answer.code == Code.UNAUTHENTICATED:
        return answer
    return _plain_answer(plain_call, answer)


def _plain_answer(plain_call: Any, answer: dict[str, Any] | Problem) -> dict[str, Any]:
    envelope = {"jsonrpc": "2.0", "id": plain_call["id"]}
    try:
        return envelope | {"result": _result(plain_call["params"]["name"], answer)}
    except MCPError as refused:
        return envelope | {"error": refused.error.model_dump()}


def _call(
    session: Session, scope: Message, params: dict[str, Any], *, waits: bool = True
) -> dict[str, Any] | Problem:
    meta = {"traceparent": dict(scope["headers"]).get(b"traceparent", b"").decode("latin-1")}
    meta |= params.get("_meta") or {}
    return tools.call(session, params["name"], params.get("arguments") or {}, meta, waits=waits)


def _result(name: str, answer: dict[str, Any] | Problem) -> dict[str, Any]:
    if isinstance(answer, Problem) and answer.code == Code.UNKNOWN_ACTION and name not in OWN_TOOLS:
        raise _protocol_error(answer)
    told = {"error": answer.as_json()} if isinstance(answer, Problem) else answer
    text, media = exact_json.dumps(told), list[dict[str, str]]()
    if told.get("result") and ('"image/' in text or '"audio/' in text):
        text = exact_json.dumps(told | {"result": split_media(told["result"], media)})
    as_wanted = ("succeeded", "cancelled") if name == "reach_cancel_call" else ("succeeded",)
    return {
        "content": [{"type": "text", "text": text}, *media],
        "structuredContent": _encodable(told) if "\\ud" in text else told,
        "isError": bool(told.get("error")) and told.get("status") not in as_wanted,
    }


def _catching_outage(work: Callable[..., T], *arguments: Any) -> T | Problem:
    try:
        return work(*arguments)
    except DatabaseError as error:
        logger.error("A request was refused because the database failed: %s", type(error).__name__)
        return AUDIT_UNAVAILABLE


def _encodable(value: Any) -> Any:
    """The SDK cannot write a lone surrogate. The text beside this keeps it, escaped."""
    if isinstance(value, dict):
        return {_encodable(name): _encodable(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_encodable(item) for item in value]
    return value.encode(errors="replace").decode() if isinstance(value, str) else value
