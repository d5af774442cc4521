"""The official Python client, at the gateway."""

from contextlib import asynccontextmanager

import httpx2
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from harness.installation import REACH

REVISIONS = {"legacy": "2025-11-25", "auto": "2026-07-28"}


@asynccontextmanager
async def connected(agent, mode, *, bridged=False, **options):
    url, headers = f"{agent.url}/mcp", {"Authorization": f"Bearer {agent.key}"}
    bridge = StdioServerParameters(
        command=str(REACH), args=["mcp", "--url", url], env={"REACH_KEY": agent.key}
    )
    async with (
        httpx2.AsyncClient(headers=headers, trust_env=False, timeout=60) as http,
        Client(
            bridge if bridged else streamable_http_client(url, http_client=http), mode=mode, **options
        ) as client,
    ):
        yield client
