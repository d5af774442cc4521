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
from mcp.server.lowlevel import NotificationOptions, Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.server.subscriptions import (
    InMemorySubscriptionBus,
    ListenHandler,
    PromptsListChanged,
    ResourcesListChanged,
    ToolsListChanged,
)
from mcp.server.transport_security import TransportSecuritySettings

from agent_reach import exact_json
from agent_reach.plan_tool import PLAN_TOOL
from reach_platform.accounts import credentials
from reach_platform.accounts.models import Session
from reach_platform.gateway.access import config
from reach_platform.gateway.errors import AUDIT_UNAVAILABLE, Code, Problem
from reach_platform.mcp import live_calls, oauth, offerings, older_revisions, tasks, tool_list, tools
from reach_platform.mcp.changes import Changes
from reach_platform.mcp.live_calls import Answer, LiveCall, Question
from reach_platform.mcp.own_tools import OWN_TOOLS
from reach_platform.mcp.plain_calls import PlainCalls, takes_streams
from reach_platform.mcp.results import Told, tool_result
from reach_platform.runtime.exchange import Message, Receive, Send, replaying, send_json, send_refusal
from reach_platform.runtime.threads import Threads

logger = logging.getLogger(__name__)
T = TypeVar("T")

_UNCACHED = {"ttlMs": 0, "cacheScope": "private"}  # grants can change at any moment, and differ by caller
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


class _Server(Server[Any]):
    def create_initialization_options(self, *arguments: Any, **more: Any) -> Any:
        """Says that all three lists can change, which the SDK leaves out for the older revisions."""
        changing = NotificationOptions(True, True, True)
        return super().create_initialization_options(changing, *arguments[1:], **more)


