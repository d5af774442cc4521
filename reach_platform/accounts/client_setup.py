"""What to paste into an MCP client."""

import json

from django.conf import settings


def mcp_configurations(token: str) -> dict[str, str]:
    url = f"{settings.REACH_PUBLIC_URL}/mcp"
    servers = {
        "http": {"type": "http", "url": url, "headers": {"Authorization": f"Bearer {token}"}},
        "stdio": {"command": "reach", "args": ["mcp", "--url", url], "env": {"REACH_KEY": token}},
    }
    return {way: json.dumps({"mcpServers": {"reach": server}}, indent=2) for way, server in servers.items()}
