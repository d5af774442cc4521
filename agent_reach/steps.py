"""Each client operation as a generator of requests, so that the sync and async clients share it."""

import hashlib
import time
import uuid
import warnings
from collections import deque
from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar
from urllib.parse import quote

import httpx

from agent_reach import exact_json
from agent_reach.answers import Call, DryRun, Plan, ReachError
from agent_reach.plan_tool import PLAN_TOOL, plan_arguments
from agent_reach.tool_calls import ToolCall

T = TypeVar("T")
Work = TypeVar("Work", Call, Plan)
# Yields a request to send, or seconds to sleep. Is sent the response, or the error.
Steps = Generator[httpx.Request | float, Any, T]

_RETRY_PAUSES = (0.2, 1.0)
_LONGEST_POLL = 30


def _given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def _path_of(call_id: str, kind: str = "calls") -> str:
    if not isinstance(call_id, str):
        raise TypeError(f"Expected a call's id, such as call.id, but got {type(call_id).__name__}.")
    return f"/{kind}/{quote(call_id, safe='')}"


@dataclass(frozen=True)
class Host:
    """What opened a session, and can add turns to it."""

    api: "Api"
    whom: dict[str, Any] = field(repr=False)


@dataclass
class Api:
    url: str
    key: str = field(repr=False)
    timeout: float
    conversation: str = field(default_factory=lambda: uuid.uuid4().hex)
    answered: deque[str] = field(default_factory=lambda: deque(maxlen=1000))  # keys of tool calls that ended
    host: Host | None = None
    session_id: str | None = None

    def _exchange(self, method: str, path: str, **parts: Any) -> Steps[Any]:
        """A session that has ended is continued by a new one, since the model still has what it read."""
        try:
            return (yield from self._exchange_once(method, path, **parts))
        except ReachError as error:
            if not (self.host and error.code == "unauthenticated"):
                raise
        yield from self._open(self.host, continues=self.session_id)
        return (yield from self._exchange_once(method, path, **parts))

    def _exchange_once(
        self, method: str, path: str, *, query: Any = None, body: Any = None, key: str | None = None
    ) -> Steps[Any]:
        """Every request made here is safe to repeat: it reads, carries an idempotency key, or names its call."""
        if not (self.key and self.key.isascii()):
            raise ReachError("unauthenticated", "The key is empty, or has a character that no key has.")
        if key and not key.isascii():
            raise ReachError("bad_request", "An idempotency key may only have ASCII characters.")
        headers = {"Authorization": f"Bearer {self.key}", "Content-Type": "application/json"}
        request = httpx.Request(
            method,
            f"{self.url.rstrip('/').removesuffix('/api/v1')}/api/v1{path}",
            params=query,
            content=None if body is None else exact_json.dumps(body),
            headers=headers | ({"Idempotency-Key": key} if key else {}),
            extensions={"timeout": httpx.Timeout(self.timeout, connect=5).as_dict()},
        )
        response = yield request
        for pause in _RETRY_PAUSES:
            if isinstance(response, httpx.TransportError):
                yield pause
                response = yield request
        details = _given(idempotency_key=key)
        if isinstance(response, httpx.TransportError):
            raise ReachError(
                "unreachable", f"{self.url} did not answer ({type(response).__name__}).", details
            )
        if "json" not in response.headers.get("content-type", ""):
            raise ReachError(
                "unreachable", f"{self.url} answered {response.status_code}, and not in JSON.", details
            )
        answer = exact_json.loads(response.content)
        if answer.keys() == {"error"}:
            raise ReachError(**answer["error"], status=response.status_code)
        return answer

    def _open(self, host: Host, **more: Any) -> Steps[None]:
        opened = yield from host.api._exchange("POST", "/sessions", body=_given(**host.whom, **more))
        self.key, self.session_id = opened["token"], opened["id"]

    def session(
        self, user: str | None, user_token: str | None, client_ip: str | None, **more: Any
    ) -> Steps["Api"]:
        host = Host(self, {"user": user, "user_token": user_token, "client_ip": client_ip})
        opened = Api(self.url, "", self.timeout, host=host)
        yield from opened._open(host, **more)
        return opened

    def turn(self, utterance: str, expects: list[str] | None) -> Steps[None]:
        if self.host is None:
            raise TypeError("Only a client that `session` returned can pass on the user's words.")
        body = _given(utterance=utterance, expects=expects)
        try:
            yield from self.host.api._exchange("POST", f"/sessions/{self.session_id}/turns", body=body)
        except ReachError as error:
            if error.code != "not_found":
                raise
            yield from self._open(self.host, continues=self.session_id, **body)

    def tools(self, dialect: str | None, q: str | None, limit: int | None) -> Steps[list[Any]]:
        answer = yield from self._exchange("GET", "/tools", query=_given(dialect=dialect, q=q, limit=limit))
        if "warning" in answer:
            warnings.warn(answer["warning"], stacklevel=4)
        return list(answer["tools"])

    def call(self, action: str, params: Any, key: str | None, **fields: Any) -> Steps[Call]:
        body = _given(action=action, params=params, **fields)
        return Call.of((yield from self._exchange("POST", "/calls", body=body, key=key or uuid.uuid4().hex)))

    def dry_run(self, action: str, params: Any, utterance: str | None, read_facts: bool) -> Steps[DryRun]:
        body = _given(
            action=action, params=params, utterance=utterance, dry_run="facts" if read_facts else True
        )
        answer = yield from self._exchange("POST", "/calls", body=body)
        return DryRun(answer["decision"], answer["error"])

    def get(self, call_id: str, wait: float = 0) -> Steps[Call]:
        return Call.of((yield from self._exchange("GET", _path_of(call_id), query={"wait": round(wait, 3)})))

    def wait(self, call_id: str, timeout: float | None) -> Steps[Call]:
        return self._wait(partial(self.get, call_id), timeout)

    def _wait(self, get: Callable[[float], Steps[Work]], timeout: float | None) -> Steps[Work]:
        until = time.monotonic() + (float("inf") if timeout is None else timeout)
        while True:
            work = yield from get(max(min(until - time.monotonic(), _LONGEST_POLL, self.timeout / 2), 0))
            if work.finished or time.monotonic() >= until:
                return work

    def cancel(self, call_id: str) -> Steps[Call]:
        return Call.of((yield from self._exchange("POST", f"{_path_of(call_id)}/cancel")))

    def undo(self, call_id: str, reason: str | None) -> Steps[Call]:
        path = f"{_path_of(call_id)}/undo"
        return Call.of((yield from self._exchange("POST", path, body=_given(reason=reason))))

    def plan(self, key: str | None, **fields: Any) -> Steps[Plan]:
        body = _given(**fields)
        return Plan.of((yield from self._exchange("POST", "/plans", body=body, key=key or uuid.uuid4().hex)))

    def get_plan(self, plan_id: str, wait: float = 0) -> Steps[Plan]:
        return Plan.of(
            (yield from self._exchange("GET", _path_of(plan_id, "plans"), query={"wait": round(wait, 3)}))
        )

    def wait_plan(self, plan_id: str, timeout: float | None) -> Steps[Plan]:
        return self._wait(partial(self.get_plan, plan_id), timeout)

    def cancel_plan(self, plan_id: str) -> Steps[Plan]:
        return Plan.of((yield from self._exchange("POST", f"{_path_of(plan_id, 'plans')}/cancel")))

    def undo_plan(self, plan_id: str, reason: str | None) -> Steps[Plan]:
        path = f"{_path_of(plan_id, 'plans')}/undo"
        return Plan.of((yield from self._exchange("POST", path, body=_given(reason=reason))))

    def _run_tool(
        self, asked: ToolCall, key: str, wait: float | None, utterance: str | None
    ) -> Steps[Call | Plan]:
        if asked.name == PLAN_TOOL:
            plan = yield from self.plan(key, **plan_arguments(asked.params), utterance=utterance)
            return plan if wait == 0 or plan.finished else (yield from self.wait_plan(plan.id, wait))
        call = yield from self.call(asked.action, asked.params, key, utterance=utterance)
        return call if wait == 0 or call.finished else (yield from self.wait(call.id, wait))

    def _is_read(self, action: str) -> Steps[bool]:
        tools = (yield from self._exchange("GET", "/tools"))["tools"]
        return any(tool["name"] == action and tool["effect"] == "read" for tool in tools)

    def run_tool_call(self, given: Any, wait: float | None, utterance: str | None) -> Steps[dict[str, Any]]:
        asked = ToolCall.of(given)
        try:
            # Running the same write twice runs it once.
            basis = exact_json.canonical(
                [self.conversation, asked.id or uuid.uuid4().hex, asked.name, asked.params]
            )
            key = hashlib.sha256(basis.encode()).hexdigest()
            if key in self.answered and (yield from self._is_read(asked.action)):
                key = uuid.uuid4().hex  # a model may reuse an id, and would get a stale answer
            call = yield from self._run_tool(asked, key, wait, utterance)
            if call.finished:
                self.answered.append(key)
        except ReachError as error:
            if error.code in ("unreachable", "unauthenticated"):  # nothing that a model can put right
                raise
            return asked.reply(
                {"error": {"code": error.code, "message": error.message, "details": error.details}}
            )
        return asked.reply(call.json)
