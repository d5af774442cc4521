"""What to paste into an agent."""

import json

from django.conf import settings


def mcp_configurations(token: str) -> dict[str, str]:
    url = f"{settings.REACH_PUBLIC_URL}/mcp"
    servers = {
        "http": {"type": "http", "url": url, "headers": {"Authorization": f"Bearer {token}"}},
        "stdio": {"command": "reach", "args": ["mcp", "--url", url], "env": {"REACH_KEY": token}},
    }
    return {way: json.dumps({"mcpServers": {"reach": server}}, indent=2) for way, server in servers.items()}


def snippets(token: str) -> dict[str, str]:
    """For a personal key."""
    url = settings.REACH_PUBLIC_URL
    return {
        "Python": f'from agent_reach import Client\n\nreach = Client("{url}", "{token}")\nprint(reach.tools())',
        "curl": f"curl {url}/api/v1/tools -H 'Authorization: Bearer {token}'",
    }
