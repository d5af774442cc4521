import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from agent_reach import Health, ProbeError, Request
from probes.kinds.base import Effect, Grant, Kind, network_security, out_of_bounds
from probes.kinds.http import auth
from probes.kinds.mcp import offerings
from probes.kinds.mcp.config import McpAction, McpConfig
from probes.kinds.mcp.offerings import LISTS, METHODS
from probes.kinds.mcp.pins import essence, pin_of
from probes.naming import name_from
from probes.sandbox import advice, confinement, progress
from probes.schema import SchemaError, did_you_mean

if TYPE_CHECKING:
    from probes.kinds.mcp.connection import McpConnection

_MOST_CONNECTIONS, _IDLE_SECONDS = 32, 1800
WITHHELD = (
    "This tool is withheld: its server does not offer it as it was accepted. Nothing was sent. "
    "Tell the user to ask an administrator."
)


class McpProbe(Kind[McpConfig, McpAction]):
    Config = McpConfig
    Definition = McpAction
    pins_actions = relays = True
    data_paths = (
        *("structuredContent", "content.text", "content.resource.text"),
        *("contents.text", "contents.blob", "messages.content.text", "messages.content.resource.text"),
    )

    def __init__(self, probe_id: str, config: McpConfig) -> None:
        super().__init__(probe_id, config)
        # By user and access token: a server may keep state for each session, and a program for its whole run.
        self._connections: dict[tuple[str, ...], McpConnection] = {}
        self._in_use = Counter[tuple[str, ...]]()

    def describe(self) -> list[dict[str, Any]]:
        tools = [
            {"name": name_from(f"{self.id}_{tool}"), "operation": tool, "parameters": {}}
            for tool in dict.fromkeys(self.config.allowed_tools)
        ]
        reads = [
            {
                "name": name_from(f"{self.id}_{method.replace('/', '_')}"),
                "operation": method,
                "description": METHODS[method][0] % self.id,
                "parameters": METHODS[method][1],
            }
            for method in offerings.methods_of(self.config)
        ]
        return [*tools, *reads]

    def default_parameters(self, name: str) -> dict[str, Any] | None:
        return METHODS[name][1] if name in METHODS else None

    def is_pinned(self, definition: McpAction) -> bool:
        return definition.operation not in METHODS

    def implied_actions(self) -> list[dict[str, Any]]:
        """Settings for one allowed tool do not drop the others."""
        return self.describe()

    def effect(self, definition: McpAction, declared: Effect | None) -> Effect:
        return (declared or "write") if self.is_pinned(definition) else "read"

    def validate_action(self, definition: McpAction, parameters: dict[str, Any]) -> None:
        if definition.operation not in (
            allowed := [*self.config.allowed_tools, *offerings.methods_of(self.config)]
        ):
            raise SchemaError(
                f"is not in `allowed_tools`.{did_you_mean(definition.operation, allowed)}", "operation"
            )

    @property
    def _place(self) -> str:
        return (self.config.url or "").partition("?")[0] or Path(self.config.command[0]).name

    def address(self, definition: McpAction, params: dict[str, Any]) -> str:
        if not self.is_pinned(definition):
            offerings.check_bounds(self.config, definition.operation, params)
        elif definition.operation not in self.config.allowed_tools:
            raise out_of_bounds("That tool is no longer allowed.")
        return f"{definition.operation} at {self._place}"

    def own_address(self) -> str:
        return self.config.url or ""

    def boundary(self) -> dict[str, str]:
        return {"Target": self._place, "Allowed tools": ", ".join(self.config.allowed_tools)}

    def config_warnings(self) -> list[str]:
        if not (command := self.config.command):
            return []
        confined = self.config.confinement(self.id)
        downloads = Path(command[0]).name in ("npx", "uvx") and not confined.ports
        return advice.warnings(
            confined,
            [*command[1:], *self.config.env.values()],
            declared="sandbox" in self.config.model_fields_set,
            needs_port=443 if downloads else 0,
        )

    def security(self, secrets: dict[str, str]) -> tuple[float, str]:
        if not self.config.url:
            return 1, ""
        url, authenticated = urlsplit(self.config.url), self.config.auth.type != "none"
        return network_security(url.hostname, authenticated=authenticated, encrypted=url.scheme == "https")

    @asynccontextmanager
    async def _connected(
        self, wanted: Collection[str] | None
    ) -> AsyncIterator[tuple["McpConnection", dict[str, Any]]]:
        """Listing comes first, so a crashed server or a forgotten session is found before a call is sent."""
        # Slow to import.
        connection_class = await asyncio.to_thread(resolve_name, "probes.kinds.mcp.connection:McpConnection")
        version = confinement.own_files_version() if self.config.command else ""
        key = (
            "" if self.config.shared else progress.current.get().owner,
            progress.current.get().token,
            version,
        )
        await self._make_room(key)
        connection = self._connections.get(key)
        self._in_use[key] += 1
        try:
            tools = await connection.tools_if_alive(wanted) if connection else None
            if connection is None or tools is None:
                if self._connections.get(key) in (
                    connection,
                    None,
                ):  # or another call has replaced it meanwhile
                    self._connections[key] = connection_class(self.config, self.id)
                connection = self._connections[key]
            yield connection, await connection.tools(wanted) if tools is None else tools
        finally:
            self._in_use -= Counter([key])
            if connection:
                connection.last_used = time.monotonic()

    async def _make_room(self, key: tuple[str, ...]) -> None:
        """Closes the connections that have long been idle, and at the bound, the one that has been so longest."""
        while True:
            idle = sorted(
                (one.last_used, name)
                for name, one in self._connections.items()
                if name != key and not self._in_use[name]
            )
            for last_used, name in idle:
                if (
                    last_used < time.monotonic() - _IDLE_SECONDS
                    or len({*self._connections, key}) > _MOST_CONNECTIONS
                ):
                    self._connections.pop(name).close()
            if len({*self._connections, key}) <= _MOST_CONNECTIONS:
                return
            if progress.time_left() < 1:
                message = f"The MCP server is busy with {_MOST_CONNECTIONS} other users. Nothing was sent; try again."
                raise ProbeError(message, code="timeout", callers_fault=True)
            await asyncio.sleep(0.05)

    async def discover(self) -> dict[str, Any]:
        async with self._connected(self.config.allowed_tools) as (_, tools):
            return {name: pin_of(tool) for name, tool in tools.items()}

    async def survey(self) -> dict[str, Any]:
        """The hints are the server's own claims, for a person to confirm."""
        async with self._connected(None) as (_, tools):
            return {
                name: {"description": tool.get("description") or "", "hints": tool.get("annotations") or {}}
                for name, tool in tools.items()
            }

    async def check(self) -> Health:
        found = await self.discover()
        absent = [name for name in self.config.allowed_tools if name not in found]
        detail = f"It offers {len(found)} of the allowed tools."
        detail += f" Warning: the server has no tool named {', '.join(absent)}." if absent else ""
        return Health(
            bool(found or not absent), detail, "not needed" if self.config.auth.type == "none" else "valid"
        )

    async def invoke(self, request: Request) -> Any:
        progress.mark_unsent()
        name = request.definition["operation"]
        if name in METHODS:
            return await self._offering(name, request)
        async with self._connected([name]) as (connection, tools):
            if name not in tools or essence(pin_of(tools[name])) != request.definition.get("pin"):
                raise ProbeError(
                    WITHHELD, code="policy_denied", details={"reason": "withheld"}, callers_fault=True
                )
            answer = await connection.call(name, request)
        result = {key: answer[key] for key in ("content", "structuredContent") if key in answer}
        if answer.get("isError"):
            said = " ".join(part["text"] for part in answer["content"] if part["type"] == "text")
            raise ProbeError(
                f"The tool reported an error: {said}",
                details={"body": result, "message": said},
                callers_fault=True,
            )
        return result

    async def _offering(self, method: str, request: Request) -> dict[str, Any]:
        offerings.check_bounds(self.config, method, request.params)
        async with self._connected(()) as (connection, _):
            if method not in LISTS:
                return await connection.read(method, request)
            listed = await connection.listed(method, LISTS[method], request)
        return {LISTS[method]: [item for item in listed if offerings.is_offered(self.config, item)]}

    async def revoke(self) -> None:
        while self._connections:
            self._connections.popitem()[1].close()

    async def fetch_token(self, refresh: str | None) -> Grant:
        return await auth.fetch_token(
            self.config.auth,
            refresh,
            tls=self.config.tls,
            personal=self.config.personal_credentials,
            extra=self.config.oauth_resource,
        )