class Endpoint:
    def __init__(self, threads: Threads) -> None:
        self._threads, self._plain_calls, self._changes = threads, PlainCalls(_security()), Changes(threads)
        server = _Server(
            "agent-reach",
            version=version("reach-platform"),
            instructions=_INSTRUCTIONS,
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
            on_list_resources=partial(self._offering, types.ListResourcesResult),
            on_list_resource_templates=partial(self._offering, types.ListResourceTemplatesResult),
            on_read_resource=partial(self._offering, types.ReadResourceResult),
            on_list_prompts=partial(self._offering, types.ListPromptsResult),
            on_get_prompt=partial(self._offering, types.GetPromptResult),
            on_completion=partial(self._offering, types.CompleteResult),
            on_subscriptions_listen=self._listen,
            get_tool_input_schema=lambda name: None,  # else the SDK lists every tool before each call
        )
        server.extensions[tasks.EXTENSION] = {}
        for verb in ("get", "cancel", "update"):
            method = Method(f"tasks/{verb}", _TaskParams, _TaskResult, name_param="taskId")
            server.add_method(method, partial(self._task, verb))
        self.oauth = oauth.application(self._on_thread)
        manager = partial(StreamableHTTPSessionManager, server, stateless=True, security_settings=_security())
        self._in_json, self._streaming = (
            manager(json_response=True, json_cancel_on_disconnect=True),
            manager(),
        )

    async def start(self) -> None:
        started = asyncio.Event()

        async def keep_running() -> None:
            async with self._in_json.run(), self._streaming.run():
                started.set()
                await asyncio.Future()

        self._running = asyncio.create_task(keep_running())
        await started.wait()

    async def _on_thread(self, work: Callable[..., T], *arguments: Any) -> T:
        return await self._threads.run(partial(work, *arguments))

    async def _in_django(self, work: Callable[..., T | Problem], *arguments: Any) -> T:
        answer = await self._on_thread(partial(_catching_outage, work, *arguments))
        if isinstance(answer, Problem):
            raise _protocol_error(answer)
        return answer

    async def __call__(self, scope: Message, body: bytes, receive: Receive, send: Send) -> None:
        try:
            # Read again beside the SDK, which would round a long number.
            exact = exact_json.loads_untrusted(body) if scope["method"] == "POST" else None
        except ValueError as error:
            exact = error
        is_plain = await self._plain_calls.include(scope, exact)
        admitted = await self._threads.run(
            partial(_catching_outage, _admit, scope, exact, is_plain),
            if_cut_off=lambda call: _reply(exact, Told(call, is_work=True)),
        )
        if isinstance(admitted, Problem):
            status = {"unauthenticated": 401, "permission_denied": 403}.get(admitted.code, 503)
            return await send_refusal(send, status, admitted.code, admitted.message)
        if isinstance(exact, ValueError):
            fault = {"code": types.PARSE_ERROR, "message": f"The body is not usable JSON: {exact}."}
            return await send_json(send, 400, {"jsonrpc": "2.0", "id": None, "error": fault})
        if isinstance(admitted, dict):
            return await send_json(send, 200, admitted)
        if is_plain:
            return await self._follow(admitted, scope, exact, receive, send)
        if scope["method"] == "GET" and await self._plain_calls.may_stream(scope):
            return await older_revisions.stream(
                older_revisions.list_changes(self._changes, admitted), receive, send
            )
        if isinstance(exact, dict) and exact.get("method") == "initialize":
            send = older_revisions.naming_the_client(exact, send)
        manager = self._streaming if _wants_progress(exact) and takes_streams(scope) else self._in_json
        return await manager.handle_request(
            scope | {"reach": (admitted, exact)}, replaying(body, receive), send
        )

    async def _follow(
        self, session: Session, scope: Message, message: Any, receive: Receive, send: Send
    ) -> None:
        modes = older_revisions.modes_in(scope) if takes_streams(scope) else frozenset()
        live = LiveCall(session, modes, older_revisions.stop_key(session, scope, message["id"]))
        work = partial(_catching_outage, _call, session, scope, message["params"])
        reply = partial(
            _reply,
            message,
            is_wrapped=await self._on_thread(tools.is_wrapped, session, message["params"]["name"]),
        )
        said = older_revisions.followed(self._threads, live, message, work, reply)
        if modes or (_wants_progress(message) and takes_streams(scope)):
            return await older_revisions.stream(said, receive, send)
        return await send_json(send, 200, [one async for one in said][-1])

    async def _list_tools(self, context: Any, params: Any) -> types.ListToolsResult:
        session, _ = context.request.scope["reach"]
        page = await self._in_django(tool_list.page, session, params and params.cursor)
        return types.ListToolsResult.model_validate(page | _UNCACHED)

    async def _offering(self, shape: Any, context: Any, _: Any) -> Any:
        session, exact = context.request.scope["reach"]
        found = await self._in_django(offerings.serve, session, exact["method"], exact.get("params") or {})
        return shape.model_validate(found | (_UNCACHED if "ttl_ms" in shape.model_fields else {}))

    async def _listen(self, context: Any, params: Any) -> Any:
        (session, _), bus = context.request.scope["reach"], InMemorySubscriptionBus()
        handler = ListenHandler(bus)

        async def announce() -> None:
            async for _ in self._changes.of(session):
                for event in (ToolsListChanged(), PromptsListChanged(), ResourcesListChanged()):
                    await bus.publish(event)
            handler.close()

        announcing = asyncio.ensure_future(announce())
        try:
            return await handler(context, params)
        finally:
            announcing.cancel()

    async def _run_live(self, context: Any, live: LiveCall, work: Callable[[], Answer]) -> Answer | Question:
        try:
            async for event in live.events(self._threads, work):
                if isinstance(event, dict):
                    await context.session.report_progress(**event)
                    continue
                live.is_handed_over = isinstance(event, Question)
                return event if isinstance(event, Question) else live.link_for(event) or event
        finally:
            live.is_gone = not live.is_handed_over
        raise AssertionError("The last event is the answer.")

    async def _call_tool(self, context: Any, params: types.CallToolRequestParams) -> Any:
        session, exact = context.request.scope["reach"]
        asked, is_modern = exact["params"], context.protocol_version >= "2026-07-28"
        as_task = is_modern and tasks.is_declared(asked.get("_meta"))
        if state := asked.get("requestState"):
            answer = await self._on_thread(
                live_calls.resume, session, state, (asked.get("inputResponses") or {}).get("reach")
            )
        else:
            modes = live_calls.modes_of(
                (asked.get("_meta") or {}).get(tasks.CAPABILITIES) if is_modern else None
            )
            work = partial(
                _catching_outage, partial(_call, session, context.request.scope, asked, waits=not as_task)
            )
            answer = await self._run_live(
                context, LiveCall(session, modes - {"url"} if as_task else modes), work
            )
        if isinstance(answer, Question):
            return types.InputRequiredResult.model_validate(live_calls.as_input_required(session, answer))
        makes_a_call = params.name not in OWN_TOOLS or params.name in ("reach_undo_call", PLAN_TOOL)
        if as_task and makes_a_call and isinstance(answer, Told) and tasks.is_unfinished(answer.data):
            return tasks.as_task(answer.data) | {"resultType": "task"}
        is_wrapped = isinstance(answer, Problem) and await self._on_thread(
            tools.is_wrapped, session, params.name
        )
        return types.CallToolResult.model_validate(_result(params.name, answer, is_wrapped=is_wrapped))

    async def _task(self, verb: str, context: Any, params: _TaskParams) -> _TaskResult:
        session, exact = context.request.scope["reach"]
        if not tasks.is_declared(exact["params"].get("_meta")):
            needed: dict[str, Any] = {"requiredCapabilities": {"extensions": {tasks.EXTENSION: {}}}}
            raise MCPError(types.MISSING_REQUIRED_CLIENT_CAPABILITY, "Declare the tasks extension.", needed)
        told = await self._in_django(partial(tasks.find, session, params.task_id, cancel=verb == "cancel"))
        if verb != "get":  # no task here asks the client for input, so an update has nothing to change
            return _TaskResult.model_validate({"resultType": "complete"})
        task = tasks.as_task(told.data)
        if task["status"] == "completed":
            result = types.CallToolResult.model_validate(tool_result(told))
            task["result"] = result.model_dump(mode="json", by_alias=True, exclude_none=True)
        return _TaskResult.model_validate(task | {"resultType": "complete"})


