import asyncio
import hashlib
from collections.abc import Collection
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
from probes.sandbox import progress
from probes.shapes import ShapeError, near_miss

if TYPE_CHECKING:
    from probes.kinds.mcp.link import Link

_MOST_LINKS = 32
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
    except ShapeError as error:
        return pin | {"fault": f"Its schema cannot be used: {error.message}"}
    return pin


class McpProbe(Kind[McpConfig, McpAction]):
    Config = McpConfig
    Definition = McpAction
    pins_actions = True

    def __init__(self, probe_id: str, config: McpConfig) -> None:
        super().__init__(probe_id, config)
        self._links: dict[str, Link] = {}  # by access token, so that none serves two identities

    def describe(self) -> list[dict[str, Any]]:
        return [
            {"name": name_from(f"{self.id}_{tool}"), "operation": tool, "parameters": {}}
            for tool in dict.fromkeys(self.config.allowed_tools)
        ]

    def effect(self, definition: McpAction, declared: Effect | None) -> Effect:
        return declared or "write"

    def validate_action(self, definition: McpAction, parameters: dict[str, Any]) -> None:
        if definition.operation not in (allowed := self.config.allowed_tools):
            raise ShapeError(
                f"is not in `allowed_tools`.{near_miss(definition.operation, allowed)}", "operation"
            )

    @property
    def _place(self) -> str:
        return self.config.url or Path(self.config.command[0]).name

    def address(self, definition: McpAction, params: dict[str, Any]) -> str:
        if definition.operation not in self.config.allowed_tools:
            raise out_of_bounds("That tool is no longer allowed.")
        return f"{definition.operation} at {self._place}"

    def boundary(self) -> dict[str, str]:
        return {"Target": self._place, "Allowed tools": ", ".join(self.config.allowed_tools)}

    def security(self, secrets: dict[str, str]) -> tuple[float, str]:
        if not self.config.url:
            return 1, ""
        url, authenticated = urlsplit(self.config.url), self.config.auth.type != "none"
        return network_security(url.hostname, authenticated=authenticated, encrypted=url.scheme == "https")

    async def _look(self, wanted: Collection[str]) -> tuple["Link", dict[str, Any]]:
        """Listing comes first, so a crashed server or a forgotten session is found before a call is sent."""
        link_class = await asyncio.to_thread(resolve_name, "probes.kinds.mcp.link:Link")  # slow to import
        token = progress.current.get().token
        if (link := self._links.get(token)) and (found := await link.tools_if_alive(wanted)) is not None:
            return link, found
        if self._links.get(token) is link:
            self._links[token] = link_class(self.config)
        if len(self._links) > _MOST_LINKS:
            self._links.pop(next(iter(self._links))).close()
        link = self._links[token]
        return link, await link.tools(wanted)

    async def discover(self) -> dict[str, Any]:
        _, tools = await self._look(self.config.allowed_tools)
        return {name: pin_of(tool) for name, tool in tools.items()}

    async def check(self) -> Health:
        found = await self.discover()
        absent = [name for name in self.config.allowed_tools if name not in found]
        detail = f"It offers {len(found)} of the allowed tools."
        detail += f" Warning: the server has no tool named {', '.join(absent)}." if absent else ""
        return Health(bool(found), detail, "not needed" if self.config.auth.type == "none" else "valid")

    async def invoke(self, request: Request) -> Any:
        progress.mark_unsent()
        name = request.definition["operation"]
        link, tools = await self._look([name])
        if name not in tools or pin_of(tools[name])["digest"] != request.definition["pin"]:
            raise ProbeError(
                WITHHELD, code="policy_denied", details={"reason": "withheld"}, callers_fault=True
            )
        answer = await link.call(name, request)
        result = {key: answer[key] for key in ("content", "structuredContent") if key in answer}
        if answer.get("isError"):
            said = " ".join(part["text"] for part in answer["content"] if part["type"] == "text")
            raise ProbeError(
                f"The tool reported an error: {said}", details={"body": result}, callers_fault=True
            )
        return result

    async def revoke(self) -> None:
        while self._links:
            self._links.popitem()[1].close()

    async def fetch_token(self, refresh: str | None) -> Grant:
        return await auth.fetch_token(self.config, refresh)
