"""One connection to an MCP server, through the official SDK."""

import asyncio
import json
import shutil
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from contextlib import AsyncExitStack
from decimal import Decimal
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import Any

import httpx
import httpx2
import mcp_types as types
from mcp import Client, MCPError, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from agent_reach import ProbeError, Request
from probes import proxy
from probes.kinds.base import TokenRejected
from probes.kinds.http.answers import is_inconclusive
from probes.kinds.http.auth import signed
from probes.kinds.http.plan import Plan
from probes.kinds.http.transport import CONNECT_TIMEOUT, Answer, tls_context
from probes.kinds.mcp.config import McpConfig
from probes.kinds.mcp.messages import as_json, repair
from probes.kinds.mcp.offerings import COMPLETE, GET_PROMPT, READ_RESOURCE
from probes.project import project_root
from probes.sandbox import confinement
from probes.sandbox.progress import Progress, current, interrupted, mark_sent

LARGEST_MESSAGE = 32 * 1024 * 1024
_MOST_PAGES, _MOST_ROUNDS = 1000, 10
_NEEDS_SIGN_IN = -32042  # the server wants the user to visit a page first
_NOT_RUN = (
    types.PARSE_ERROR,
    types.INVALID_REQUEST,
    types.INVALID_PARAMS,
    types.METHOD_NOT_FOUND,
    _NEEDS_SIGN_IN,
)
_CUT_OFF = (types.CONNECTION_CLOSED, types.REQUEST_TIMEOUT)
_NOT_A_CALL = ""


class _Bounded(httpx2.AsyncByteStream):
    def __init__(self, stream: Any) -> None:
        self._stream = stream

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._stream:
            if (size := size + len(chunk)) > LARGEST_MESSAGE:
                raise httpx2.ReadError("the answer is too large")
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()


def _has_long_number(value: Any) -> bool:
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return isinstance(value, Decimal) or any(map(_has_long_number, inner))