def _wants_progress(message: Any) -> bool:
    match message:
        case {"method": "tools/call", "params": {"_meta": {"progressToken": _}}}:
            return True
    return False


def _admit(scope: Message, message: Any, is_plain: bool) -> Session | Problem | dict[str, Any]:
    """A plain call that nobody could follow is made at once, on the same thread, and its whole answer returned."""
    name = message["params"]["name"] if is_plain else ""
    session = _session_of(scope, submits=is_plain and not name.startswith("reach_"))
    if isinstance(session, Problem):
        return session
    if not is_plain:
        older_revisions.note(session, scope, message)
        return session
    if name == tool_list.CALL or "url" in older_revisions.modes_in(scope) or tools.is_wrapped(session, name):
        return session
    answer = _catching_outage(_call, session, scope, message["params"])
    if isinstance(answer, Problem) and answer.code == Code.UNAUTHENTICATED:
        return answer
    return _reply(message, answer)


def _reply(message: Any, answer: Answer, *, is_wrapped: bool = False) -> dict[str, Any]:
    envelope = {"jsonrpc": "2.0", "id": message["id"]}
    try:
        return envelope | {"result": _result(message["params"]["name"], answer, is_wrapped=is_wrapped)}
    except MCPError as refused:
        return envelope | {"error": refused.error.model_dump()}


def _call(session: Session, scope: Message, params: dict[str, Any], *, waits: bool = True) -> Answer:
    meta = {"traceparent": dict(scope["headers"]).get(b"traceparent", b"").decode("latin-1")}
    meta |= params.get("_meta") or {}
    return tools.call(session, params["name"], params.get("arguments") or {}, meta, waits=waits)


def _result(name: str, answer: Answer, *, is_wrapped: bool) -> dict[str, Any]:
    if (
        isinstance(answer, Problem)
        and answer.code == Code.UNKNOWN_ACTION
        and name not in (tool_list.CALL, PLAN_TOOL)
    ):
        raise _protocol_error(answer)
    return tool_result(answer, is_wrapped=is_wrapped)


def _catching_outage(work: Callable[..., T], *arguments: Any) -> T | Problem:
    try:
        return work(*arguments)
    except DatabaseError as error:
        logger.error("A request was refused because the database failed: %s", type(error).__name__)
        return AUDIT_UNAVAILABLE
