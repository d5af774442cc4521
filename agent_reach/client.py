"""Calling the gateway from Python."""

import asyncio
import time
from typing import Any, Self

import httpx

from agent_reach.answers import Call, DryRun, Plan
from agent_reach.steps import Api, Steps, T


class Client:
    """`key` is a personal key, a session token, or an agent key for `session`."""

    def __init__(self, url: str, key: str, *, timeout: float = 60, http: httpx.Client | None = None) -> None:
        self._api = Api(url, key.strip(), timeout)
        self._http, self._owns_http = http or httpx.Client(), http is None

    def _run(self, steps: Steps[T]) -> T:
        told: Any = None
        while True:
            try:
                step = steps.send(told)
                told = self._http.send(step) if isinstance(step, httpx.Request) else time.sleep(step)  # type: ignore[func-returns-value]
            except httpx.TransportError as error:
                told = error
            except StopIteration as done:
                return done.value

    def session(
        self,
        user: str | None = None,
        *,
        user_token: str | None = None,
        client_ip: str | None = None,
        utterance: str | None = None,
        expects: list[str] | None = None,
        continues: str | None = None,
        conversation: str | None = None,
    ) -> Self:
        """With an agent key: a client that acts for this user. `utterance` is their own words."""
        steps = self._api.session(
            user,
            user_token,
            client_ip,
            utterance=utterance,
            expects=expects,
            continues=continues,
            conversation=conversation,
        )
        client = type(self)(self._api.url, "", http=self._http)
        client._api = self._run(steps)
        return client

    @property
    def session_id(self) -> str | None:
        return self._api.session_id

    def turn(self, utterance: str, *, expects: list[str] | None = None) -> None:
        """Passes on the user's next words. Never give it a model's."""
        self._run(self._api.turn(utterance, expects))

    def tools(self, dialect: str | None = None, q: str | None = None, limit: int | None = None) -> list[Any]:
        return self._run(self._api.tools(dialect, q, limit))

    def call(
        self,
        action: str,
        params: dict[str, Any] | None = None,
        *,
        reason: str | None = None,
        utterance: str | None = None,
        metadata: dict[str, Any] | None = None,
        idempotency_key: str | None = None,
        fresh: bool = False,
    ) -> Call:
        """A call that is denied or fails is returned. A refusal that makes no call raises ReachError."""
        steps = self._api.call(
            action,
            params,
            idempotency_key,
            reason=reason,
            utterance=utterance,
            metadata=metadata,
            fresh=fresh or None,
        )
        return self._run(steps)

    def dry_run(
        self,
        action: str,
        params: dict[str, Any] | None = None,
        *,
        utterance: str | None = None,
        read_facts: bool = False,
    ) -> DryRun:
        """What would become of this call. Nothing is sent to a target, but for the reads of `read_facts`."""
        return self._run(self._api.dry_run(action, params, utterance, read_facts))

    def get(self, id: str) -> Call:
        return self._run(self._api.get(id))

    def wait(self, id: str, timeout: float | None = None) -> Call:
        """Until it has ended. At the timeout, it is returned as it stands."""
        return self._run(self._api.wait(id, timeout))

    def cancel(self, id: str) -> Call:
        return self._run(self._api.cancel(id))

    def undo(self, id: str, *, reason: str | None = None) -> Call:
        """The new call that puts this one's write back. Asking twice gives the same call."""
        return self._run(self._api.undo(id, reason))

    def plan(
        self,
        steps: list[dict[str, Any]],
        *,
        reason: str | None = None,
        on_failure: str | None = None,
        utterance: str | None = None,
        metadata: dict[str, Any] | None = None,
        idempotency_key: str | None = None,
    ) -> Plan:
        """Several calls in order, with one decision. Each step has `id`, `action`, `params`, `from` and `at_most`."""
        fields = {"reason": reason, "on_failure": on_failure, "utterance": utterance, "metadata": metadata}
        return self._run(self._api.plan(idempotency_key, steps=steps, **fields))

    def get_plan(self, id: str) -> Plan:
        return self._run(self._api.get_plan(id))

    def wait_plan(self, id: str, timeout: float | None = None) -> Plan:
        return self._run(self._api.wait_plan(id, timeout))

    def cancel_plan(self, id: str) -> Plan:
        return self._run(self._api.cancel_plan(id))

    def undo_plan(self, id: str, *, reason: str | None = None) -> Plan:
        return self._run(self._api.undo_plan(id, reason))

    def run_tool_call(self, tool_call: Any, *, wait: float | None = 0, utterance: str | None = None) -> Any:
        """The message to append for a model's tool call, after waiting up to `wait` seconds for approval."""
        return self._run(self._api.run_tool_call(tool_call, wait, utterance))

    def close(self) -> None:
        if self._owns_http:
            self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient:
    """The same, to await."""

    def __init__(
        self, url: str, key: str, *, timeout: float = 60, http: httpx.AsyncClient | None = None
    ) -> None:
        self._api = Api(url, key.strip(), timeout)
        self._http, self._owns_http = http or httpx.AsyncClient(), http is None

    async def _run(self, steps: Steps[T]) -> T:
        told: Any = None
        while True:
            try:
                step = steps.send(told)
                told = await (
                    self._http.send(step) if isinstance(step, httpx.Request) else asyncio.sleep(step)
                )
            except httpx.TransportError as error:
                told = error
            except StopIteration as done:
                return done.value

    async def session(
        self,
        user: str | None = None,
        *,
        user_token: str | None = None,
        client_ip: str | None = None,
        utterance: str | None = None,
        expects: list[str] | None = None,
        continues: str | None = None,
        conversation: str | None = None,
    ) -> Self:
        steps = self._api.session(
            user,
            user_token,
            client_ip,
            utterance=utterance,
            expects=expects,
            continues=continues,
            conversation=conversation,
        )
        client = type(self)(self._api.url, "", http=self._http)
        client._api = await self._run(steps)
        return client

    @property
    def session_id(self) -> str | None:
        return self._api.session_id

    async def turn(self, utterance: str, *, expects: list[str] | None = None) -> None:
        await self._run(self._api.turn(utterance, expects))

    async def tools(
        self, dialect: str | None = None, q: str | None = None, limit: int | None = None
    ) -> list[Any]:
        return await self._run(self._api.tools(dialect, q, limit))

    async def call(
        self,
        action: str,
        params: dict[str, Any] | None = None,
        *,
        reason: str | None = None,
        utterance: str | None = None,
        metadata: dict[str, Any] | None = None,
        idempotency_key: str | None = None,
        fresh: bool = False,
    ) -> Call:
        steps = self._api.call(
            action,
            params,
            idempotency_key,
            reason=reason,
            utterance=utterance,
            metadata=metadata,
            fresh=fresh or None,
        )
        return await self._run(steps)

    async def dry_run(
        self,
        action: str,
        params: dict[str, Any] | None = None,
        *,
        utterance: str | None = None,
        read_facts: bool = False,
    ) -> DryRun:
        return await self._run(self._api.dry_run(action, params, utterance, read_facts))

    async def get(self, id: str) -> Call:
        return await self._run(self._api.get(id))

    async def wait(self, id: str, timeout: float | None = None) -> Call:
        return await self._run(self._api.wait(id, timeout))

    async def cancel(self, id: str) -> Call:
        return await self._run(self._api.cancel(id))

    async def undo(self, id: str, *, reason: str | None = None) -> Call:
        return await self._run(self._api.undo(id, reason))

    async def plan(
        self,
        steps: list[dict[str, Any]],
        *,
        reason: str | None = None,
        on_failure: str | None = None,
        utterance: str | None = None,
        metadata: dict[str, Any] | None = None,
        idempotency_key: str | None = None,
    ) -> Plan:
        fields = {"reason": reason, "on_failure": on_failure, "utterance": utterance, "metadata": metadata}
        return await self._run(self._api.plan(idempotency_key, steps=steps, **fields))

    async def get_plan(self, id: str) -> Plan:
        return await self._run(self._api.get_plan(id))

    async def wait_plan(self, id: str, timeout: float | None = None) -> Plan:
        return await self._run(self._api.wait_plan(id, timeout))

    async def cancel_plan(self, id: str) -> Plan:
        return await self._run(self._api.cancel_plan(id))

    async def undo_plan(self, id: str, *, reason: str | None = None) -> Plan:
        return await self._run(self._api.undo_plan(id, reason))

    async def run_tool_call(
        self, tool_call: Any, *, wait: float | None = 0, utterance: str | None = None
    ) -> Any:
        return await self._run(self._api.run_tool_call(tool_call, wait, utterance))

    async def aclose(self) -> None:
        if self._owns_http:
            await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()
