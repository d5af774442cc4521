import asyncio
import hashlib
import time
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from agent_reach import Health, ProbeError, Request, exact_json
from probes.kinds.base import Effect, Grant, Kind, network_security, out_of_bounds
from probes.kinds.http import auth
from probes.kinds.mcp.config import McpAction, McpConfig
from probes.naming import name_from
from probes.parameters import validate_schema
from probes.sandbox import advice, confinement, progress
from probes.schema import SchemaError, did_you_mean

if TYPE_CHECKING:
    from probes.kinds.mcp.connection import McpConnection

_MOST_IDLE_CONNECTIONS, _IDLE_SECONDS = 32, 1800
WITHHELD = (
    "This tool is withheld: its server does not offer it as it was accepted. Nothing was sent. "
    "Tell the user to ask an administrator."
)


def _without_header_marks(schema: Any) -> Any:
    """They are for the hop to the wrapped server, not for our own clients."""
    if isinstance(schema, dict):
        return {key: _without_header_marks(value) for key, value in schema.items() if key != "x-mcp-header"}
    return schema


def pin_of(tool: dict[str, Any]) -> dict[str, Any]:
    """What a model would be shown. The server's annotations are its own claims, and are left out."""
    said = {"description": tool.get("description") or "", "parameters": tool["inputSchema"]}
    pin = {
        "description": said["description"].replace("\0", ""),
        "parameters": {"type": "object", "properties": {}} | _without_header_marks(said["parameters"]),
        "digest": hashlib.sha256(exact_json.canonical(said).encode()).hexdigest(),
    }
    try:
        validate_schema(pin["parameters"], by_hand=False)
    except SchemaError as error:
        return pin | {"fault": f"Its schema cannot be used: {error.message}"}
    return pin


class McpProbe(Kind[McpConfig, McpAction]):
    Config = McpConfig
    Definition = McpAction
    pins_actions = True
    data_paths = ("structuredContent", "content.text", "content.resource.text")

    def __init__(self, probe_id: str, config: McpConfig) -> None:
        super().__init__(probe_id, config)
        # By user and access token: a server may keep state for each session, and a program for its whole run.
        self._connections: dict[tuple[str, ...], McpConnection] = {}

    def describe(self) -> list[dict[str, Any]]:
        return [
            {"name": name_from(f"{self.id}_{tool}"), "operation": tool, "parameters": {}}
            for tool in dict.fromkeys(self.config.allowed_tools)
        ]

    def implied_actions(self) -> list[dict[str, Any]]:
        """Settings for one allowed tool do not drop the others."""
        return self.describe()

    def effect(self, definition: McpAction, declared: Effect | None) -> Effect:
        return declared or "write"

    def validate_action(self, definition: McpAction, parameters: dict[str, Any]) -> None:
        if definition.operation not in (allowed := self.config.allowed_tools):
            raise SchemaError(
                f"is not in `allowed_tools`.{did_you_mean(definition.operation, allowed)}", "operation"
            )

    @property
    def _place(self) -> str:
        return self.config.url or Path(self.config.command[0]).name

    def address(self, definition: McpAction, params: dict[str, Any]) -> str:
        if definition.operation not in self.config.allowed_tools:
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
        key = (progress.current.get().owner, progress.current.get().token, version)
        connection = self._connections.get(key)
        tools = await connection.tools_if_alive(wanted) if connection else None
        if connection is None or tools is None:
            if self._connections.get(key) in (connection, None):  # or another call has replaced it meanwhile
                self._connections[key] = connection_class(self.config, self.id)
            connection = self._connections[key]
        connection.in_use += 1
        try:
            yield connection, await connection.tools(wanted) if tools is None else tools
        finally:
            connection.in_use, connection.last_used = connection.in_use - 1, time.monotonic()
            self._close_idle_connections()

    def _close_idle_connections(self) -> None:
        idle = sorted(
            (connection.last_used, key)
            for key, connection in self._connections.items()
            if not connection.in_use
        )
        for place, (last_used, key) in enumerate(reversed(idle)):
            if place >= _MOST_IDLE_CONNECTIONS or last_used < time.monotonic() - _IDLE_SECONDS:
                self._connections.pop(key).close()

    async def discover(self) -> dict[str, Any]:
        async with self._connected(self.config.allowed_tools) as (_, tools):
            return {name: pin_of(tool) for name, tool in tools.items()}

    async def survey(self) -> dict[str, str]:
        async with self._connected(None) as (_, tools):
            return {name: tool.get("description") or "" for name, tool in tools.items()}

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
        async with self._connected([name]) as (connection, tools):
            if name not in tools or pin_of(tools[name])["digest"] != request.definition["pin"]:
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
