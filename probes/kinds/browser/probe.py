import os
import sys
from typing import Any
from urllib.parse import urlsplit

import httpx

from agent_reach import Health, Request
from probes.chromium import HOW_TO_INSTALL, find_chromium
from probes.kinds.base import Effect, Kind, network_security, object_schema, out_of_bounds, text_schema
from probes.kinds.browser.config import BrowserAction, BrowserConfig
from probes.kinds.http.plan import Plan
from probes.kinds.http.transport import Transport
from probes.schema import SchemaError

_WRITES = ("click", "type")


def _steps() -> Any:
    from probes.kinds.browser import steps  # and with it Playwright, which only the browser's host needs

    return steps


class BrowserProbe(Kind[BrowserConfig, BrowserAction]):
    Config = BrowserConfig
    Definition = BrowserAction
    cacheable = False
    keeps_sessions = True

    def describe(self) -> list[dict[str, Any]]:
        target = text_schema(
            "A reference from the outline, such as e12, or the element's visible name", maxLength=500
        )
        seconds = {"type": "number", "minimum": 0.1, "maximum": 600, "description": "How long, at most"}
        offered = {
            "read": (f"Read the current page of {self.id} as an outline. Start with this.", object_schema()),
            "click": ("Click an element, and read the page.", object_schema("target", target=target)),
            "type": (
                "Replace a field's text or choose an option, and read the page.",
                object_schema(
                    "target", "text", target=target, text=text_schema("The new value", maxLength=10_000)
                ),
            ),
            "wait": (
                "Wait, and read the page.",
                object_schema(text=text_schema("Until this appears", maxLength=500), seconds=seconds),
            ),
        }
        return [
            {
                "name": f"{self.id}_{operation}",
                "description": text,
                "operation": operation,
                "parameters": schema,
            }
            for operation, (text, schema) in offered.items()
            if operation in self.config.operations
        ]

    def effect(self, definition: BrowserAction, declared: Effect | None) -> Effect:
        if definition.operation in _WRITES and declared == "read":
            raise SchemaError(f"a {definition.operation} cannot be a read", "effect")
        return "write" if definition.operation in _WRITES else "read"

    def validate_action(self, definition: BrowserAction, parameters: dict[str, Any]) -> None:
        if parameters != self.default_parameters(definition.operation):
            raise SchemaError(
                "must be one of the probe's `operations`, with no `parameters` of its own", "operation"
            )

    def address(self, definition: BrowserAction, params: dict[str, Any]) -> str:
        if definition.operation not in self.config.operations:
            raise out_of_bounds(f"This probe does not allow `{definition.operation}`.")
        return f"{definition.operation} in {self.config.entry_url}"

    def default_labels(self, is_write: bool) -> tuple[str, ...]:
        return ("untrusted",)  # a click returns the page too

    def own_address(self) -> str:
        return self.config.entry_url

    def boundary(self) -> dict[str, str]:
        config = self.config
        return {
            "Target": config.entry_url,
            "Allowed hosts": ", ".join(config.allowed_hosts or [urlsplit(config.entry_url).netloc]),
            "Operations": ", ".join(config.operations),
            "Steps": f"{config.max_steps} a session",
        }

    def limits(self, definition: BrowserAction) -> list[str]:
        return [f"A session has {self.config.max_steps} steps on this page, reads included."]

    def security(self, secrets: dict[str, str]) -> tuple[float, str]:
        url = urlsplit(self.config.entry_url)
        encrypted = url.scheme == "https" and self.config.verify_tls
        return network_security(url.hostname, authenticated=bool(self.config.login), encrypted=encrypted)

    def observes(self, definition: BrowserAction) -> bool:
        return True

    async def invoke(self, request: Request) -> Any:
        steps, operation = _steps(), self.definition(request.definition).operation
        async with steps.using(self.id, self.config, request, may_open=not request.write) as tab:
            if request.write:
                return await steps.act(tab, operation, request.params)
            return await (steps.read(tab) if operation == "read" else steps.wait(tab, request.params))

    async def observe(self, request: Request, earlier: Any) -> Any:
        async with _steps().using(self.id, self.config, request, may_open=earlier is None) as tab:
            return await _steps().picture(tab)

    async def preview(self, request: Request) -> Any:
        async with _steps().using(self.id, self.config, request, may_open=True) as tab:
            return await _steps().preview(tab, self.definition(request.definition).operation, request.params)

    async def check(self) -> Health:
        if find_chromium(os.environ.get("REACH_CHROMIUM")) is None:
            return Health(False, f"There is no Chromium. {HOW_TO_INSTALL}")
        transport = Transport(self.config.entry_url, verify=self.config.verify_tls)
        answer = await transport.send(Plan("GET", httpx.URL(self.config.entry_url)), write=False, limit=1024)
        await transport.close()
        credential: Any = "not verified" if self.config.login else "not needed"
        return Health(
            answer.status < 500 and answer.status != 404,
            f"The entry page answered {answer.status}",
            credential,
        )

    async def revoke(self) -> None:
        if "probes.kinds.browser.tabs" in sys.modules:
            for tab in [
                tab for tab in _steps().tabs.values() if tab.config == self.config and tab.key[0] == self.id
            ]:
                await tab.close()

    async def end_session(self, session_id: str) -> None:
        if tab := _steps().tabs.get((self.id, session_id)):
            await tab.close()