def _cause(error: BaseException) -> BaseException:
    return _cause(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def _refusal(answer: Answer) -> ProbeError:
    status, details = answer.status, {"status": answer.status}
    if status == 401:
        message = "The MCP server does not accept the credential. Tell the user; repeating will not help."
        return TokenRejected(message, details={"credential": "rejected"})
    said = f"The MCP server answered {status}"
    if status in (408, 429, 503):
        message = f"{said}: it is busy or down. Tell the user, and try again later."
        return ProbeError(message, details=details, retry_after=answer.retry_after)
    # Its 404 means a forgotten session. As a status, a snapshot would take it for an absent record.
    message = f"{said}: it refused the request. Tell the user; do not repeat the call unchanged."
    return ProbeError(message, details={} if status in (404, 410) else details, callers_fault=status == 403)


def _cannot_ask() -> ProbeError:
    message = "The MCP server asked for input, which nobody could give here, so the call was not finished. Tell the user."
    return ProbeError(message, details={"reason": "input_required"}, callers_fault=True)


class McpConnection:
    def __init__(self, config: McpConfig, probe_id: str) -> None:
        self._probe_id = probe_id
        self._config = config
        # HTTP refusals, which the SDK does not pass on, by the traceparent of the call that got each.
        self._refusals: dict[str, Answer] = {}
        self.last_used = time.monotonic()
        self._calls: list[Progress] = []  # those that are under way
        self._client: asyncio.Future[Client] = asyncio.Future()
        self._closing = asyncio.Event()
        self._holder = asyncio.create_task(self._hold())

    async def _hold(self) -> None:
        """The SDK's contexts must be entered and left by one task, which outlives any call."""
        try:
            async with AsyncExitStack() as stack:
                server = await self._server(stack)
                client = Client(
                    server,
                    validate_tool_results=False,
                    cache=None,
                    middleware=[repair],
                    elicitation_callback=self._elicit,
                )
                self._client.set_result(await stack.enter_async_context(client))
                await self._closing.wait()
        except BaseException as error:
            if not self._client.done():
                self._client.set_exception(ConnectionError(str(_cause(error)) or type(error).__name__))

    async def _server(self, stack: AsyncExitStack) -> Any:
        config = self._config
        if config.url is None:
            secret = {name: value.get_secret_value() for name, value in config.secret_env.items() if value}
            name = config.command[0]
            if not shutil.which(project_root() / name if "/" in name else name, path=config.env.get("PATH")):
                raise FileNotFoundError(f"there is no program {name}")
            launcher = await asyncio.to_thread(lambda: config.confinement(self._probe_id).launcher())
            program, *arguments = [*launcher, *config.command]
            return StdioServerParameters(
                command=program,
                args=arguments,
                env=proxy.standard_variables() | config.env | secret,
                cwd=project_root(),
            )
        http = httpx2.AsyncClient(
            headers=signed(Plan("POST", httpx.URL(config.url), config.headers), config.auth).headers
            | {"Accept-Encoding": "identity"},
            cookies=CookieJar(DefaultCookiePolicy(allowed_domains=[])),
            verify=await asyncio.to_thread(tls_context, config.url, config.tls),
            proxy=proxy.proxy_for(config.url),
            timeout=httpx2.Timeout(None, connect=CONNECT_TIMEOUT),
            trust_env=False,
            event_hooks={"response": [self._check_response]},
        )
        client = await stack.enter_async_context(http)
        return streamable_http_client(config.url, http_client=client, max_sse_event_size=LARGEST_MESSAGE)

    async def _check_response(self, response: httpx2.Response) -> None:
        if response.request.method == "POST":
            self._note_status(response)
        # The SDK would follow a redirect, and so send a write twice.
        if response.is_redirect:
            raise httpx2.ReadError("it redirects; correct the probe's url")
        if response.headers.get("content-encoding", "identity") != "identity":
            raise httpx2.ReadError("it compresses its answers unasked")
        response.stream = _Bounded(response.stream)

    def _note_status(self, response: httpx2.Response) -> None:
        status = response.status_code
        if status < 400:
            self._refusals.pop(_NOT_A_CALL, None)
        elif not is_inconclusive(status):
            message = json.loads(response.request.content)
            meta = (message.get("params") or {}).get("_meta") or {}
            key = meta["traceparent"] if "reach/idempotencyKey" in meta else _NOT_A_CALL
            self._refusals[key] = Answer(status, httpx.Headers(response.headers.raw), None)

    def close(self) -> None:
        """Calls that are under way get no answer."""
        self._closing.set()
        if not self._client.done():
            self._holder.cancel()

    def _failure(self, error: BaseException, refused: Answer | None) -> ProbeError:
        if refused:
            return _refusal(refused)
        reason = str(_cause(error)).rstrip(".") or type(error).__name__
        never_started = self._config.command and isinstance(error, ConnectionError) and confinement.is_on()
        hint = (
            " The gateway's log has what it printed; it may lack a `sandbox` grant." if never_started else ""
        )
        return interrupted(f"The connection to the MCP server failed: {reason}.{hint}")

    async def tools(self, wanted: Collection[str] | None) -> dict[str, Any]:
        """None wants them all."""
        found: dict[str, Any] = {}
        try:
            client, cursor = await asyncio.shield(self._client), None
            if client.server_capabilities.tools is None and not wanted:
                return found
            for _ in range(_MOST_PAGES):
                page = await client.list_tools(cursor=cursor)
                found |= {
                    t.name: t.model_dump(by_alias=True, mode="json")
                    for t in page.tools
                    if wanted is None or t.name in wanted
                }
                if (cursor := page.next_cursor) is None or (
                    wanted is not None and found.keys() >= set(wanted)
                ):
                    break
        except asyncio.CancelledError:
            self.close()  # it hangs, so the next call starts afresh
            raise
        except Exception as error:
            failure = self._failure(error, self._refusals.get(_NOT_A_CALL))
            if failure.retry_after is None or self._client.exception():  # a busy server keeps its session
                self.close()
            raise failure from error
        return found

    async def tools_if_alive(self, wanted: Collection[str] | None) -> dict[str, Any] | None:
        try:
            return None if self._closing.is_set() or self._holder.done() else await self.tools(wanted)
        except ProbeError as error:
            if error.retry_after is not None:
                raise
            return None

    async def _elicit(self, context: Any, params: Any) -> types.ElicitResult | types.ErrorData:
        """Such a request names no call, so it is put to a user only while there is one call on this connection."""
        ask = self._calls[0].ask if len(self._calls) == 1 else None
        if answer := ask and await ask(as_json(params)):
            return types.ElicitResult.model_validate(answer)
        return types.ErrorData(code=types.INVALID_REQUEST, message="Nobody can be asked during this call.")

    async def _answers(self, asked: types.InputRequiredResult) -> dict[str, Any]:
        """Sampling and roots stay refused."""
        ask, answers = current.get().ask, {}
        for key, one in (asked.input_requests or {}).items():
            answer = await ask(as_json(one.params)) if ask and isinstance(one, types.ElicitRequest) else None
            if answer is None:
                raise _cannot_ask()
            answers[key] = types.ElicitResult.model_validate(answer)
        return answers

    async def _request(self, request: Request, send: Callable[..., Awaitable[Any]]) -> dict[str, Any]:
        """`send` takes the session, since the client's own methods may send a call again."""
        if _has_long_number(request.params):
            message = "A number has more digits than MCP carries exactly. Nothing was sent."
            raise ProbeError(message, code="invalid_params")
        meta: Any = {"traceparent": request.traceparent, "reach/idempotencyKey": request.call_id}
        meta |= {"reach/user": request.caller.username} if request.caller else {}
        self._calls.append(state := current.get())
        try:
            going_on: dict[str, Any] = {}
            for _ in range(_MOST_ROUNDS):
                mark_sent()
                answer = await send(
                    self._client.result().session, meta=meta, allow_input_required=True, **going_on
                )
                if not isinstance(answer, types.InputRequiredResult):
                    return as_json(answer)
                going_on = {
                    "input_responses": await self._answers(answer) or None,
                    "request_state": answer.request_state,
                }
            raise _cannot_ask()
        except ProbeError:
            raise
        except Exception as error:
            refused = self._refusals.pop(request.traceparent, None)
            is_refusal = isinstance(error, MCPError) and (error.code in _NOT_RUN or not request.write)
            if (
                isinstance(error, MCPError)
                and is_refusal
                and error.code not in _CUT_OFF
                and (not refused or refused.status == 400)
            ):
                details = {"body": error.error.model_dump(mode="json", exclude_none=True)}
                message = f"The MCP server refused the call: {error.message}"
                raise ProbeError(
                    message, details=details, callers_fault=error.code != types.INTERNAL_ERROR
                ) from None
            raise self._failure(error, refused) from error
        finally:
            self._calls = [one for one in self._calls if one is not state]

    async def call(self, name: str, request: Request) -> dict[str, Any]:
        state = current.get()

        async def report(progress: float, total: float | None, message: str | None) -> None:
            state.report({"progress": progress, "total": total, "message": message and message[:2000]})

        return await self._request(
            request,
            lambda session, **more: session.call_tool(name, request.params, progress_callback=report, **more),
        )

    async def read(self, method: str, request: Request) -> dict[str, Any]:
        params = request.params
        senders: dict[str, Callable[..., Awaitable[Any]]] = {
            READ_RESOURCE: lambda session, **more: session.read_resource(params["uri"], **more),
            GET_PROMPT: lambda session, **more: session.get_prompt(
                params["name"], params.get("arguments"), **more
            ),
            COMPLETE: lambda session, **_: session.send_request(
                types.CompleteRequest.model_validate({"params": params}), types.CompleteResult
            ),
        }
        return await self._request(request, senders[method])

    async def listed(self, method: str, key: str, request: Request) -> list[dict[str, Any]]:
        lister = {
            "resources": "list_resources",
            "resourceTemplates": "list_resource_templates",
            "prompts": "list_prompts",
        }[key]
        found, page = list[dict[str, Any]](), dict[str, Any]()

        def ask(session: Any, **_: Any) -> Any:
            return getattr(session, lister)(
                params=types.PaginatedRequestParams(cursor=page.get("nextCursor"))
            )

        for _ in range(_MOST_PAGES):
            page = await self._request(request, ask)
            found += page[key]
            if not page.get("nextCursor"):
                return found
        raise ProbeError(f"The MCP server's {method} has over {_MOST_PAGES} pages.")
